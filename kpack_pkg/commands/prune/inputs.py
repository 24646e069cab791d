"""The files and trees that prune was pointed at."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple


class Input(NamedTuple):
    """A file or a tree to prune in place."""

    path: str  # with a root, the path within that root, such as "/" for all of it
    root: str | None = None  # the folder that stands for "/" when a link is resolved
    name: str | None = None  # of a private copy: what excludes and messages call it
    fixed: Collection[str] = ()  # files that must not change, relative to `path`
