"""Find a binary's archives, and look code up in them, as the loader would."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.formats.archive import Archive, Kernel
from kpack_pkg.formats.marker import PLACEHOLDER, Marker
from kpack_pkg.targets import Target, parse_target


class Location(NamedTuple):
    path: str
    name: Target | None  # what stood for the placeholder, if there was one


def locate(marker: Marker, binary: str, roots: Sequence[str]) -> list[Location]:
    """The archives that `binary`, a path within the first root, finds once all roots are merged."""
    found: dict[Location, None] = {}
    for search in marker.search_paths:
        if "\0" in search:
            continue
        path = os.path.normpath(os.path.join(os.path.dirname(binary), search)).lstrip("/")
        for root in roots:
            found.update(dict.fromkeys(_expand(os.path.abspath(os.path.join(root, path)), path)))
    return list(found)


def _expand(pattern: str, path: str) -> Iterator[Location]:
    if PLACEHOLDER not in path:
        if os.path.isfile(pattern):
            yield Location(pattern, None)
        return
    before, _, after = pattern.partition(PLACEHOLDER)
    for match in sorted(glob.glob(glob.escape(before) + "gfx*" + glob.escape(after))):
        name = re.sub(f"{re.escape(after)}$", "", match[len(before) :])
        if (target := parse_target(name)) and os.path.isfile(match):
            yield Location(match, target)


def candidates(
    gpu: Target, key: str, archives: dict[Location, Archive]
) -> Iterator[tuple[Location, Kernel | None]]:
    """Each listed name that `gpu` accepts, best first. The loader stops at the first."""
    accepted = gpu.accepted()
    for name in map(str, accepted):
        for location, archive in archives.items():
            if (location.name is None or location.name in accepted) and name in archive.targets:
                yield location, archive.kernels.get((key, name))
