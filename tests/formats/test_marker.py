"""The marker's own keys."""

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.base.errors import FormatError
from kpack_pkg.formats.marker import Marker
from kpack_pkg.split.request import Request

PLAIN = {"kpack_search_paths": ["../.kpack/my_lib_@GFXARCH@.kpack"], "kernel_name": "lib/a.so"}


def test_a_marker_has_only_the_keys_that_say_something():
    marker = Marker(tuple(PLAIN["kpack_search_paths"]), "lib/a.so")
    assert marker.encode() == msgpack.packb(PLAIN)
    assert marker.package == "my_lib"


@given(
    name=st.from_regex(r"[a-z][a-z0-9_+.-]*", fullmatch=True),
    version=st.from_regex(r"([0-9]:)?[0-9][a-z0-9_.~^+:-]*", fullmatch=True),
    host_has_archives=st.booleans(),
    left_out=st.lists(st.sampled_from(["gfx90a:xnack-", "gfx1100"])).map(tuple),
)
def test_a_marker_names_its_package_whatever_the_version(
    name, version, host_has_archives, left_out
):
    path = Request("tree", name, version=version).archive_name("@GFXARCH@")
    marker = Marker((path,), "a.so", (), {}, name, host_has_archives, left_out)
    assert Marker.decode(marker.encode()) == marker and marker.package == name
    assert path.count("_") == name.count("_") + 2 and ":" not in path


@pytest.mark.parametrize(
    ("version", "tag"),
    [("1.0-1", "1.0-1"), ("0:1.0-1", "1.0-1"), ("2:1.0~rc1-1.el8_10", "e2-1.0~rc1-1.el8.10")],
)
def test_an_archive_of_a_package_has_the_version_before_the_processor(version, tag):
    request = Request("tree", "libfoo1", version=version, libdir="usr/lib")
    assert request.archive_name("gfx90a") == f"usr/lib/kpack/libfoo1_{tag}_gfx90a.kpack"


@pytest.mark.parametrize("fields", [{"host_package": 1}, {"left_out": [1]}, {"left_out": "gfx90a"}])
def test_a_key_of_the_wrong_type_is_refused(fields):
    with pytest.raises(FormatError, match=next(iter(fields))):
        Marker.decode(msgpack.packb({**PLAIN, **fields}))
