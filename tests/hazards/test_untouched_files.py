"""Files that hold device code, or look as if they did, but are not ours to change."""

from tests.support import oracle
from tests.support.tools import run


def test_they_are_named_and_left(stage, build):
    stage.put("unit.o", build.unit())
    stage.put("rdc.o", build.unit("one", ("gfx90a",), "-fgpu-rdc"))
    run("ar", "rc", stage.tree / "libdevice.a", build.compile("main.c"), build.unit())
    run("ar", "rc", stage.tree / "libhost.a", build.compile("main.c"))
    stage.put("kernel.hsaco", oracle.fat_code(build.link())[0]["gfx90a"])
    cuda = build.compile('const char x[] __attribute__((section(".nv_fatbin"))) = "x";\n')
    stage.put("cuda", build.link([cuda]))
    run("objcopy", "--only-keep-debug", build.link(), stage.tree / "objcopy.debug")
    run("eu-strip", "-f", stage.tree / "eu.debug", "-o", stage.folder / "rest", build.link())
    stage.put("host-only", build.link(()))
    stage.put("short", b"\x7fELF")
    stage.put("empty", b"")
    said = stage.leaves_alone()
    named = [line.split(": ")[1] for line in said.stderr.splitlines()]
    assert named == ["cuda", "kernel.hsaco", "libdevice.a", "rdc.o", "unit.o"]
    assert said.stdout == "no device code to move\n"


def test_an_empty_tree(stage):
    stage.leaves_alone("-d", stage.out)
    assert not stage.out.exists()
