"""Which files of a tree a run may touch. Every command that excludes files does it through this."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fnmatch import translate
from typing import Callable, NamedTuple


class Pattern(NamedTuple):
    text: str  # as the user wrote it
    matches: Callable[[str], object]  # takes a path within the tree


class FileFilter(NamedTuple):
    excludes: Sequence[Pattern] = ()
    includes: Sequence[Pattern] = ()  # with none, every file
    decided: Mapping[str, bool] = {}  # paths for which the patterns do not count

    def selects(self, path: str) -> bool:
        """Return whether the run may touch this path."""
        if path in self.decided:
            return self.decided[path]
        if self.includes and not any(pattern.matches(path) for pattern in self.includes):
            return False
        return not (self.excludes and any(pattern.matches(path) for pattern in self.excludes))


def pieces(texts: Sequence[str], prefix: str) -> list[Pattern]:
    """Make patterns that match as debhelper's -X does: anywhere in `prefix` plus the path."""

    def pattern(text: str) -> Pattern:
        return Pattern(text, lambda path: text in prefix + path)

    return [pattern(text) for text in texts if text]


def globs(texts: Sequence[str], prefix: str) -> list[Pattern]:
    """Make patterns from shell patterns, which may start with `prefix`."""
    return [Pattern(text, glob_matcher([text.removeprefix(prefix)]).match) for text in texts]


def glob_matcher(texts: Sequence[str]) -> re.Pattern[str]:
    """Compile shell patterns that match a path in the tree, or a folder above it.

    `*` crosses slashes. A pattern with no slash matches a name in any folder.
    """
    choices = []
    for text in texts:
        stem = re.sub("/+", "/", text).removeprefix("./").strip("/")
        forms = [stem] if "/" in text.rstrip("/") else [stem, f"*/{stem}"]
        for form in forms:
            choices += [translate(form), translate(f"{form}/*")]
    return re.compile("|".join(choices) or "(?!)")
