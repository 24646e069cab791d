"""Running again, with and without new binaries."""

import pytest

from tests.support import forge
from tests.support.stage import Stage
from tests.support.tools import contents, snapshot


@pytest.fixture(params=["in the tree", "apart"])
def where(request, stage):
    return ["-d", stage.out] * (request.param == "apart")


def test_changes_nothing(stage, where):
    stage.add()
    stage.succeeds(*where)
    before = snapshot(stage.folder)
    stage.offload(*where)
    assert snapshot(stage.folder) == before


def test_adds_new_code_to_the_old(stage, build, where):
    old = stage.forged(forge.sample(1, "gfx90a", "gfx11-generic", "gfx908"))
    new = stage.forged(forge.sample(2, "gfx90a:xnack-", "gfx1100"))
    stage.add(old, "old")
    stage.succeeds("--compression", "none", *where)
    stage.add(new, "new")
    stage.succeeds(*where)

    at_once = Stage(build, stage.folder / "at-once")
    at_once.add(old, "old")
    at_once.add(new, "new")
    at_once.succeeds(*(["-d", at_once.out] if where else []))
    assert contents(at_once.tree) == contents(stage.tree)
    assert contents(at_once.out) == contents(stage.out)


def test_a_rebuilt_binary_loses_its_old_code(stage, where):
    stage.add(stage.forged(forge.sample(1, "gfx90a:xnack-", "gfx908"), forge.sample(2)))
    stage.succeeds(*where)
    stage.add(stage.forged(forge.sample(3, "gfx90a")))
    stage.succeeds(*where)
    assert [path.name for path in stage.folder.glob("**/*.kpack") if path.is_file()] == [
        "pkg_gfx90a.kpack"
    ]


def test_a_renamed_binary_never_gets_its_successors_code(stage):
    path = stage.add()
    stage.offload()
    path.rename(path.with_name("renamed"))
    stage.add(stage.forged(forge.sample(1)))
    stage.refuses("usr/bin/renamed", "would get the code")


@pytest.mark.parametrize("first_apart", [True, False])
def test_another_destination_is_refused(stage, first_apart):
    apart = ["-d", stage.out]
    stage.add()
    stage.offload(*apart * first_apart)
    stage.add(path="second")
    stage.refuses("same -d", args=apart * (not first_apart))


def test_a_damaged_old_archive_is_not_replaced(stage):
    stage.add()
    stage.offload()
    forge.flip(stage.archive("gfx90a"), 200)
    stage.add(path="second")
    stage.refuses("pkg_gfx90a.kpack", "damaged")
