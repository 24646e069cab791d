"""Input that patchelf or strip has been at, and that may already break the rules."""

import shutil

import pytest

from tests.support.postprocess import debugedit_and_eu_strip, dwz_and_dh_strip, llvm_strip, process
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import patchelf, run

pytestmark = pytest.mark.slow

EDITS = {
    "rpath": ["--set-rpath", "/a/long/way" * 20],
    "needed": ["--add-needed", "libm.so.6"],
    "huge": ["--add-needed", "libm.so.6", "--set-rpath", "/a/long/way" * 900],
}


@pytest.mark.parametrize("age", ["old", "new"])
@pytest.mark.parametrize("kind", ["pie", "exec", "lib"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_the_rules_are_enforced(stage, build, age, kind, linker):
    original = build.link(None, kind, linker)
    for name, edit in EDITS.items():
        fat = stage.folder / name / original.name
        fat.parent.mkdir()
        shutil.copy(original, fat)
        if name == "huge" and (age, linker) == ("old", "lld"):
            edit = edit[2:]  # both at once crash it
        run(patchelf(age), *edit, fat)
        stage.add(fat, f"{name}/{fat.name}")
    stage.succeeds()
    for path in stage.originals:
        assert_runs_offloaded(build, stage.tree / path, under=build.old_kernel())
        run("strip", stage.tree / path)
        if (linker, kind) != ("mold", "exec"):  # patchelf and strip break that one without us
            assert_runs_offloaded(build, stage.tree / path, under=build.old_kernel())


@pytest.mark.parametrize("chain", [dwz_and_dh_strip, debugedit_and_eu_strip, llvm_strip])
@pytest.mark.parametrize("kind", ["exec", "lib"])
def test_stripped_input(stage, build, chain, kind):
    *_, (fat, _) = process(chain, build.link(None, kind), stage.folder / "stripped")
    stage.add(fat)
    stage.succeeds()


def test_appended_data_stays(stage, build):
    fat = stage.folder / "program"
    shutil.copy(build.link(), fat)
    with open(fat, "ab") as file:
        file.write(b"a signature")
    thin = stage.add(fat)
    stage.succeeds()
    assert thin.read_bytes().endswith(b"a signature")
