"""Bundles and entries with nothing in them."""

import os

import pytest

from tests.support import forge


@pytest.mark.parametrize("entries", [{}, {"host-x86_64-unknown-linux-gnu-": b""}, {"gfx90a": b""}])
def test_an_empty_bundle_keeps_its_index(stage, entries):
    stage.add(stage.forged(forge.sample(1), forge.bundle(entries), forge.sample(2)))
    stage.succeeds()


def test_an_empty_entry_hides_nothing(stage):
    stage.add(stage.forged(forge.bundle({"gfx90a:xnack-": b"", "gfx90a": b"code", "gfx908": b""})))
    stage.succeeds()
    assert os.listdir(stage.tree / ".kpack") == ["pkg_gfx90a.kpack"]


def test_nothing_but_empty_bundles(stage):
    stage.add(stage.forged(forge.bundle({})))
    assert "no code for any AMD GPU" in stage.leaves_alone().stderr
