"""The one reader of lists as people type them: in options, settings files and RPM macros."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from kpack_pkg.base.errors import UsageError

_ITEM = re.compile(r"""([\s,;]*)(?:"([^"]*)"|'([^']*)'|([^\s,;"'][^\s,;]*)|\Z)""")


class ListItem(NamedTuple):
    gap: str  # the separators before it
    text: str


def scan_list(text: str) -> Iterator[ListItem]:
    """Split a list at commas, semicolons and white space, except within quotes."""
    at = 0
    while at < len(text):
        match = _ITEM.match(text, at)
        if match is None:
            raise UsageError("a quotation mark is not closed")
        if word := match[2] or match[3] or match[4]:
            yield ListItem(match[1], word)
        at = match.end()


def scan_names(text: str) -> Iterator[ListItem]:
    """Split a list of processors or groups, in lower case. `NAME =` gives the one item `name=`.

    No such name has a space, so quotes can only be around a list, as in Fedora's macros.
    A backslash is what continued a macro's line.
    """
    plain = re.sub(r"""["'\\]""", " ", text.lower())
    return scan_list(re.sub(r"(?<!\s)\s*=", "= ", plain))


def split_list(text: str) -> list[str]:
    return [item.text for item in scan_list(text)]


def split_names(text: str) -> list[str]:
    return [item.text for item in scan_names(text)]
