"""What is written can be read: targets, bundles, markers, and archives of every release."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg import PackedKernelArchive
from kpack_pkg.base.errors import UsageError
from kpack_pkg.formats.bundle import read_bundles
from kpack_pkg.formats.marker import Marker, split_key
from kpack_pkg.fs.region import Region, stream_contains
from kpack_pkg.gpu.choice import accepted_targets
from kpack_pkg.gpu.targets import Target, parse_processors
from tests.support import forge, oracle
from tests.support.tools import ROOT

PREBUILT = ROOT / "test_assets/prebuilt"
TARGETS = st.sampled_from(oracle.GPUS)
ENVELOPES = st.none() | st.tuples(st.integers(1, 3), st.sampled_from(["zlib", "zstd"]))


@given(TARGETS)
def test_the_order_in_which_a_gpu_accepts_names(gpu):
    assert list(map(str, accepted_targets(Target.parse(gpu)))) == oracle.accepted(gpu)


@given(
    st.lists(TARGETS, min_size=1),
    st.sampled_from([";", ",", " ", ", ", ";\n"]),
    st.sampled_from(["", '"', "'"]),
    st.sampled_from([str.lower, str.upper]),
)
def test_lists_as_packagers_write_them(targets, separator, quote, case):
    text = case(quote + separator.join(targets) + separator + quote)
    assert sorted(parse_processors(text)) == sorted({name.split(":")[0] for name in targets})


@pytest.mark.parametrize("word", ["90a", "gfx", "sm_80", "gfx90a:xnack", "gfx1100/x", "native"])
def test_words_that_are_no_target(word):
    with pytest.raises(UsageError, match="not a GPU target"):
        parse_processors(f"gfx900;{word}")


@given(
    st.lists(st.tuples(st.dictionaries(TARGETS, st.binary(min_size=1), max_size=3), ENVELOPES)),
    st.sampled_from([1, 16, 4096]),
)
def test_any_run_of_bundles(items, align):
    raws = [forge.bundle(entries, align) for entries, _ in items]
    stored = [forge.ccob(raw, *how) if how else raw for raw, (_, how) in zip(raws, items)]
    data, offsets = forge.concatenate(stored, align)
    region = Region.of(data)
    bundles = read_bundles(region)
    assert [bundle.offset for bundle in bundles] == offsets
    for bundle, (entries, _) in zip(bundles, items):
        raw = bundle.raw(region)
        assert {str(e.target): raw.read(e.offset, e.size) for e in bundle.entries} == entries


@given(st.lists(st.text(), min_size=1), st.text(min_size=1), st.integers(0, 1 << 31))
def test_markers_and_their_keys(paths, name, index):
    marker = Marker(tuple(paths), name)
    assert Marker.decode(marker.encode() + b"padding") == marker
    assert split_key(marker.key(index)) == (name, index)


@given(st.lists(st.text("ab", max_size=5).map(str.encode)), st.text("ab", min_size=1, max_size=6))
def test_a_needle_across_chunks(chunks, needle):
    assert stream_contains(chunks, needle.encode()) == (needle.encode() in b"".join(chunks))


@pytest.mark.parametrize("scheme", ["zstd", "none"])
def test_archives_of_format_1(scheme):
    archive = PackedKernelArchive.read(PREBUILT / f"format-1-{scheme}.kpack")
    assert (archive.group_name, archive.gfx_arch_family) == ("libold1", "gfx90a")
    assert archive.gfx_arches == ["gfx90a", "gfx90a:xnack-"]
    assert {(k, t): archive.get_kernel(k, t) for k, row in archive.toc.items() for t in row} == {
        ("lib/libold.so.1#0", "gfx90a"): b"first code object",
        ("lib/libold.so.1#0", "gfx90a:xnack-"): b"first code object",
        ("lib/libold.so.1#1", "gfx90a:xnack-"): b"second code object",
    }
    assert archive.get_kernel("lib/libold.so.1#1", "gfx90a") is None
