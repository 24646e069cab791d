"""Compressed bundles of every version, beside plain ones."""

import pytest

from kpack_pkg.base import limits
from kpack_pkg.formats import ccob
from tests.support import forge, oracle


def test_every_version_and_method_in_one_file(stage):
    bundles = [
        forge.ccob(forge.sample((version, method)), version, method)
        for version in (1, 2, 3)
        for method in ("zlib", "zstd")
    ]
    stage.add(stage.forged(*bundles[:3], forge.sample("plain"), *bundles[3:]))
    stage.succeeds()


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_clangs_own(stage, build, compression):
    fat = build.link(
        [build.unit("one", ("gfx90a", "gfx1100"), "--offload-compress"), build.unit("b")]
    )
    assert oracle.wrappers(fat)[0].sees.startswith(b"CCOB")
    stage.add(fat)
    stage.succeeds("--compression", compression)


def test_each_is_expanded_once(stage, monkeypatch):
    expanded, expand = [], ccob.Envelope.expand
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 1000)  # and through a temporary file
    monkeypatch.setattr(
        ccob.Envelope, "expand", lambda self, *args: expanded.append(self) or expand(self, *args)
    )
    stage.add(stage.forged(*(forge.ccob(forge.sample(n)) for n in "ab"), pointers=[0, 1, 0, 1]))
    stage.succeeds()
    assert len(expanded) == 2
