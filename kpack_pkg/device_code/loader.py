"""The one model of the loader: which archives a binary finds, and which code a GPU gets."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, blame
from kpack_pkg.formats.archive import Archive, Row
from kpack_pkg.formats.marker import DEBUG_ENDING, PLACEHOLDER, Marker
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu.choice import accepted_targets
from kpack_pkg.gpu.targets import Target, parse_target


class Location(NamedTuple):
    path: str
    name: Target | None  # what stood for the placeholder, if there was one


class Reach(NamedTuple):
    """What one binary finds."""

    archives: dict[Location, Archive]
    unreadable: dict[Location, str]  # with the error; the loader takes these for missing
    # The loader would take these first. Nothing may depend on them, so they are kept apart.
    debug_archives: dict[Location, Archive]
    unreadable_debug: dict[Location, str]

    @property
    def is_empty(self) -> bool:
        return not (self.archives or self.unreadable)

    @property
    def processors(self) -> set[str]:
        """Those that have an archive here, whether or not it can be read."""
        return {at.name.processor for at in (*self.archives, *self.unreadable) if at.name}

    def listings(self, gpu: Target) -> list[tuple[Location, str]]:
        """Each listed name that `gpu` accepts, best first. The loader stops at the first."""
        accepted = accepted_targets(gpu)
        opened = [item for item in self.archives.items() if item[0].name in (None, *accepted)]
        return [
            (location, name)
            for name in map(str, accepted)
            for location, archive in opened
            if name in archive.targets
        ]

    def code(self, gpu: Target, keys: Sequence[str]) -> tuple[Location | None, list[Row]]:
        """The archive that `gpu` uses, and its rows for those of `keys` that it has."""
        for location, name in self.listings(gpu)[:1]:
            return location, list(
                filter(None, (self.archives[location].get(k, name) for k in keys))
            )
        return None, []


def search_path(binary: str, search: str) -> str:
    """Where `search` leads from `binary`. Both that and the result count from the root."""
    return os.path.normpath(os.path.join(os.path.dirname(binary), search)).lstrip("/")


def archives_at(root: str, path: str) -> Iterator[Location]:
    """The files under `root` that `path` names for some GPU."""
    before, placeholder, after = path.partition(PLACEHOLDER)
    before = os.path.join(os.path.abspath(root), before)
    if not placeholder:
        if os.path.isfile(before):
            yield Location(os.path.normpath(before), None)
        return
    for match in sorted(glob.glob(glob.escape(before) + "gfx*" + glob.escape(after))):
        target = parse_target(match.removeprefix(before).removesuffix(after))
        if target and os.path.isfile(match):
            yield Location(os.path.normpath(match), target)


class Loader:
    """For `roots` installed over each other. It reads each folder and each archive once."""

    def __init__(self, roots: Sequence[str]) -> None:
        self.roots = roots
        self.opened: dict[str, Archive | str] = {}  # path -> its table, or why there is none
        self._found: dict[str, list[Location]] = {}

    def reach(self, marker: Marker, binary: str) -> Reach:
        """`binary` is a path within the roots."""
        reach = Reach({}, {}, {}, {})
        for search in marker.search_paths:
            if "\0" in search:  # no file has such a name
                continue
            archives, unreadable = reach.archives, reach.unreadable
            if search.endswith(DEBUG_ENDING):
                archives, unreadable = reach.debug_archives, reach.unreadable_debug
            for location in self._locate(search_path(binary, search)):
                found = self._open(location.path)
                if isinstance(found, str):
                    unreadable[location] = found
                else:
                    archives[location] = found
        return reach

    def _locate(self, path: str) -> list[Location]:
        if path not in self._found:
            self._found[path] = [place for root in self.roots for place in archives_at(root, path)]
        return self._found[path]

    def _open(self, path: str) -> Archive | str:
        if path not in self.opened:
            try:
                with blame(path):
                    region = open_region(path)
                    archive = Archive(region)
                    archive.blobs(region)
                self.opened[path] = archive
            except KpackError as error:
                self.opened[path] = str(error)
        return self.opened[path]
