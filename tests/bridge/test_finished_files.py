"""Real runtimes with files that were pruned, or that the bridge of an earlier release meets."""

import shutil

import pytest

from tests.support import hip, oracle
from tests.support.debian import Deb
from tests.support.device_code import has_dwarf
from tests.support.finished import fat_deb
from tests.support.hip import V4
from tests.support.tools import ROOT, kpack, run

MIXED = "gfx90a:sramecc+:xnack-,gfx1030"


def pruned(fat, folder, *options):
    path = shutil.copy(fat, folder / "libwork.so")
    kpack("prune", path, *options)
    assert "hipkpack" not in run("readelf", "-d", path).stdout
    return path


def drive(rig, runtime, gpus, library, *steps, **options):
    """With no bridge to be found."""
    nowhere = rig.folder / "nowhere" / hip.BRIDGE
    return rig.drive(runtime, gpus, f"open={library}", *steps, bridge=nowhere, **options)


def test_a_kept_gpu_beside_a_pruned_one(rig, runtime, tmp_path):
    fat = rig.fat([rig.caller()], runtime)
    (code,) = oracle.fat_code(fat)
    small = pruned(fat, tmp_path, "--gpu=gfx1030")
    done = drive(rig, runtime, MIXED, small, "use")
    assert done.lines[-1] == hip.logged("gfx1030", code["gfx1030"])
    assert done.lines[-2].startswith("error") and done.lines[-2].endswith("on device 0")

    kpack("prune", small, "--gpu=gfx1030", "--device-debug=drop")
    was, now = (drive(rig, runtime, "gfx1030", path, "call=launch") for path in (fat, small))
    assert now.lines[0] != was.lines[0] and now.lines[1:] == was.lines[1:]
    assert now.lines[1].startswith("launch gfx1030")


def test_a_pruned_gpu_gets_an_error_each_time(rig, runtime, tmp_path):
    small = pruned(rig.fat([rig.caller()], runtime), tmp_path, "--gpu=gfx1030")
    done = drive(rig, runtime, MIXED, small, "use=0", "use=0", "use=1")
    assert [line.split()[0] for line in done.lines] == ["error", "error", "load"]


@pytest.mark.one_runtime
def test_a_generics_stub_does_not_fail_the_kept_gpu(rig, build, runtime, tmp_path):
    fat = rig.fat([build.unit("one", ("gfx10-3-generic", "gfx90a"))], runtime)
    small = pruned(fat, tmp_path, "--gpu=gfx90a")
    was, now = (drive(rig, runtime, MIXED, path, "use=0", status=None) for path in (fat, small))
    assert (now.returncode, now.lines) == (was.returncode, was.lines)
    if runtime.version >= (6, 4):  # older ones cannot read the fat library either
        assert now.lines[0].startswith("load gfx90a")


@pytest.mark.parametrize("is_alone", [True, False], ids=["alone", "with-another-source-file"])
def test_managed_variables_beside_an_unused_gpu(rig, build, runtime, is_alone, tmp_path):
    others = [] if is_alone else [build.unit("one", ("gfx90a", "gfx1030"), V4)]
    fat = rig.fat([rig.caller("-DMANAGED"), *others], runtime)
    small = shutil.copy(fat, tmp_path / "small")
    assert "__managed__ variables" in kpack("prune", small, "--gpu=gfx1030").stderr
    assert (small.read_bytes() == fat.read_bytes()) == is_alone
    was, now = (drive(rig, runtime, MIXED, path, "use=1", "close") for path in (fat, small))
    assert (now.returncode, now.lines) == (0, was.lines)


def test_repacked_managed_variables_beside_an_unused_gpu(rig, runtime, tmp_path):
    fat = rig.fat([rig.caller("-DMANAGED")], runtime)
    package = fat_deb(tmp_path, {"opt/work/libwork.so": fat.read_bytes()})
    kpack("repack", package, "--gpu=gfx1030", "-d", tmp_path / "out")
    library = Deb(next(tmp_path.glob("out/work_*"))).unpack() / "opt/work/libwork.so"
    was, now = (rig.drive(runtime, MIXED, f"open={p}", "use=1", "close") for p in (fat, library))
    assert (now.returncode, len(now.lines)) == (0, len(was.lines))


@pytest.mark.one_runtime
@pytest.mark.parametrize(
    ("gpu", "targets", "flags"),
    [
        ("gfx1030", ("gfx10-3-generic", "gfx1030", "gfx1031", "gfx90a"), ()),
        ("gfx1031", ("gfx10-3-generic", "gfx1030", "gfx90a"), ()),
        ("gfx1032", ("gfx1030", "gfx1031", "gfx90a"), (V4,)),
        ("gfx1030", ("gfx1030", "gfx1031", "gfx90a"), (V4, "--offload-compress")),
    ],
    ids=["own", "generic", "sibling", "compressed"],
)
def test_a_kept_gpu_gets_what_it_got(rig, build, runtime, gpu, targets, flags, tmp_path):
    """Whatever that is: an old runtime can read neither generic code nor a compressed bundle."""
    fat = rig.fat([build.unit("one", targets, *flags)], runtime)
    small = pruned(fat, tmp_path, "--gpu", gpu)
    assert small.stat().st_size < fat.stat().st_size or "--offload-compress" in flags
    for gpus in (f"{gpu},gfx90a", gpu):  # beside the other GPU, HIP 6.4 takes the GPU's own code
        was, now = (drive(rig, runtime, gpus, path, "use=0", status=None) for path in (fat, small))
        assert (now.returncode, now.lines) == (was.returncode, was.lines)
    if gpu == "gfx1030" and runtime.version >= (6, 2):
        takes_generic = runtime.version == (6, 4) and "gfx10-3-generic" in targets
        taken = oracle.fat_code(fat)[0]["gfx10-3-generic" if takes_generic else gpu]
        assert now.lines == [hip.logged(gpu, taken)]


def test_through_the_bridge_own_code_needs_no_generic_beside_it(rig, build, runtime, tmp_path):
    """Unlike a pruned binary, so `repack --gpu` leaves that generic code out."""
    units = [build.unit("one", ("gfx10-3-generic", "gfx1030"))]
    (code,) = oracle.fat_code(rig.fat(units, runtime))
    split = rig.split(tmp_path, units, runtime)
    for archives in (2, 1):
        assert len(list(tmp_path.glob(".kpack/*.kpack"))) == archives
        done = rig.drive(runtime, "gfx1030", f"open={split}", "use", status=None)
        is_loaded = done.lines == [hip.logged("gfx1030", code["gfx1030"])]
        assert is_loaded == (runtime.version >= (6, 2))  # generic code comes with a new format
        kpack("prune", tmp_path, "--gpu=gfx1030")


@pytest.mark.one_runtime
def test_the_bridge_of_the_last_release_takes_debug_archives(rig, runtime, tmp_path):
    old = ROOT / "test_assets/prebuilt/release-2" / hip.BRIDGE
    (code,) = oracle.fat_code(rig.fat([rig.caller()], runtime))
    split = rig.split(tmp_path, [rig.caller()], runtime, "--device-debug", "split")
    archive = oracle.Archive(tmp_path / ".kpack/pkg_gfx1030.kpack")
    stripped = archive.get(f"{hip.LIBRARY}#0", "gfx1030")
    assert has_dwarf(code["gfx1030"]) and not has_dwarf(stripped)
    for wanted in (code["gfx1030"], stripped):
        done = rig.drive(runtime, "gfx1030", f"open={split}", "use", bridge=old)
        assert (done.lines, done.errors) == ([hip.logged("gfx1030", wanted)], [])
        for path in tmp_path.rglob("*.debug"):
            path.unlink()
