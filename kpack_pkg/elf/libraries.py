"""Find shared libraries as the dynamic loader would, in staged trees and on this machine."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image
from kpack_pkg.fs.region import open_region

LOADER_CONFIG = "/etc/ld.so.conf"
DEFAULT_FOLDERS = ("/usr/lib64", "/lib64", "/usr/lib", "/lib", "/opt/rocm/lib")


class Links(NamedTuple):
    needed: tuple[str, ...]
    rpath: tuple[str, ...]  # searched before LD_LIBRARY_PATH, also for indirect needs
    runpath: tuple[str, ...]  # and after it, for direct needs only
    machine: int


def links_of(image: Image) -> Links:
    rpath, runpath = (
        tuple(filter(None, ":".join(image.dynamic_strings(tag)).split(":")))
        for tag in (c.DT_RPATH, c.DT_RUNPATH)
    )
    needed = tuple(image.dynamic_strings(c.DT_NEEDED))
    return Links(needed, () if runpath else rpath, runpath, image.header.e_machine)


class Library(NamedTuple):
    name: str  # as it was asked for
    path: str | None  # None if it was not found


class Finder:
    """Each folder is tried within each of `roots`, in order. "/" stands for this machine."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = roots
        self._links: dict[str, Links | None] = {}

    @cached_property
    def system_folders(self) -> list[str]:
        return [*_configured(LOADER_CONFIG), *DEFAULT_FOLDERS]

    def folders(self, before: Sequence[str] = (), after: Sequence[str] = ()) -> Iterator[str]:
        variable = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        for folder in (*before, *variable, *after, *self.system_folders):
            for root in self._roots:
                yield os.path.join(root, os.path.abspath(folder).lstrip("/"))

    def find(
        self, name: str, machine: int, before: Sequence[str] = (), after: Sequence[str] = ()
    ) -> str | None:
        for folder in self.folders(before, after):
            path = os.path.join(folder, name)
            if (links := self._read(path)) and links.machine == machine:
                return path
        return None

    def closure(self, path: str, links: Links) -> Iterator[Library]:
        """Every library that loading `path` brings, nearest first."""
        seen: set[str] = set()
        queue: deque[tuple[str, Links, list[str]]] = deque([(path, links, [])])
        while queue:
            path, links, inherited = queue.popleft()
            rpath = self._expanded(links.rpath, path) + inherited
            runpath = self._expanded(links.runpath, path)
            for name in links.needed:
                if name in seen:
                    continue
                seen.add(name)
                found = self.find(name, links.machine, [] if runpath else rpath, runpath)
                yield Library(name, found)
                if found and (further := self._read(found)):
                    queue.append((found, further, rpath))

    def _expanded(self, folders: Sequence[str], path: str) -> list[str]:
        """$ORIGIN is where the file will be installed, which any of the roots may fill."""
        inside = (root for root in self._roots if path.startswith(os.path.join(root, "")))
        origin = "/" + os.path.relpath(os.path.dirname(path), next(inside, "/"))
        return [re.sub(r"\$ORIGIN\b|\$\{ORIGIN\}", lambda _: origin, item) for item in folders]

    def _read(self, path: str) -> Links | None:
        if path not in self._links:
            try:
                self._links[path] = links_of(Image.parse(open_region(path)))
            except (OSError, KpackError):
                self._links[path] = None
        return self._links[path]


def _configured(conf: str, above: Sequence[str] = ()) -> Iterator[str]:
    from glob import glob

    try:
        with open(conf, errors="surrogateescape") as file:
            lines = [line.partition("#")[0].split() for line in file]
    except OSError:
        return
    for words in lines:
        if words[:1] != ["include"]:
            yield from words
        elif conf not in above:
            for pattern in words[1:]:
                for included in sorted(glob(os.path.join(os.path.dirname(conf), pattern))):
                    yield from _configured(included, (*above, conf))
