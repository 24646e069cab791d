"""Whatever is done to their input, our readers raise only our own errors."""

import contextlib
import os
import shutil
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpack_pkg.base.errors import KpackError
from kpack_pkg.cli.main import main
from kpack_pkg.formats.archive import Archive
from kpack_pkg.formats.bundle import read_bundles
from kpack_pkg.fs.region import Region
from tests.support import forge

pytestmark = pytest.mark.slow


def damage(data, edits):
    data = bytearray(data)
    for position, value in edits:
        at = position % len(data)
        data[at : at + len(value)] = value
    return bytes(data)


VALUES = st.sampled_from([b"\0", b"\1", b"\7", b"\x08", b"\xff", b"\x80", b"\xff" * 8, bytes(8)])
EDITS = st.lists(st.tuples(st.integers(0, 1 << 20), VALUES | st.binary(max_size=3)), max_size=4)


@pytest.fixture(scope="module")
def binaries(build):
    unit = build.raw_unit(forge.sample(1, size=4000))
    return [build.link([unit], *how).read_bytes() for how in (("lib", "lld"), ("exec", "bfd"))]


@settings(max_examples=500)
@given(number=st.integers(0, 1), head=EDITS, tail=EDITS)
def test_elf(binaries, tmp_path_factory, number, head, tail):
    data = binaries[number]
    (table,) = struct.unpack_from("<Q", data, 40)
    tree = tmp_path_factory.mktemp("mutant")
    mutant = damage(data[:2500], head) + data[2500:table] + damage(data[table:], tail)
    (tree / "file").write_bytes(mutant)
    assert main(["scan", "--kernels", str(tree)]) in (0, 1)
    if main(["offload", str(tree), "--name", "pkg", "-j1"]):
        assert os.listdir(tree) == ["file"] and (tree / "file").read_bytes() == mutant
    assert main(["verify", str(tree)]) in (0, 1)
    assert main(["repair", str(tree)]) in (0, 1)
    shutil.rmtree(tree)


RAW = forge.sample(1, size=20)
BUNDLES = [RAW, *(forge.ccob(RAW, v, m) for v in (1, 2, 3) for m in ("zlib", "zstd"))]


@settings(max_examples=1000)
@given(data=st.sampled_from(BUNDLES), edits=EDITS, keep=st.integers(1, 400))
def test_bundle(data, edits, keep):
    region = Region.of(damage(data, edits)[:keep])
    with contextlib.suppress(KpackError):
        for bundle in read_bundles(region):
            raw = bundle.raw(region)
            for entry in bundle.entries:
                if entry.size and entry.target:
                    assert len(raw.read(entry.offset, entry.size)) == entry.size


TOC = {"a#0": {"gfx90a": b"one" * 9}, "b": {"gfx90a": b"two"}}


@settings(max_examples=1000)
@given(scheme=st.sampled_from(["none", "zstd-per-kernel"]), edits=EDITS)
def test_archive(scheme, edits):
    region = Region.of(damage(forge.archive(TOC, scheme), edits))
    with contextlib.suppress(KpackError):
        archive = Archive(region)
        for kernel in archive.rows():
            assert len(b"".join(archive.stream(region, kernel))) == kernel.size
