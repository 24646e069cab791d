"""Stock HIP runtimes, with their own HSA on the made-up driver, do as with the fat binary."""

import pytest

from tests.support import forge, hip, oracle
from tests.support.hip import V4

TARGETS = ("gfx906", "gfx90a:xnack+", "gfx90a:xnack-", "gfx1030")
GFX90A = "gfx90a:sramecc+:xnack-"


@pytest.fixture
def units(build):
    return [build.unit("one", TARGETS, V4), build.unit("two", ("gfx90a", "gfx1030"), V4)]


def loads(fat, *gpus):
    code = oracle.fat_code(fat)
    return [hip.logged(gpu, oracle.best(objects, gpu)) for gpu in gpus for objects in code]


def failures(lines):
    return [line.split(" from ")[1] for line in lines if line.startswith("error ")]


def test_each_gpu_gets_what_the_fat_library_gave(rig, runtime, units, scheme, tmp_path):
    gpus = [GFX90A, "gfx1030"]
    fat = rig.fat(units, runtime)
    split = rig.split(tmp_path, units, runtime, "--compression", scheme)
    done = rig.drive(runtime, ",".join(gpus), f"open={split}", "use")
    assert (done.lines, done.errors) == (loads(fat, *gpus), [])


@pytest.mark.parametrize("before", [(), ("start",)], ids=["before-start", "after-start"])
def test_only_the_code_that_is_used_is_expanded(rig, runtime, units, before, tmp_path):
    unused = rig.split(tmp_path / "unused", units, runtime)
    used = rig.split(tmp_path / "used", [rig.caller()], runtime)
    opening = f"open={runtime.library}", *before, f"open={unused}", f"open={used}"
    done = rig.drive(runtime, "gfx1030", *opening, "call=look_up", env={"KPACK_DEBUG": "1"})
    assert done.lines[1:] == ["code for gfx1030", "device 0: ok"]
    (line,) = (line for line in done.errors if ": checked " in line)
    assert line.endswith("/used/.kpack/pkg_gfx1030.kpack")


@pytest.mark.parametrize("gpus", ["", "gfx1030"], ids=["none", "hidden"])
def test_a_program_that_sees_no_gpu(rig, runtime, units, gpus, tmp_path):
    first, second = (rig.split(tmp_path / name, units, runtime) for name in ("first", "second"))
    steps = f"open={first}", "count", f"open={second}", "count", "close", "close"
    done = rig.drive(runtime, gpus, *steps, env={"HIP_VISIBLE_DEVICES": "-1"})
    assert (done.lines, done.errors) == (["devices 0"] * 2, [])


@pytest.mark.one_runtime
def test_the_fat_library_is_loaded_as_the_oracle_says(rig, runtime, units):
    fat = rig.fat(units, runtime)
    done = rig.drive(runtime, f"{GFX90A},gfx1030", f"open={fat}", "use")
    assert done.lines == loads(fat, GFX90A, "gfx1030")


@pytest.mark.parametrize("eager", ["0", "1"])
def test_a_gpu_without_its_package_does_not_stop_another(rig, runtime, units, eager, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    (tmp_path / ".kpack/pkg_gfx90a.kpack").unlink()
    steps = f"open={split}", "use"
    done = rig.drive(runtime, f"{GFX90A},gfx1030", *steps, env={"KPACK_EAGER": eager})
    assert failures(done.lines) == ["wrapper 0 on device 0", "wrapper 1 on device 0"]
    loaded = [line for line in done.lines if line.startswith("load")]
    assert loaded == loads(rig.fat(units, runtime), "gfx1030")
    assert done.stderr.count("pkg_gfx90a.kpack") == len(done.errors) == (eager == "0")


@pytest.mark.one_runtime
@pytest.mark.parametrize("flags", [(), ("-DMANAGED",)], ids=["plain", "managed"])
@pytest.mark.parametrize("mode", ["KPACK_NOTHING", "GPU_DUMP_CODE_OBJECT"])
def test_a_gpu_that_it_was_not_built_for_fares_no_worse(rig, runtime, flags, mode, tmp_path):
    units = [rig.caller(*flags)]
    libraries = rig.fat(units, runtime), rig.split(tmp_path, units, runtime)
    options = {"env": {mode: "1"}, "status": None, "cwd": tmp_path}
    steps = "call=look_up", "call=look_up", "use"
    fat, split = (rig.drive(runtime, "gfx1010", f"open={x}", *steps, **options) for x in libraries)
    assert split.returncode in (0, fat.returncode)
    assert split.lines[:2] == ["device 0: error"] * 2 and "it was not built for" in split.errors[0]


@pytest.mark.one_runtime
@pytest.mark.parametrize("mode", ["KPACK_NOTHING", "KPACK_EAGER"])
def test_calls_fail_only_where_code_is_missing(rig, runtime, mode, tmp_path):
    split = rig.split(tmp_path, [rig.caller()], runtime)
    (tmp_path / ".kpack/pkg_gfx90a.kpack").unlink()
    steps = f"open={split}", "call=look_up", "call=look_up", "close"
    done = rig.drive(runtime, f"{GFX90A},gfx1030", *steps, env={mode: "1"})
    said = [line for line in done.lines if line.startswith("device")]
    assert said == ["device 0: error", "device 1: ok"] * 2


@pytest.mark.one_runtime
@pytest.mark.parametrize("before", [(), ("start",)], ids=["before-start", "after-start"])
def test_an_unused_gpu_without_code_draws_no_word(rig, runtime, units, before, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    steps = f"open={runtime.library}", *before, f"open={split}", "use=1"
    done = rig.drive(runtime, "gfx1010,gfx1030", *steps)
    assert (done.lines, done.errors) == (loads(rig.fat(units, runtime), "gfx1030"), [])


def test_with_no_gpu_left_there_is_one_line_and_an_error(rig, runtime, units, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    (tmp_path / ".kpack/pkg_gfx1030.kpack").unlink()
    assert not rig.drive(runtime, "gfx1030", f"open={split}").output
    done = rig.drive(runtime, "gfx1030", f"open={split}", "use", "close", f"open={split}", "use")
    assert len(failures(done.lines)) == 4
    line = f"has no code for any GPU here: for gfx1030, there is no {tmp_path}/.kpack/pkg_gfx1030"
    assert len(done.errors) == done.stderr.count(f"libhipkpack: {split} {line}.kpack;") == 2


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


@pytest.mark.one_runtime
def test_a_program_with_relocatable_device_code(rig, runtime, build, tmp_path):
    arches = [f"--offload-arch={target}" for target in TARGETS]
    units = [build.unit(name, TARGETS, V4, "-fgpu-rdc") for name in ("one", "two")]
    flags = ["--hip-link", "-fgpu-rdc", "-no-hip-rt", "-nogpulib", V4, *arches]
    flags += [rig.link("client.o", "-r", "-nostdlib", "-fPIC", *rig.client_objects()), "-rdynamic"]
    fat = rig.fat(units, runtime, flags)
    program = rig.split(tmp_path, units, runtime, flags=flags, paths=["bin/program"])
    done = rig.drive(runtime, GFX90A, "use", program=program)
    assert set(done.lines) == set(loads(fat, GFX90A))


@pytest.mark.one_runtime
def test_a_program_that_links_to_the_runtime_before_the_library(rig, runtime, units, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    program = rig.fat([split], runtime, rig.client_objects())
    done = rig.drive(runtime, "gfx1030", "fork", "use", program=program)
    assert (done.lines, done.errors) == (loads(rig.fat(units, runtime), "gfx1030"), [])


@pytest.mark.one_runtime
def test_generic_code_serves_two_kinds_of_gpu(rig, runtime, build, tmp_path):
    units = [build.unit("one", ("gfx10-3-generic",))]
    split = rig.split(tmp_path, units, runtime)
    done = rig.drive(runtime, "gfx1030,gfx1031", f"open={split}", "use")
    (objects,) = oracle.fat_code(rig.fat(units, runtime))
    wanted = [hip.logged(gpu, objects["gfx10-3-generic"]) for gpu in ("gfx1030", "gfx1031")]
    if runtime.version >= (6, 4):
        assert (done.lines, done.errors) == (wanted, [])
    else:
        assert len(failures(done.lines)) == 2 and "only generic code" in done.stderr
        fat = rig.fat(units, runtime)
        assert "load" not in rig.drive(runtime, "gfx1030", f"open={fat}", "use", status=None).stdout


@pytest.mark.one_runtime
@pytest.mark.parametrize("place", [4, 1000], ids=["header", "notes"])
def test_the_runtime_reads_nothing_of_a_damaged_object(rig, runtime, units, place, tmp_path):
    split = rig.split(tmp_path, units, runtime, "--compression", "none")
    archive = tmp_path / ".kpack/pkg_gfx1030.kpack"
    forge.flip(archive, oracle.Archive(archive).table["blobs"][0]["offset"] + place)
    done = rig.drive(runtime, "gfx1030", f"open={split}", "use", "close")
    assert failures(done.lines[:1]) == ["wrapper 0 on device 0"]
    assert done.lines[1:] == loads(rig.fat(units, runtime), "gfx1030")[1:]
    assert "pkg_gfx1030.kpack: it is damaged" in done.errors[0]


@pytest.mark.one_runtime
def test_an_upgrade_before_hip_starts(rig, runtime, build, units, tmp_path):
    old = rig.split(tmp_path / "old", units, runtime)
    rig.split(tmp_path / "new", [build.unit("one", TARGETS, V4, "-DBALLAST=400")], runtime)
    upgrade = f"run=cd {tmp_path}/new && find . -type f -exec mv {{}} ../old/{{}} ';'"
    done = rig.drive(runtime, "gfx1030", f"open={old}", upgrade, "use")
    assert (done.lines, done.errors) == (loads(rig.fat(units, runtime), "gfx1030"), [])


@pytest.mark.one_runtime
@pytest.mark.parametrize("eager", ["0", "1"])
def test_a_runtime_that_copies_each_bundle(rig, runtime, units, eager, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    env = {"HIP_ALWAYS_USE_NEW_COMGR_UNBUNDLING_ACTION": "1", "KPACK_EAGER": eager}
    done = rig.drive(runtime, "gfx1030", f"open={split}", "use", env=env)
    assert done.lines == loads(rig.fat(units, runtime), "gfx1030")


@pytest.mark.one_runtime
def test_a_runtime_that_is_asked_to_dump_code_gets_the_real_thing(rig, runtime, units, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    env = {"GPU_DUMP_CODE_OBJECT": "1"}
    rig.drive(runtime, "gfx1030", f"open={split}", "use", env=env, cwd=tmp_path)
    dumped = {path.read_bytes() for path in tmp_path.glob("_code_object*")}
    assert {code["gfx1030"] for code in oracle.fat_code(rig.fat(units, runtime))} <= dumped


def test_code_that_is_loaded_during_registration(rig, runtime, units, tmp_path):
    split = rig.split(tmp_path, units, runtime)
    env = {"HIP_ENABLE_DEFERRED_LOADING": "0"}
    done = rig.drive(runtime, "gfx1030", f"open={split}", "use", env=env)
    assert done.lines == loads(rig.fat(units, runtime), "gfx1030")
    (tmp_path / ".kpack/pkg_gfx90a.kpack").unlink()
    done = rig.drive(runtime, f"{GFX90A},gfx1030", f"open={split}", env=env, status=-6)
    assert "lacks code for a GPU in use" in done.errors[0]
