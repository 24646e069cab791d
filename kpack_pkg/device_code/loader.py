"""Find a split binary's archives, and a GPU's code in them, as AMD's loader does.

The bridge does the same job in C, in bridge/search.c and bridge/choice.c.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, blame
from kpack_pkg.formats.archive import Archive, Row
from kpack_pkg.formats.marker import DEBUG_ENDING, PLACEHOLDER, Marker
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu.choice import NONE_GIVEN, Generics, accepted_targets
from kpack_pkg.gpu.targets import Target, parse_target


class Location(NamedTuple):
    path: str
    name: Target | None  # what stood for the placeholder, if there was one


class Reach(NamedTuple):
    """The archives that one binary's marker leads to."""

    archives: dict[Location, Archive]
    unreadable: dict[Location, str]  # with the error; the loader takes these for missing
    # The loader would take these first. Nothing may depend on them, so they are kept apart.
    debug_archives: dict[Location, Archive]
    unreadable_debug: dict[Location, str]

    @property
    def is_empty(self) -> bool:
        return not (self.archives or self.unreadable)

    @property
    def locations(self) -> list[Location]:
        """Every archive of any kind."""
        return [*self.archives, *self.unreadable, *self.debug_archives, *self.unreadable_debug]

    @property
    def processors(self) -> set[str]:
        """The processors that have an ordinary archive, whether or not it can be read."""
        locations = (*self.archives, *self.unreadable)
        return {location.name.processor for location in locations if location.name}

    @property
    def targets(self) -> set[Target]:
        """The targets that the ordinary archives answer for."""
        names = {name for archive in self.archives.values() for name in archive.targets}
        return set(filter(None, map(parse_target, names)))

    def listings(self, gpu: Target, generics: Generics = NONE_GIVEN) -> list[tuple[Location, str]]:
        """Return each name that an archive lists and the GPU accepts, best first."""
        accepted = accepted_targets(gpu, generics)
        opened = [location for location in self.archives if location.name in (None, *accepted)]
        return [
            (location, name)
            for name in map(str, accepted)
            for location in opened
            if name in self.archives[location].targets
        ]

    def code(
        self, gpu: Target, keys: Sequence[str], generics: Generics = NONE_GIVEN
    ) -> tuple[Location | None, list[Row]]:
        """Return the archive that the GPU uses, and its rows for those of `keys` that it has."""
        listings = self.listings(gpu, generics)
        if not listings:
            return None, []
        location, name = listings[0]  # the loader tries no other, even if this one lacks a key
        rows = (self.archives[location].get(key, name) for key in keys)
        return location, [row for row in rows if row]


def search_path(binary: str, search: str) -> str:
    """Return where `search` leads from `binary`. Both that and the result count from the root."""
    return os.path.normpath(os.path.join(os.path.dirname(binary), search)).lstrip("/")


def archives_at(root: str, path: str) -> Iterator[Location]:
    """Yield the files under `root` that `path` names for some GPU."""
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
    """Follows markers in `roots`, as if they were installed over each other.

    It reads each folder and each archive once.
    """

    def __init__(self, roots: Sequence[str]) -> None:
        self.roots = roots
        self.opened: dict[str, Archive | str] = {}  # path -> its table, or why there is none
        self._locations: dict[str, list[Location]] = {}  # by search path

    def reach(self, marker: Marker, binary: str) -> Reach:
        """Find and open the archives of the binary that has this path within the roots."""
        reach = Reach({}, {}, {}, {})
        for search in marker.search_paths:
            if "\0" in search:  # no file has such a name
                continue
            archives, unreadable = reach.archives, reach.unreadable
            if search.endswith(DEBUG_ENDING):
                archives, unreadable = reach.debug_archives, reach.unreadable_debug
            for location in self._locate(search_path(binary, search)):
                archive_or_error = self._open(location.path)
                if isinstance(archive_or_error, str):
                    unreadable[location] = archive_or_error
                else:
                    archives[location] = archive_or_error
        return reach

    def _locate(self, path: str) -> list[Location]:
        if path not in self._locations:
            self._locations[path] = [
                location for root in self.roots for location in archives_at(root, path)
            ]
        return self._locations[path]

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
