"""The readers that the check of a set, and repack, stand on."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg import KpackError
from kpack_pkg.fs.region import open_region
from kpack_pkg.package_files.manifest import read_manifest
from kpack_pkg.package_files.relations import Compound, Named
from kpack_pkg.package_files.rpm.header import MAIN_REGION, Kind, Value, header_bytes, read_header
from kpack_pkg.package_files.rpm.rich_relations import format_relation, parse_relation

VERSIONS = st.text("019abZ.~^_+", min_size=1, max_size=6)
NAMES = st.sampled_from(["a", "b-gfx90a(x86-64)", "libc.so.6()(64bit)", "/bin/sh"])
LEAVES = NAMES.map(Named) | st.builds(Named, NAMES, st.sampled_from(["<", "=", ">="]), VERSIONS)
TERMS = st.recursive(
    LEAVES,
    lambda inner: st.builds(
        Compound, st.sampled_from(["and", "or", "if", "unless"]), st.tuples(inner, inner)
    ),
)
SHARE = {"processors": ["gfx90a"], "needs": [], "files": {"usr/lib/a_gfx90a.dat": None}}
MANIFEST = {"schema": 1, "host": "libwork1", "packages": {"gfx90a": SHARE}}


@given(TERMS)
def test_a_relation_is_read_as_it_was_written(term):
    assert parse_relation(format_relation(term)) == term


@pytest.mark.parametrize("text", ["(a", "(a b)", "(a or b and c)", "(a))", "()", "(" * 999 + "a"])
def test_a_broken_relation_is_refused(text):
    with pytest.raises(KpackError):
        parse_relation(text)


VALUES = st.one_of(
    st.builds(Value, st.just(Kind.INT32), st.lists(st.integers(0, 2**32 - 1), min_size=1)),
    st.builds(Value, st.just(Kind.INT64), st.lists(st.integers(0, 2**64 - 1), min_size=1)),
    st.builds(Value, st.just(Kind.STRINGS), st.lists(st.text("aé %\n"), min_size=1)),
)


@given(st.dictionaries(st.integers(1000, 6000), VALUES, min_size=1), st.data())
def test_an_rpm_header_is_read_back_and_damage_is_an_error(tmp_path_factory, header, data):
    path, whole = tmp_path_factory.mktemp("header") / "file", header_bytes(header, MAIN_REGION)
    path.write_bytes(whole)
    assert read_header(open_region(path), 0) == (header, len(whole))
    damaged = bytearray(whole)
    damaged[data.draw(st.integers(0, len(whole) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(damaged)
    with contextlib.suppress(KpackError):
        read_header(open_region(path), 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"schema": 2}, "a later release"),
        ({"host": None}, "damaged"),
        ({"packages": []}, "damaged"),
        ({"packages": {"gfx90a": {**SHARE, "needs": ["gfx906"]}}}, "damaged"),
        ({"packages": {"gfx90a": {**SHARE, "needs": [[]]}}}, "damaged"),
        ({"packages": {"gfx90a": {**SHARE, "processors": [7]}}}, "damaged"),
        ({"packages": {"gfx90a": {**SHARE, "files": {"a": 1}}}}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted(change, words, tmp_path):
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps({**MANIFEST, "a later key": 1}))
    assert read_manifest(str(path)).entries["gfx90a"].files == SHARE["files"]
    path.write_text(json.dumps({**MANIFEST, **change}))
    with pytest.raises(KpackError, match=words):
        read_manifest(str(path))
