"""debian/PACKAGE.kpack"""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.distro.debian.settings import Settings, parse_settings, read_settings
from kpack_pkg.errors import KpackError

VALUES = {
    "exclude": "tests, 'a b'",
    "loose-pattern": "usr/share/x/*",
    "loose-files": "No",
    "compression": "NONE",
    "level": "19",
    "runtime-depends": "libhip7 (>= 1:7.13~) | libhip-new",
}
EXPECTED = Settings(
    ("tests", "a b"), ("usr/share/x/*",), False, "none", 19, False, VALUES["runtime-depends"]
)


@given(
    case=st.sampled_from([str.lower, str.upper, str.title, lambda key: key.replace("-", "_")]),
    separator=st.sampled_from([":", ": ", " = ", "=", ":\t", ":\n "]),
    ending=st.sampled_from(["", ",", " ", "  # why", "\n", "\n# note"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_as_people_save_it(tmp_path_factory, case, separator, ending, newline, encoding):
    text = "\n".join(f"{case(key)}{separator}{value}{ending}" for key, value in VALUES.items())
    path = tmp_path_factory.getbasetemp() / "settings"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_settings(str(path)) == EXPECTED


def test_lists_add_up():
    settings = parse_settings("Exclude: a b,\n c:d,\nexclude: e#f\nLevel: 3")
    assert settings.overridden({"exclude": ["g"], "level": 5}) == Settings(
        exclude=("a", "b", "c:d", "e#f", "g"), level=5
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Excludes: a", "line 1: unknown key 'Excludes'; did you mean 'exclude'"),
        ("Exclude: a\n  Levle: 3", "line 2: unknown key 'Levle'; did you mean 'level'"),
        ("level: 0", "from 1 to 22"),
        ("level: 3\nlevel: 4", "line 2: level was already given"),
        ("skip-empty: maybe", "yes or no"),
        ("runtime-depends: a (7)", "neither a relation"),
        ("exclude: 'a", "not closed"),
        ("just words", "expected 'Key: value'"),
    ],
)
def test_mistakes(text, words):
    with pytest.raises(KpackError, match=re.escape(words)):
        parse_settings(text)
