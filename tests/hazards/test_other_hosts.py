"""Binaries for other machines, and with other page sizes."""

import pytest

from tests.support import forge
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("host", ["aarch64", "powerpc64le", "riscv64"])
@pytest.mark.parametrize(("kind", "linker"), [("pie", "lld"), ("exec", "bfd"), ("lib", "bfd")])
def test_runs_under_qemu(stage, build, host, kind, linker):
    if host == "riscv64":
        linker = "lld"  # binutils 2.40 cannot read clang's RISC-V objects
    big = build.raw_unit(forge.sample(1, size=150_000), host=host)
    fat = build.link([big, build.unit(host=host)], kind, linker, host=host)
    thin = stage.add(fat, host=host)
    stage.succeeds()
    run(f"{host}-linux-gnu-strip", thin)
    assert_runs_offloaded(build, thin, host)


@pytest.mark.parametrize("page", [65536, 2097152])
def test_large_pages(stage, build, page):
    big = build.raw_unit(forge.sample(1, size=150_000))
    stage.add(build.link([big], "pie", "bfd", f"-Wl,-z,max-page-size={page}"))
    stage.succeeds()


@pytest.mark.parametrize("target", ["i686-linux-gnu", "s390x-linux-gnu", "loongarch64-linux-gnu"])
def test_any_other_machine_gets_a_clear_error(stage, build, target):
    unit = build.raw_unit(forge.sample(1), host=target.removesuffix("-linux-gnu"))
    run(build.bin / "ld.lld", "-shared", unit, "-o", stage.tree / "libodd.so")
    stage.refuses("libodd.so", "only 64-bit little-endian", "-X")


def test_stripped_section_headers_get_a_clear_error(stage):
    run("llvm-objcopy", "--strip-sections", stage.add())
    stage.refuses("usr/bin/program", "section headers were stripped")
