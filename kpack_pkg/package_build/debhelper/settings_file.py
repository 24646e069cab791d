"""debian/PACKAGE.kpack, read as people type and save it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from kpack_pkg.base.errors import FormatError, KpackError, UsageError, blame
from kpack_pkg.base.lists import split_list
from kpack_pkg.fs.region import open_region
from kpack_pkg.package_files.deb.control import Control
from kpack_pkg.package_files.deb.relations import is_valid, parse_relations
from kpack_pkg.package_files.relations import names_in
from kpack_pkg.settings import SWITCH_WORDS, FrontEnd, Settings, is_list, option_name, rows_of

_LINE = re.compile(r"\s*(?:--)?([A-Za-z][\w -]*?)\s*[:=]\s*(.*)")
_COMMENT = re.compile(r"""^((?:"[^"]*"|'[^']*'|.)*?)(?:(?:^|\s)#.*)?$""")
_MULTIARCH = "${DEB_HOST_MULTIARCH}"
_ROWS = rows_of(FrontEnd.DEBIAN)
_KEY_OF_EARLIER_RELEASES = "selectors"  # files of 0.1 and 0.2 may have it; it has no effect


def expanded(settings: Settings, multiarch: str) -> Settings:
    """Expand ${DEB_HOST_MULTIARCH} in the paths, as debhelper does in its own files."""

    def expand(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(expand, value))
        return value and value.replace(_MULTIARCH, multiarch)

    paths = {name: expand(getattr(settings, name)) for name, row in _ROWS.items() if row.has_paths}
    settings = replace(settings, **paths)
    if re.search(r"[$*?]", settings.archive_dir or ""):
        raise KpackError(f"Archive-Dir must name one folder; only {_MULTIARCH} is expanded")
    return settings


def with_words(settings: Settings, words: Iterable[tuple[str, str]], spelling: str) -> Settings:
    """Do as `Settings.with_values` does, and also check that a relation is in Debian's syntax."""
    checked = ((n, _relation(text) if n == "runtime_depends" else text) for n, text in words)
    return settings.with_values(checked, spelling)


def _relation(text: str) -> str:
    relation = " ".join(text.split()).strip(", ")
    named = list(names_in(parse_relations(relation)))
    is_relation = named and all(is_valid(part) and part.name not in SWITCH_WORDS for part in named)
    if relation.lower() != "none" and not is_relation:
        raise UsageError(f"{text!r} is neither a relation such as 'libfoo1 (>= 7)' nor 'none'")
    return relation


def _key(name: str) -> str:
    return re.sub(r"[ _-]+", "_", name.lower())


def _unknown(name: str) -> FormatError:
    from difflib import get_close_matches

    (nearest,) = get_close_matches(_key(name), _ROWS, 1, 0)
    return FormatError(
        f"unknown key {name!r}; did you mean {option_name(nearest)!r}? "
        f"The keys are {', '.join(map(option_name, _ROWS))}"
    )


def _entries(text: str) -> list[tuple[int, str, list[str]]]:
    """List each key with the number of its line, and the lines of its value."""
    entries: list[tuple[int, str, list[str]]] = []
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = _COMMENT.sub(r"\1", raw.replace("\xa0", " ")).rstrip()
        if not line:
            continue
        match = _LINE.fullmatch(line)
        with blame(f"line {number}"):
            if match and _key(match[1]) in (*_ROWS, _KEY_OF_EARLIER_RELEASES):
                entries.append((number, _key(match[1]), [match[2]]))
            elif match and not (entries and _continues(line, match, entries[-1][1])):
                raise _unknown(match[1])
            elif entries and line[0].isspace():
                entries[-1][2].append(line)
            else:
                raise FormatError(f"expected 'Key: value', not {line!r}")
    return [(number, key, lines) for number, key, lines in entries if key in _ROWS]


def _continues(line: str, match: re.Match[str], key: str) -> bool:
    """Tell an indented `libfoo:any` or `rdna3 = gfx1100` from an indented, misspelt key."""
    is_list_of_names = key in _ROWS and is_list(key) and not _ROWS[key].has_paths
    is_pair = is_list_of_names and "=" in line[: match.start(2)]
    return line[0].isspace() and (is_pair or not line[match.start(2) - 1].isspace())


def _values(key: str, lines: list[str]) -> Iterator[str]:
    if not is_list(key):
        joined = " ".join(lines).strip().rstrip(",; ")
        if not (value := re.sub(r"""^(["'])(.*)\1$""", r"\2", joined)):
            raise FormatError(f"{option_name(key)} has no value")
        yield value
    elif _ROWS[key].has_paths:
        for word in split_list(" ".join(lines)):
            if word in ("-", "."):  # as in YAML or a description; either would match any path
                raise FormatError(f"'{word}' is not an item; write each on a line of its own, bare")
            yield word
    else:  # a list of names, whose own parser needs to see the separators
        yield "\n".join(lines).strip().rstrip(",; ")


def parse_settings(text: str) -> Settings:
    settings = Settings.of(FrontEnd.DEBIAN)
    seen = set()
    try:
        for number, key, lines in _entries(text):
            with blame(f"line {number}"):
                before, words = settings, [(key, value) for value in _values(key, lines)]
                settings = with_words(before, words, "{}")
                if key in seen and not is_list(key) and settings != before:
                    raise FormatError(f"{option_name(key)} was already given another value")
            seen.add(key)
    except UsageError as error:  # the file is at fault, and not the command line
        raise FormatError(str(error)) from None
    return settings


def read_settings(path: str | None) -> Settings:
    """Read a settings file. With no file, return the defaults."""
    if path is None:
        return Settings.of(FrontEnd.DEBIAN)
    with blame(path):
        try:
            text = open_region(path).read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise FormatError(f"line {line} is not UTF-8; save the file as UTF-8") from None
        return parse_settings(text)


def settings_of(control: Control, host: str) -> Settings:
    """Read a host's settings outside a build. debian/kpack serves the first package."""
    paths = [f"debian/{host}.kpack"]
    if host == next(iter(control.packages), None):
        paths.append("debian/kpack")
    return read_settings(next(filter(os.path.isfile, paths), None))
