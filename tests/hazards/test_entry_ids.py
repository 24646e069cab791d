"""Entry ids are spelled in many ways, and come in any order."""

import pytest

from tests.support import forge, oracle


def test_every_spelling(stage):
    ids = [
        "hip-amdgcn-amd-amdhsa--gfx1100",
        "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+",
        "host-x86_64-unknown-linux-gnu-",
        "hipv4-amdgcn-amd-amdhsa--gfx12-generic",
        "hipv4-amdgcn-amd-amdhsa-unknown-gfx906",
        "hip-amdgcn-amd-amdhsa-gfx908",
        "hip-amdgcn-amd-amdhsa-gfx10-3-generic",
        "hipv4-amdgcn-amd-amdhsa--gfx942:xnack-:sramecc+",
        "hipv4-amdgcn-amd-amdhsa--gfx1250-strict",
    ]
    entries = {name: b"" if name.startswith("host") else forge.payload(name) for name in ids}
    stage.add(stage.forged(forge.bundle(entries)))
    stage.succeeds()
    assert len(list(stage.tree.glob(".kpack/*"))) == len(ids) - 1
    listed = oracle.Archive(stage.archive("gfx942")).table["gfx_arches"]
    assert listed == ["gfx942:sramecc+:xnack-"]


@pytest.mark.parametrize("target", ["gfx90a/../../x", "gfx90a:xnack", "gfx90a:xnack+:xnack-"])
def test_a_target_that_is_no_name(stage, target):
    stage.add(stage.forged(forge.sample(1, target)))
    stage.refuses("usr/bin/program", "not a GPU target")


def test_two_objects_for_one_target(stage):
    entries = {"gfx90a": b"one", "hip-amdgcn-amd-amdhsa--gfx90a": b"two"}
    stage.add(stage.forged(forge.bundle(entries)))
    stage.refuses("two code objects for gfx90a")


def test_an_entry_that_no_archive_can_serve(stage):
    stage.add(
        stage.forged(forge.bundle({"gfx90a": b"one", "hip-nvptx64-nvidia-cuda--sm_80": b"x"}))
    )
    assert "sm_80" in stage.leaves_alone().stderr
