"""`offload --bridge`: every linker, kind and machine calls the bridge, also after every tool."""

import json
import os

import pytest

from kpack_pkg import KpackError, offload_tree
from tests.support import forge, oracle
from tests.support.postprocess import CHAINS, process
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow


def assert_calls_bridge(build, path, host=None, under=None):
    """The stand-in for the bridge passes each wrapper on, with a line of its own."""
    assert_runs_offloaded(build, path, host, under, bridged=True)


@pytest.mark.parametrize("later", [False, True], ids=["at once", "later"])
@pytest.mark.parametrize("kind", ["pie", "exec", "lib"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_it_survives_each_tool(stage, build, linker, kind, later):
    fat = build.link([build.unit("one"), build.unit("two")], kind, linker, "-Wl,--hash-style=both")
    thin = stage.add(fat)
    if later:
        stage.offload()
    stage.offload("--bridge")
    stage.leaves_alone("--bridge")
    oracle.assert_sound(thin)
    oracle.assert_same_code(fat, str(thin.relative_to(stage.tree)), stage.tree)
    assert "the bridge is attached to 1 binary" in kpack("verify", stage.tree).stdout
    assert run("readelf", "-aW", thin).stderr == run("readelf", "-aW", fat).stderr
    was, now = (run("eu-elflint", "--gnu-ld", path, status=None).stdout for path in (fat, thin))
    assert now.count("hash") <= was.count("hash")
    assert_calls_bridge(build, thin, under=build.old_kernel())
    for chain in CHAINS:
        folder = stage.folder / chain.__name__
        steps = zip(process(chain, fat, folder / "fat"), process(chain, thin, folder / "thin"))
        for (_, fat_said), (thin_now, thin_said) in steps:
            assert thin_said in (fat_said, (0, "")), chain.__name__
            assert_calls_bridge(build, thin_now)


@pytest.mark.parametrize("host", ["aarch64", "powerpc64le", "riscv64"])
@pytest.mark.parametrize(("kind", "linker"), [("pie", "lld"), ("exec", "bfd"), ("lib", "bfd")])
def test_other_machines(stage, build, host, kind, linker):
    linker = "lld" if host == "riscv64" else linker  # binutils 2.40 cannot read clang's objects
    thin = stage.add(build.link(None, kind, linker, host=host))
    stage.offload("--bridge")
    oracle.assert_sound(thin)
    assert_calls_bridge(build, thin, host)
    run(f"{host}-linux-gnu-strip", thin)
    assert_calls_bridge(build, thin, host)


def test_a_name_that_shares_the_imports_bytes(stage, build):
    """bfd stores `Binary` as the end of the name that we replace."""
    other = build.compile("int Binary(void) { return 7; }\n")
    thin = stage.add(build.link([build.unit(), other], "lib"))
    stage.offload("--bridge")
    names = run("nm", "-D", thin).stdout.split()
    assert {"Binary", "hipkpack_register"} <= set(names) and "__hipRegisterFatBinary" not in names
    assert_calls_bridge(build, thin)


def test_strings_that_are_larger_than_the_device_code(stage, build):
    exports = build.compile("".join(f"int exported_{n} = {n};\n" for n in range(9000)))
    thin = stage.add(build.link([build.raw_unit(forge.sample(1)), exports], "lib", "lld"))
    stage.offload("--bridge")
    run("strip", thin)
    assert_calls_bridge(build, thin)


def test_a_static_program_cannot_take_it(stage, build):
    stage.add(build.link(None, "static"))
    stage.refuses("does not import __hipRegisterFatBinary", args=["--bridge"])


def test_an_excluded_hard_link_is_not_left_behind(stage):
    path = stage.add()
    stage.offload()
    os.link(path, stage.tree / "twin")
    stage.refuses("hard link to an excluded file", args=["--bridge", "-Xtwin"])


def test_the_api_scan_and_verify_know_of_it(stage, build, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build.runtime().parent))
    thin = stage.add()
    assert offload_tree(stage.tree, "pkg", dry_run=True).bridged == ("usr/bin/program",)
    assert "--bridge" in offload_tree(stage.tree, "pkg", bridge=False, dry_run=True).warnings[0]
    with pytest.raises(KpackError, match="auto, yes or no"):
        offload_tree(stage.tree, "pkg", bridge="maybe")
    outcome = offload_tree(stage.tree, "pkg", bridge=True)
    assert (outcome.bridged, outcome.warnings) == (("usr/bin/program",), ())
    (report,) = json.loads(kpack("scan", "--json", thin).stdout)["files"]
    assert report["objects"][0]["marker"]["bridge"] is True
    run("patchelf", "--remove-needed", "libhipkpack.so.1", thin)
    assert "no longer links to libhipkpack.so.1" in kpack("verify", stage.tree, status=1).stdout
