"""Which files of a tree a run may touch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable, NamedTuple

from kpack_pkg.device_code.loose_files import glob_matcher


class Pattern(NamedTuple):
    text: str  # as the user wrote it
    matches: Callable[[str], object]


class FileFilter(NamedTuple):
    excludes: Sequence[Pattern] = ()
    includes: Sequence[Pattern] = ()  # with none, every file
    decided: Mapping[str, bool] = {}  # paths for which the patterns do not count

    def selects(self, path: str) -> bool:
        if path in self.decided:
            return self.decided[path]
        if self.includes and not any(pattern.matches(path) for pattern in self.includes):
            return False
        return not (self.excludes and any(pattern.matches(path) for pattern in self.excludes))


def pieces(items: Sequence[str], prefix: str) -> list[Pattern]:
    """Match as debhelper's -X does: by a piece of the path, which starts with `prefix`."""

    def pattern(item: str) -> Pattern:
        return Pattern(item, lambda path: item in prefix + path)

    return [pattern(item) for item in items if item]


def globs(items: Sequence[str], prefix: str) -> list[Pattern]:
    """Match by shell patterns, which may start with `prefix`."""
    return [Pattern(item, glob_matcher([item.removeprefix(prefix)]).match) for item in items]
