"""The runtime guard follows DT_NEEDED all the way, and knows a runtime under any name."""

import pytest

from test_assets.builder import SOURCES
from tests.support import forge
from tests.support.tools import run

WHOLE = "int hipGetDeviceCount(int *count) { return *count = 0; }\n"


def library(path, *inputs, rpath="$ORIGIN", tags="enable"):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = f"-Wl,-soname,{path.name},--no-as-needed,--{tags}-new-dtags,-rpath,{rpath}"
    run("cc", "-shared", "-fPIC", options, "-xc", "/dev/null", "-xnone", *inputs, "-o", path)
    return path


@pytest.mark.parametrize("name", ["libamdhip64.so.6", "libamdhip64-1a2b3c4d.so.6", "libown.so"])
@pytest.mark.parametrize("depth", [0, 3])
@pytest.mark.parametrize("capable", [False, True])
def test_through_other_libraries(stage, build, name, depth, capable):
    sign = [build.compile('const char sign[] = "librocm_kpack.so.0";\n')] * capable
    below = library(stage.tree / "lib" / name, SOURCES / "runtime.c", build.compile(WHOLE), *sign)
    for number in range(depth):
        below = library(stage.tree / f"lib/libmid{number}.so", below)
    library(stage.tree / "lib/libtop.so", build.unit(), below)
    said = stage.offload().stderr
    assert (
        (f"lib/{name}, which cannot load" in said)
        == ("bridge is attached" in said)
        == (not capable)
    )


@pytest.mark.parametrize(("tags", "words"), [("disable", "cannot load"), ("enable", "found no")])
def test_rpath_is_handed_down_and_runpath_is_not(stage, build, tags, words):
    runtime = library(stage.tree / "private/libamdhip64.so.99")  # a name that no machine has
    middle = library(stage.tree / "private/libmid.so", runtime, rpath="/nowhere", tags="disable")
    library(stage.tree / "lib/top.so", build.unit(), middle, rpath="$ORIGIN/../private", tags=tags)
    assert words in stage.offload().stderr


def test_a_runtime_for_another_machine_is_passed_over(stage, build, monkeypatch):
    foreign = stage.put("foreign/libamdhip64.so.7", build.runtime())
    forge.overwrite(foreign, 18, b"\xb7")  # aarch64
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/foreign:{build.runtime(capable=True).parent}")
    stage.add()
    assert "load kpack archives" not in stage.offload().stderr


def test_a_library_that_only_calls_the_runtime_is_not_it(stage, build):
    runtime = library(stage.tree / "lib/libown.so", SOURCES / "runtime.c", build.compile(WHOLE))
    caller = build.compile("int hipGetDeviceCount(int *), (*counter)(int *) = hipGetDeviceCount;\n")
    middle = library(stage.tree / "lib/libmid.so", build.unit("mid"), caller, runtime)
    library(stage.tree / "lib/liba.so", build.unit(), middle)
    assert "lib/libown.so, which cannot load" in stage.offload().stderr


def test_a_shim_is_not_taken_for_the_runtime(stage, build):
    library(
        stage.tree / "lib/liba.so",
        build.unit(),
        library(stage.tree / "lib/libshim.so", SOURCES / "runtime.c"),
    )
    said = stage.offload().stderr
    assert "found no libamdhip64 to inspect" in said and "bridge is attached" not in said


def with_own_registration(stage, build, *inputs):
    """Stage a fat library that defines the function which registers its code."""
    stage.add()
    path = stage.tree / "lib/libstatic.so"
    return library(path, build.unit(), SOURCES / "runtime.c", *inputs, "-Wl,-Bsymbolic")


@pytest.mark.parametrize("way", ["whole", "dlsym", "dlvsym", "linked", "linked through another"])
@pytest.mark.parametrize("cure", ["--exclude=static", "--no-bridge"])
def test_a_runtime_that_is_built_in_or_behind_a_shim_is_refused(stage, build, way, cure):
    if way == "whole":
        to_runtime = build.compile(WHOLE)
    elif way == "linked":
        to_runtime = build.runtime()
    elif way == "linked through another":
        to_runtime = library(stage.tree / "lib/libmid.so", build.runtime())
    else:
        to_runtime = build.compile(f"void *{way}(void), *(*look_up)(void) = {way};\n")
    path = with_own_registration(stage, build, to_runtime)
    fat = path.read_bytes()
    stage.refuses("lib/libstatic.so has its HIP runtime built in", "exclude")
    stage.offload(cure)
    assert (path.read_bytes() == fat) == (cure != "--no-bridge")


@pytest.mark.parametrize("is_excluded", [False, True])
def test_a_stub_with_no_way_to_a_runtime_draws_a_warning(stage, build, is_excluded):
    path = with_own_registration(stage, build)
    fat = path.read_bytes()
    said = stage.offload(*(["--exclude=static"] if is_excluded else [])).stderr
    assert ("lib/libstatic.so has its HIP runtime built in" in said) != is_excluded
    assert (path.read_bytes() == fat) == is_excluded
