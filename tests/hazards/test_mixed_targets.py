"""One specific object must not hide the other files' less specific ones."""

import pytest

from tests.support import forge, oracle
from tests.support.tools import kpack


def test_each_source_file_has_its_own_targets(stage, build):
    units = [
        build.unit("plain", ("gfx90a", "gfx942", "gfx11-generic")),
        build.unit("xnack", ("gfx90a:xnack-", "gfx1100")),
        build.unit("ecc", ("gfx90a:sramecc+",)),
    ]
    stage.add(build.link(units))
    stage.succeeds()
    assert oracle.Archive(stage.archive("gfx90a")).table["gfx_arches"] == [
        "gfx90a",
        "gfx90a:sramecc+",
        "gfx90a:sramecc+:xnack-",
        "gfx90a:xnack-",
    ]


def test_one_archive_is_enough_for_its_gpu(stage):
    fat = stage.forged(forge.sample(1, "gfx11-generic"), forge.sample(2, "gfx1100"))
    stage.add(fat)
    stage.succeeds("-d", stage.out)
    only = stage.out / "gfx1100"
    oracle.assert_same_code(fat, "usr/bin/program", stage.tree, only, gpus=["gfx1100"])


@pytest.mark.parametrize("generic", ["gfx13-generic", "none"])
def test_an_unknown_processor_that_could_hide_generic_code(stage, generic):
    stage.add(stage.forged(forge.sample(1, "gfx1399"), forge.sample(2, "gfx13-generic", "gfx900")))
    stage.refuses("gfx1399 is newer than this tool", "--generic gfx1399=gfx13-generic")
    stage.offload("--generic", f"gfx1399={generic}")
    copied = oracle.Archive(stage.archive("gfx1399")).get("usr/bin/program#1", "gfx1399")
    assert copied == (None if generic == "none" else forge.payload((2, "gfx13-generic")))
    assert not kpack("verify", "--complete", stage.tree).stderr


def test_an_unknown_processor_that_hides_nothing(stage):
    stage.add(
        stage.forged(forge.sample(1, "gfx1399", "gfx13-generic"), forge.sample(2, "gfx9-generic"))
    )
    stage.succeeds()


def test_label_that_contradicts_the_code_is_reported(stage, build):
    real = oracle.fat_code(build.link())[0]
    stage.add(stage.forged(forge.bundle({"gfx1030": real["gfx1100"], "gfx90a": real["gfx90a"]})))
    said = stage.succeeds().stderr
    assert said.count("conflict") == 1 and "labels gfx1030 was compiled for gfx1100" in said
