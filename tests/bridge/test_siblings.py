"""A GPU gets a sibling's code where the runtime would have taken it from the fat binary."""

import json

import pytest

from tests.support import forge, hip, oracle
from tests.support.hip import V4
from tests.support.tools import ROOT

CASES = json.loads((ROOT / "test_assets/vectors/siblings.json").read_text())


def outcomes(done):
    return [None if line.startswith("error") else line for line in done.lines]


@pytest.fixture
def patched(rig):
    return rig.patched_mock()


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case["code"]))
def test_the_shared_vectors(rig, patched, case, tmp_path):
    bundle = forge.sample("siblings", *case["code"], size=200)
    code, gets = oracle.unbundle(bundle), case["gets"]
    library = rig.split(tmp_path, [rig.forged_unit(bundle)], rig.mock())
    steps = ",".join(gets), f"open={library}", "use"
    wanted = [target and hip.logged(gpu, code[target]) for gpu, target in gets.items()]
    assert outcomes(rig.drive(patched, *steps, sanitizer="address")) == wanted
    unpatched = [oracle.best(code, gpu) and hip.logged(gpu, oracle.best(code, gpu)) for gpu in gets]
    assert outcomes(rig.drive(rig.mock(version="5.6"), *steps, sanitizer="address")) == unpatched


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case["code"]))
def test_a_real_runtime_does_with_the_split_library_as_with_the_fat(
    rig, build, runtime, case, tmp_path
):
    units = [build.unit("one", case["code"], V4)]
    fat, split = rig.fat(units, runtime), rig.split(tmp_path, units, runtime)
    (code,) = oracle.fat_code(fat)
    gets = case["gets"]
    if not runtime.runs_sibling_code:  # then one GPU that would have been served says enough
        gpu = next(gpu for gpu, target in gets.items() if target and not oracle.best(code, gpu))
        gets = {gpu: None}
    for gpu, target in gets.items():
        runs = [(fat, {}), (split, {}), *([(split, {"KPACK_EAGER": "1"})] if target else [])]
        for library, env in runs:
            done = rig.drive(runtime, gpu, f"open={library}", "use", env=env, status=None)
            handed = [line for line in done.lines if not line.startswith("error")]
            assert handed == ([hip.logged(gpu, code[target])] if target else []), (gpu, library)
            if library == split:
                assert done.returncode == 0
                assert ("it was not built for" in done.stderr) == (not target)


@pytest.mark.one_runtime
def test_hip_can_be_told_to_choose_without_the_patch(rig, build, runtime, tmp_path):
    units = [build.unit("one", ("gfx1030",), V4)]
    env = {"HIP_USE_RUNTIME_UNBUNDLER": "0"}
    fat, split = rig.fat(units, runtime), rig.split(tmp_path, units, runtime)
    done = rig.drive(runtime, "gfx1031", f"open={fat}", "use", env=env, status=None)
    assert "load" not in done.stdout
    done = rig.drive(runtime, "gfx1031", f"open={split}", "use", env=env)
    assert outcomes(done) == [None] and "it was not built for gfx1031" in done.stderr


def test_each_wrapper_chooses_for_itself(rig, patched, tmp_path):
    mixes = [
        ("gfx900", "gfx902", "gfx1030"),
        ("gfx900", "gfx90c", "gfx1030", "gfx1031"),  # gfx90c's archive lists it for xnack- too
        ("gfx900", "gfx90c:xnack-", "gfx1032"),
    ]
    gets = {
        "gfx902:xnack-": ["gfx902", "gfx900", "gfx90c:xnack-"],
        "gfx1031": ["gfx1030", "gfx1031", "gfx1032"],
    }
    bundles = [forge.sample(seed, *mix, size=200) for seed, mix in enumerate(mixes)]
    library = rig.split(tmp_path, [rig.forged_unit(*bundles)], rig.mock())
    done = rig.drive(patched, ",".join(gets), f"open={library}", "use", sanitizer="address")
    assert done.lines == [
        hip.logged(gpu, oracle.unbundle(bundle)[target])
        for gpu, targets in gets.items()
        for bundle, target in zip(bundles, targets)
    ]


def test_the_order_of_the_marker_decides_between_siblings(site, patched):
    site.build_for("gfx1032", "gfx1030")
    site.install("gfx1030")
    site.install("gfx1032")
    assert site.run("gfx1031", runtime=patched).lines == site.loads("gfx1031", "gfx1032")
    listed = site.run("gfx1030", hsa=False, env={"MOCK_LIST": "1"}).lines
    assert listed[1:3] == ["entry gfx1032 300", "entry gfx1030 300"]


@pytest.mark.parametrize(
    ("built", "installed", "lacking"),
    [
        (["gfx1030"], [], "gfx1030"),
        (["gfx1030", "gfx1031"], ["gfx1030"], "gfx1031"),
        (["gfx1030", "gfx1032"], ["gfx1032"], "gfx1030"),
    ],
)
def test_no_other_code_makes_up_for_a_missing_package(site, patched, built, installed, lacking):
    site.put_in_place()
    site.build_for(*built)
    for processor in installed:
        site.install(processor)
    done = site.run("gfx1031", runtime=patched)
    assert done.lines == site.fails()
    assert done.errors == site.says_at_start(f"for gfx1031, install the package pkg-{lacking}")
    site.install(lacking)
    done = site.run("gfx1031", runtime=patched)
    assert (done.lines, done.errors) == (site.loads("gfx1031", lacking), [])


def test_nor_for_damage(site, patched):
    site.build_for("gfx1030", "gfx1031")
    site.install("gfx1030")
    forge.flip(site.install("gfx1031"), 200)
    assert site.run("gfx1031", runtime=patched).lines == [site.fails()[0], site.loads("gfx1031")[1]]


def test_a_later_sibling_need_not_be_installed(site, patched):
    site.build_for("gfx1030", "gfx1032")
    site.install("gfx1030")
    done = site.run("gfx1031", runtime=patched)
    assert (done.lines, done.errors) == (site.loads("gfx1031", "gfx1030"), [])


def test_without_the_patch_no_siblings_package_is_advised(site):
    site.put_in_place()
    site.build_for("gfx1030")
    assert site.run("gfx1031").errors == site.says_at_start("it was not built for gfx1031")


def test_a_marker_of_the_first_release(site, patched):
    site.install("gfx1032")
    assert site.run("gfx1031", runtime=patched).lines == site.loads("gfx1031", "gfx1032")
    listed = site.run("gfx1032", hsa=False, env={"MOCK_LIST": "1"}).lines
    family = {line.split()[1] for line in listed if line.startswith("entry gfx103")}
    assert family == {"gfx1032"}  # a stub for gfx1031 would hide that code
