"""Stock HIP runtimes, on the stand-in for HSA, get from the bridge what the fat binary gave."""

import pytest

from test_assets.builder import HIP
from tests.support import forge, hip, oracle
from tests.support.tools import run

TARGETS = ("gfx906", "gfx90a:xnack+", "gfx90a:xnack-", "gfx1030")
GFX90A = "gfx90a:sramecc+:xnack-"
V4 = "-mcode-object-version=4"  # the newest that HIP 5.2 reads


@pytest.fixture(params=hip.runtime_names())
def runtime(request):
    return hip.real_runtime(request.param)


@pytest.fixture
def units(build):
    return [build.unit("one", TARGETS, V4), build.unit("two", ("gfx90a", "gfx1030"), V4)]


def loads(fat, *gpus):
    code = oracle.fat_code(fat)
    return [hip.logged(gpu, oracle.best(objects, gpu)) for gpu in gpus for objects in code]


def failures(lines):
    return [line.split(" from ")[1] for line in lines if line.startswith("error ")]


def test_each_gpu_gets_what_the_fat_library_gave(rig, runtime, units, scheme, tmp_path):
    gpus = [GFX90A, "gfx1030", "gfx90a:sramecc+:xnack+"]
    fat = rig.fat(units, runtime)
    split = rig.split(tmp_path, units, runtime, "--compression", scheme)
    done = rig.drive(runtime, ",".join(gpus), f"open={split}", "use")
    assert sorted(done.lines) == sorted(loads(fat, *gpus))
    assert not done.errors


def test_the_fat_library_is_loaded_as_the_oracle_says(rig, runtime, units):
    fat = rig.fat(units, runtime)
    done = rig.drive(runtime, f"{GFX90A},gfx1030", f"open={fat}", "use")
    assert sorted(done.lines) == sorted(loads(fat, GFX90A, "gfx1030"))


@pytest.mark.parametrize("eager", ["0", "1"])
def test_a_gpu_without_its_package_does_not_stop_another(rig, runtime, units, eager, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    (tmp_path / ".kpack/pkg_gfx90a.kpack").unlink()
    steps = f"open={split}", "use"
    done = rig.drive(runtime, f"{GFX90A},gfx1030", *steps, env={"KPACK_EAGER": eager})
    assert failures(done.lines) == ["wrapper 0 on device 0", "wrapper 1 on device 0"]
    loaded = [line for line in done.lines if line.startswith("load")]
    assert loaded == loads(rig.fat(units, runtime), "gfx1030")
    assert not done.errors


@pytest.mark.parametrize("call", ["launch", "look_up"])
def test_calls_fail_only_where_code_is_missing(rig, runtime, build, call, tmp_path):
    arches = [f"--offload-arch={target}" for target in TARGETS]
    split = rig.split(tmp_path, [build.compile("caller.hip", *HIP, V4, *arches)], runtime)
    (tmp_path / ".kpack/pkg_gfx90a.kpack").unlink()
    if runtime.version >= (7, 0) and call == "launch":
        pytest.skip("HIP 7 crashes in a launch that has no code, from a fat binary too")
    times = 2 if runtime.version < (7, 0) else 1  # HIP 7 forgets that the code failed to load
    done = rig.drive(runtime, f"{GFX90A},gfx1030", f"open={split}", *[f"call={call}"] * times)
    said = [line for line in done.lines if line.startswith("device")]
    assert said == ["device 0: error", "device 1: ok"] * times


def test_with_no_gpu_left_there_is_one_line_and_an_error(rig, runtime, units, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    (tmp_path / ".kpack/pkg_gfx1030.kpack").unlink()
    assert not rig.drive(runtime, "gfx1030", f"open={split}").output
    done = rig.drive(runtime, "gfx1030", f"open={split}", "use", "close", f"open={split}", "use")
    assert len(failures(done.lines)) == 4
    line = "has no code for any GPU here: for gfx1030, install the package pkg-gfx1030"
    assert done.errors == [f"libhipkpack: {split} {line}"] * 2


def test_unloading_and_loading_another_after_the_start(rig, runtime, build, units, tmp_path):
    others = [build.unit("two", TARGETS, V4), build.unit("one", ("gfx90a", "gfx1030"), V4)]
    first = rig.split(tmp_path / "first", units, runtime, "--compression", "none")
    second = rig.split(tmp_path / "second", others, runtime)
    steps = [f"open={first}", "use", "close", f"open={second}", "use", "close"]
    done = rig.drive(
        runtime, "gfx1030", *steps, f"open={first}", "use", "close", "show=/proc/self/maps"
    )
    fats = [rig.fat(objects, runtime) for objects in (units, others, units)]
    assert done.lines[:6] == [line for fat in fats for line in loads(fat, "gfx1030")]
    assert str(tmp_path) not in done.stdout


def test_a_program_with_relocatable_device_code(rig, runtime, build, tmp_path):
    arches = [f"--offload-arch={target}" for target in TARGETS]
    units = [build.unit(name, TARGETS, V4, "-fgpu-rdc") for name in ("one", "two")]
    flags = ["--hip-link", "-fgpu-rdc", "-no-hip-rt", "-nogpulib", V4, *arches]
    flags += [rig.link("driver.o", "-r", "-nostdlib", "-fPIC", *rig.driver_objects()), "-rdynamic"]
    fat = rig.fat(units, runtime, flags)
    program = rig.split(tmp_path, units, runtime, flags=flags, paths=["bin/program"])
    done = rig.drive(runtime, GFX90A, "use", program=program)
    assert set(done.lines) == set(loads(fat, GFX90A))


def test_a_program_that_links_to_the_runtime_before_the_library(rig, runtime, units, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    program = rig.fat([split], runtime, rig.driver_objects())
    done = rig.drive(runtime, "gfx1030", "fork", "use", program=program)
    assert (done.lines, done.errors) == (loads(rig.fat(units, runtime), "gfx1030"), [])


def test_generic_code_serves_two_kinds_of_gpu(rig, runtime, build, tmp_path):
    units = [build.unit("one", ("gfx10-3-generic",))]
    split = rig.split(tmp_path, units, runtime)
    done = rig.drive(runtime, "gfx1030,gfx1031", f"open={split}", "use")
    (objects,) = oracle.fat_code(rig.fat(units, runtime))
    wanted = [hip.logged(gpu, objects["gfx10-3-generic"]) for gpu in ("gfx1030", "gfx1031")]
    # An older runtime cannot use such an object in a fat binary either, but it must not crash.
    assert done.lines == wanted or (runtime.version < (6, 4) and len(failures(done.lines)) == 2)


def test_damage_in_a_large_archive_never_reaches_the_gpu(rig, runtime, build, tmp_path):
    units = [build.unit("big", ("gfx1030",), V4, "-DBALLAST=9000000")]
    split = rig.split(tmp_path, units, runtime, "--compression", "none")
    archive = tmp_path / ".kpack/pkg_gfx1030.kpack"
    forge.flip(archive, archive.stat().st_size // 2)
    done = rig.drive(runtime, "gfx1030", f"open={split}", "use")
    assert failures(done.lines) == ["wrapper 0 on device 0"] and len(done.lines) == 1
    assert "pkg_gfx1030.kpack: it is damaged" in done.errors[0]


def test_code_that_is_loaded_during_registration(rig, runtime, units, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    env = {"HIP_ENABLE_DEFERRED_LOADING": "0"}
    done = rig.drive(runtime, "gfx1030", f"open={split}", "use", env=env)
    assert done.lines == loads(rig.fat(units, runtime), "gfx1030")


def test_the_probe_loads_all_of_a_library(rig, units):
    runtime = hip.real_runtime()
    fat, folder = rig.fat(units, runtime), rig.stand_in().parent
    env = {"STAND_IN_GPUS": "gfx1030", "LD_LIBRARY_PATH": str(folder)}
    assert run(folder / "probe", fat, env=env).stdout.splitlines() == loads(fat, "gfx1030")
