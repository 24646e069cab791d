"""A code object is expanded and checked when it is first used, wherever that is safe."""

import re

import pytest

from tests.support import forge, hip

DEBUG = {"KPACK_DEBUG": "1"}
LIST = {"MOCK_LIST": "1"}
BOUND = "-Wl,-z,now,-z,relro"


def checked(done):
    """The archive of each code object that was expanded or checked."""
    return re.findall(r"checked \d+ bytes of .*pkg_(.*)\.kpack", done.stderr)


def lists_real_code(done):
    sizes = {line.split()[2] for line in done.lines if line.startswith("entry ")}
    assert sizes
    return sizes == {"300"}


def loaded(done):
    return [line for line in done.lines if not line.startswith(("entry ", "wrapper "))]


def test_only_what_is_used_is_checked_and_only_once(site, scheme):
    site.install("gfx90a", scheme=scheme)
    site.install("gfx1100", scheme=scheme)
    opening = f"open={site.library}"
    assert checked(site.run("gfx90a,gfx1100", opening, "start", env=DEBUG)) == []
    done = site.run("gfx90a,gfx1100,gfx1100", opening, "use=1", "use=2", "use=1", env=DEBUG)
    assert done.lines == site.loads("gfx1100") * 3
    assert checked(done) == ["gfx1100"] * 2


def test_an_object_that_two_gpus_share_is_checked_once(site, scheme, hsa):
    site.install("gfx11-generic", scheme=scheme)
    done = site.run("gfx1100,gfx1101", hsa=hsa, env=DEBUG)
    assert checked(done) == ["gfx11-generic"] * 2


def test_damage_costs_only_the_object_that_has_it(site, scheme, hsa):
    archive = site.install("gfx90a", scheme=scheme)
    forge.flip(archive, 200)
    done = site.run("gfx90a", f"open={site.library}", "use", "use", hsa=hsa)
    assert done.lines == [site.fails()[0], site.loads("gfx90a")[1]] * 2
    assert f"not using all of {archive}: it is damaged: a code object does not" in done.errors[0]
    assert done.errors[1:] == (site.says_at_use(f"for gfx90a, {archive} cannot be used") * hsa)


def test_kpack_verify_finds_damage_when_hip_starts(site, scheme):
    forge.flip(site.install("gfx90a", scheme=scheme), 200)
    steps = f"open={site.library}", "start"
    assert not site.run("gfx90a", *steps).errors
    (line,) = site.run("gfx90a", *steps, env={"KPACK_VERIFY": "1"}).errors
    assert "pkg_gfx90a.kpack: it is damaged" in line


@pytest.mark.parametrize("late", [False, True], ids=["before-start", "after-start"])
@pytest.mark.parametrize("imported", [False, True], ids=["dlsym", "import"])
def test_either_way_of_calling_comgr_is_heard(rig, site, imported, late):
    flags = ["-DIMPORTS_COMGR", rig.mock_comgr(), BOUND] if imported else []
    runtime = rig.mock(True, *flags)
    site.install("gfx90a")
    before = [f"open={runtime.library}", "start"] if late else []
    done = site.run("gfx90a", *before, f"open={site.library}", "use", runtime=runtime, env=LIST)
    assert not lists_real_code(done) and loaded(done) == site.loads("gfx90a")


@pytest.mark.parametrize("late", [False, True], ids=["before-start", "after-start"])
def test_each_copy_of_comgr_is_heard_and_gets_its_own_calls(rig, site, late):
    bundled = rig.mock_part("mock_comgr.c", "libamd_comgr-1a2b3c4d.so.3", '-DSAYS="bundled"')
    rpath = f"-Wl,-rpath,{bundled.parent}"
    runtime = rig.mock(True, "-DIMPORTS_COMGR", "-DOPENS_COMGR", bundled, rpath, BOUND)
    site.install("gfx90a")
    before = [f"open={runtime.library}", "start"] if late else []
    done = site.run("gfx90a", *before, f"open={site.library}", "use", runtime=runtime, env=LIST)
    first, second = site.loads("gfx90a")
    assert loaded(done) == ["bundled got 300 bytes", first, "bundled got 300 bytes", second]
    assert not lists_real_code(done)


def test_a_library_that_is_loaded_after_hsa_has_started_but_before_hip(rig, site):
    site.install("gfx90a")
    steps = f"open={rig.mock_hsa()}", "call=hsa_init", f"open={site.library}", "use"
    done = site.run("gfx90a", *steps, env=LIST)
    assert not lists_real_code(done) and loaded(done) == site.loads("gfx90a")


UNSURE = {
    "a newer runtime": lambda rig: {"runtime": rig.mock(version="7.14")},
    "one that starts in another way": lambda rig: {
        "runtime": rig.mock(version="7.14"),
        "env": {"MOCK_STARTS_LAZILY": "1"},
    },
    "a runtime without versions": lambda rig: {"runtime": rig.mock(version="other")},
    "comgr linked in": lambda rig: {
        "runtime": rig.mock(True, "-DIMPORTS_COMGR", hip.SOURCES / "mock_comgr.c")
    },
    "comgr not bound yet": lambda rig: {
        "runtime": rig.mock(True, "-DIMPORTS_COMGR", rig.mock_comgr(), "-Wl,-z,lazy")
    },
    "code is dumped": lambda rig: {"env": {"GPU_DUMP_CODE_OBJECT": "1"}},
    "a profiler is named": lambda rig: {"env": {"ROCP_TOOL_LIBRARIES": "libtool.so"}},
    "its SDK is named": lambda rig: {"env": {"ROCPROFILER_REGISTER_LIBRARY": "libsdk.so"}},
    "its SDK is forced": lambda rig: {"env": {"ROCPROFILER_REGISTER_FORCE_LOAD": "1"}},
    "a profiler is loaded": lambda rig: opening_one_with(rig, "rocprofiler_configure"),
    "its SDK is loaded": lambda rig: opening_one_with(rig, "rocprofiler_set_api_table"),
    "a tool hides comgr": lambda rig: {
        "runtime": rig.mock(True, "-DIMPORTS_COMGR", "-DOPENS_COMGR", rig.mock_comgr(), BOUND),
        "env": {"MOCK_WRAPS_COMGR": "1"},
    },
}


def opening_one_with(rig, function):
    library = rig.link("tool.so", "-shared", rig.build.compile(f"void {function}(void) {{}}\n"))
    return {"steps": [f"open={library}"]}


@pytest.mark.parametrize("late", [False, True], ids=["before-start", "after-start"])
@pytest.mark.parametrize("doubt", UNSURE)
def test_where_we_cannot_be_sure_the_bundles_hold_the_code(rig, site, doubt, late):
    options = UNSURE[doubt](rig)
    runtime = options.get("runtime", rig.mock())
    env = {**LIST, **DEBUG, "MOCK_SKIPS_COMGR": "1", **options.get("env", {})}
    site.install("gfx90a")
    site.install("gfx1100")
    before = [f"open={runtime.library}", "start"] if late else []
    steps = *options.get("steps", ()), *before, f"open={site.library}", "use"
    done = site.run("gfx90a", *steps, runtime=runtime, env=env)
    assert lists_real_code(done) and loaded(done) == site.loads("gfx90a")
    assert checked(done) == ["gfx90a"] * 2


def test_a_tool_that_wraps_comgr_still_gets_its_calls(rig, site, build):
    tool = """int puts(const char *);
        struct code { void *bytes; long size; };
        int amd_comgr_set_data(struct code *data, long size, void *at) {
            return data->bytes = at, data->size = size, puts("wrapped") < 0;
        }"""
    preload = rig.link("tool.so", "-shared", build.compile(tool))
    runtime = rig.mock(True, "-DIMPORTS_COMGR", rig.mock_comgr(), BOUND)
    site.install("gfx90a")
    done = site.run("gfx90a", runtime=runtime, sanitizer=None, env={"LD_PRELOAD": str(preload)})
    assert (done.lines[::2], done.lines[1::2]) == (["wrapped"] * 2, site.loads("gfx90a"))


def test_a_stub_that_went_past_comgr_never_reaches_the_gpu(site):
    site.install("gfx90a")
    done = site.run("gfx90a", env={"MOCK_SKIPS_COMGR": "1"})
    assert done.lines == site.fails()
    (line,) = done.errors
    assert line.endswith("reads code in a way that the bridge cannot follow; set KPACK_EAGER=1")
    done = site.run("gfx90a", env={"MOCK_SKIPS_COMGR": "1", "KPACK_EAGER": "1"})
    assert (done.lines, done.errors) == (site.loads("gfx90a"), [])


def test_a_bundle_can_be_copied_whole(site, scheme, hsa):
    site.build_for("gfx906", "gfx90a", "gfx1100")
    site.install("gfx90a", scheme=scheme)
    site.install("gfx1100", scheme=scheme)
    env = {"MOCK_COPY": "1", "HIP_ALWAYS_USE_NEW_COMGR_UNBUNDLING_ACTION": "1"}
    done = site.run("gfx1100,gfx90a,gfx906", hsa=hsa, env=env)
    assert done.lines == site.loads("gfx1100") + site.loads("gfx90a") + site.fails(2)


@pytest.mark.parametrize("mode", ["KPACK_DEBUG", "KPACK_VERIFY", "KPACK_EAGER"])
def test_other_threads_need_not_wait_for_an_expansion(site, other_site, mode):
    """The expansion waits for another thread's registration, so under the lock it would hang."""
    site.install("gfx90a")
    other_site.install("gfx90a")
    faults = {"IN_EXPANSION": str(other_site.library), mode: "1"}
    if mode == "KPACK_EAGER":  # a constructor holds the loader's lock, unless the program starts
        faults["LD_PRELOAD"] = f"{site.rig.faults()}:{site.library}"
        steps = ["use"]
    else:
        steps = [f"open={site.library}", "use"]
    done = site.run_with_fault("gfx90a", *steps, **faults)
    assert done.lines == ["loaded meanwhile", *site.loads("gfx90a")]
