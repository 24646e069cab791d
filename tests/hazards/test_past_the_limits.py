"""Absurd sizes are refused at once, and cost no memory."""

import struct
import tracemalloc

import pytest

from kpack_pkg.base import limits
from tests.support import forge

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


@pytest.mark.parametrize(
    "bundle",
    [
        MAGIC + struct.pack("<Q", 1 << 60),
        MAGIC + struct.pack("<4Q", 1, 0, 0, 1 << 50),
        forge.ccob(forge.sample(1), raw_size=1 << 50),
        forge.ccob(forge.ccob(forge.sample(1))),
        forge.ccob(
            MAGIC + struct.pack("<4Q", 1, 4096, 5 << 30, 29) + b"hip-amdgcn-amd-amdhsa--gfx90a",
            raw_size=6 << 30,
        ),
    ],
    ids=["entries", "id", "expanded size", "nesting", "object size"],
)
def test_refused_in_bounded_memory(stage, bundle):
    stage.add(stage.forged(bundle))
    tracemalloc.start()
    try:
        stage.refuses("usr/bin/program", "limit of")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("limit", "value"), [("ZSTD_AREA_BYTES", 5000), ("FRAMES", 1)])
def test_an_archive_that_the_loader_would_reject(stage, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    stage.add(stage.forged(forge.sample(1), forge.sample(2)))
    stage.refuses("pkg_gfx", "loader's limit", "--compression none")
    stage.succeeds("--compression", "none")


def test_a_marker_that_the_loader_would_reject(stage, monkeypatch):
    monkeypatch.setattr(limits, "MARKER_BYTES", 50)
    stage.add()
    stage.refuses("marker", "loader's limit")
