"""Wrappers and bundles match neither in order nor in number."""

import pytest

from tests.support import forge, oracle


@pytest.mark.parametrize("pointers", [[2, 0, 1], [1, 1, 0, 2, 0]])
@pytest.mark.parametrize("kind", ["pie", "exec"])
def test_each_wrapper_gets_the_bundle_it_points_at(stage, pointers, kind):
    stage.add(stage.forged(*map(forge.sample, "abc"), pointers=pointers, kind=kind))
    stage.succeeds()
    assert len(oracle.Archive(stage.archive("gfx90a")).frames) == 3


def test_more_than_ten_wrappers(stage):
    stage.add(stage.forged(*(forge.sample(n, size=200) for n in range(12))))
    stage.succeeds()
