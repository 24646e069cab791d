"""debian/PACKAGE.kpack"""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.base.errors import KpackError
from kpack_pkg.gpu.groups import parse_generics, parse_groups
from kpack_pkg.package_build.debhelper.settings_file import expanded, parse_settings, read_settings
from kpack_pkg.settings import Settings

VALUES = {
    "exclude": "tests, 'a b'",
    "loose-pattern": "usr/share/x/*",
    "loose-files": "No",
    "compression": "NONE",
    "level": "19",
    "runtime-depends": "libhip7 (>= 1:7.13~) | libhip-new",
    "bridge": "Off",
    "selectors": "yes",
    "group": "gfx103x rdna3=gfx1100,gfx1101",
    "undeclared": "All",
    "archive-dir": '"opt/my rocm/kpack"',
    "generic": "gfx1399=gfx13-generic",
    "shard": "../a, ../b",
}
EXPECTED = Settings(
    exclude=("tests", "a b"),
    loose_pattern=("usr/share/x/*",),
    loose_files=False,
    compression="none",
    level=19,
    runtime_depends=VALUES["runtime-depends"],
    bridge="no",
    group=("gfx103x rdna3=gfx1100,gfx1101",),
    undeclared="all",
    archive_dir="opt/my rocm/kpack",
    generic=("gfx1399=gfx13-generic",),
    shard=("../a", "../b"),
)


@given(
    case=st.sampled_from([str.lower, str.upper, str.title, lambda key: key.replace("-", "_")]),
    separator=st.sampled_from([":", ": ", " = ", "=", ":\t", ":\n "]),
    ending=st.sampled_from(["", ",", " ", "  # why", "\n", "\n# note"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_as_people_save_it(tmp_path_factory, case, separator, ending, newline, encoding):
    text = "\n".join(f"{case(key)}{separator}{value}{ending}" for key, value in VALUES.items())
    path = tmp_path_factory.getbasetemp() / "settings"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_settings(str(path)) == EXPECTED


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("latin-1", 2)])
def test_another_encoding_is_named(tmp_path, encoding, line):
    path = tmp_path / "settings"
    path.write_bytes("Level: 3\nExclude: café\n".encode(encoding))
    with pytest.raises(KpackError, match=f"settings: line {line} is not UTF-8; save the file as"):
        read_settings(str(path))


def test_lists_add_up():
    settings = parse_settings("Exclude: a b,\n c:d,\nexclude: e#f\nLevel: 3")
    assert settings.with_values([("exclude", "g"), ("level", "5")]) == Settings(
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
        ("runtime-depends: no", "neither a relation"),
        ("exclude:\n - a", "'-' is not an item"),
        ("exclude: a\n .\n b", "'.' is not an item"),
        ("bridge: always", "auto, yes or no"),
        ("skip-empty: auto", "yes or no"),
        ("undeclared: yes", "error or all"),
        ("archive-dir:", "has no value"),
        ("group: gfx1100, gfx1101", "is not a group"),
        ("group: gfx110x\ngroup: a=gfx1100", "in two groups"),
        ("generic: gfx1399", "gfx1399=gfx13-generic"),
        ("just words", "expected 'Key: value'"),
    ],
)
def test_mistakes(text, words):
    with pytest.raises(KpackError, match=re.escape(words)):
        parse_settings(text)


@pytest.mark.parametrize(
    "relation",
    ["foo (>= 1) [amd64]", "foo:any [!i386] <!nocheck>, bar", "foo (= ${binary:Version})", "None"],
)
def test_any_relation_that_dpkg_takes(relation):
    assert parse_settings(f"Runtime-Depends: {relation}").runtime_depends == relation


@pytest.mark.parametrize("equals", ["=", " = ", "= "])
def test_groups_and_generics_on_lines_of_their_own(equals):
    text = "Group:\n rdna3=gfx1100,\n gfx1101\n cdna=gfx90a\nGeneric:\n gfx1399=none\n"
    settings = parse_settings(text.replace("=", equals))
    assert parse_groups(settings.group) == {"rdna3": ("gfx1100", "gfx1101"), "cdna": ("gfx90a",)}
    assert parse_generics(settings.generic) == {"gfx1399": ""}


def test_paths_may_name_the_triplet():
    keys = ("exclude", "loose-pattern", "shard", "archive-dir")
    settings = parse_settings("".join(f"{key}: lib/${{DEB_HOST_MULTIARCH}}\n" for key in keys))
    assert expanded(settings, "x") == parse_settings("".join(f"{key}: lib/x\n" for key in keys))
    for folder in ("lib/*", "$(LIBDIR)"):
        with pytest.raises(KpackError, match="must name one folder"):
            expanded(parse_settings(f"Archive-Dir: {folder}"), "x")
