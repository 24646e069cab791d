"""A bundle that no wrapper points at shifts no index."""

from tests.support import forge


def test_it_is_dropped_with_a_warning(stage):
    bundles = forge.sample(1, "gfx908"), forge.sample(2), forge.sample(3)
    stage.add(stage.forged(*bundles, pointers=[1, 2]))
    assert "1 of its bundles had no wrapper" in stage.succeeds().stderr
    assert not stage.archive("gfx908").exists()
