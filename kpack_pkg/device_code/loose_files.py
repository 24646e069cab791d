"""Kernel files that lie loose beside a library, and the processor that each belongs to.

A file's path alone names its owner. A rule says that the path is one of a known library's, or a
packager's pattern does, and `named_in` then reads the processor or the family from it.

A symlink's name cannot be trusted in that way, since it must end up in the same package as
what it leads to. So `find_loose` resolves each link within the tree, and collects the owners of
the files at or below its end. A link follows them if they have one owner, and if its end is
that owner's own file or folder. A link that is named for one GPU and leads to another's files
is also recorded as a cross link, which devices.py turns into a relation between packages.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Callable, NamedTuple

from kpack_pkg.fs.file_filter import glob_matcher
from kpack_pkg.gpu.groups import FAMILY, is_family
from kpack_pkg.gpu.table import chip_of
from kpack_pkg.gpu.targets import NUMBER, REAL_PROCESSOR

# Early silicon has names such as gfx1250v0 and gfx1250-b0, and reports the plain one.
_IN_NAME = re.compile(rf"(?<![0-9A-Za-z])({REAL_PROCESSOR})(?:v[0-9]+)?(?![0-9A-Za-z])")
_AS_FOLDER = re.compile(
    rf"(?:amd-)?({REAL_PROCESSOR}|{FAMILY})(?:v[0-9]+|-[a-z][0-9]+|[-:](?:xnack|sramecc)[+-])*"
)
# MIOpen glues the number of compute units on: gfx90878, gfx942130.
_MIOPEN_NAME = re.compile(rf"(gfx{NUMBER}(?:-strict)?)[0-9a-f]{{0,3}}[._]")

_TENSILE = re.compile(r"(?:^|/)(?:rocblas|hipblaslt|hipsparselt)/(?:[^/]+/)?library/(.+)", re.S)
_MIOPEN = re.compile(r"(?:^|/)miopen/db/(?:.+/)?([^/]+)$", re.S)
_AOTRITON = re.compile(r"(?:^|/)aotriton\.images/([^/]+)/")
_MIOPEN_LIBRARY = re.compile(r"(?:^|/)(libMIOpenCK[^/]*\.so[.0-9]*)$")
_ENGINES = re.compile(r"(?:^|/)engines/arch_content/(.+/)[^/]+$", re.S)
_LINK_HOPS = 40


def _folder_owner(name: str) -> str | None:
    match = _AS_FOLDER.fullmatch(name)
    return match[1] if match else None


def named_in(path: str) -> str | None:
    """A processor's folder decides, or else the one in the name, or else a family's folder."""
    *folders, name = path.split("/")
    owners = list(filter(None, map(_folder_owner, folders)))
    processors = [owner for owner in owners if not is_family(owner)]
    named = set(_IN_NAME.findall(name))
    return next(iter([*processors, *(named if len(named) == 1 else ()), *owners]), None)


class LooseRules:
    def __init__(
        self, patterns: Sequence[str] = (), defaults: bool = True, above: str = ""
    ) -> None:
        """`above` is the tree's own path, where that may be part of a known library's folder."""
        self._above = above
        self.patterns = patterns
        self._extra = glob_matcher(patterns)
        self._defaults = defaults

    def owner(self, path: str) -> str | None:
        """The processor, or the family such as gfx11xx, that alone opens this file."""
        full = f"{self._above}/{path}" if self._above else path
        if "gfx" not in full:
            return None
        if self._defaults:
            for rule in (_TENSILE, _MIOPEN_LIBRARY, _ENGINES):
                if (match := rule.search(full)) and (rule is _TENSILE or named_in(match[1])):
                    return named_in(match[1])
            if (match := _MIOPEN.search(full)) and (named := _MIOPEN_NAME.match(match[1])):
                return named[1]
            if match := _AOTRITON.search(full):
                return _folder_owner(match[1])
        return named_in(path) if self._extra.match(path) else None

    def processor(self, path: str) -> str | None:
        owner = self.owner(path)
        return None if owner is None or is_family(owner) else owner


def library_folder(path: str) -> str | None:
    """The folder of a known library's kernel files that `path` is in, shared files included."""
    for rule in (_TENSILE, _MIOPEN, _AOTRITON, _ENGINES):
        if match := rule.search(path):
            return path[: match.start(1) - 1]
    return None


def library_of(text: str) -> str | None:
    """The known library that a folder of kernel files, or a shared library, is named after."""
    match = re.search(r"(?:^lib|/|^)(rocblas|hipblaslt|hipsparselt|aotriton)(?:[./]|_v[0-9])", text)
    return match[1] if match else None


def is_optional(folder: str) -> bool:
    """Whether the library works without files for its GPU here. MIOpen's only tune it."""
    return folder.endswith("miopen/db") or "miopen/db/" in folder


class Loose(NamedTuple):
    owners: Mapping[str, str] = {}  # path -> processor or family
    # A symlink that is named for one processor, that processor, and another's file behind it.
    cross_links: frozenset[tuple[str, str, str]] = frozenset()

    def joined(self, other: Loose) -> Loose:
        return Loose({**self.owners, **other.owners}, self.cross_links | other.cross_links)


def find_loose(
    rules: LooseRules,
    files: Sequence[str],
    symlinks: Sequence[str],
    read_link: Callable[[str], str],
    selects: Callable[[str], bool],
) -> Loose:
    """A symlink gets the owner of the file, or of the whole folder, that it leads to."""
    named = ((path, rules.owner(path)) for path in files)
    owners = {path: owner for path, owner in named if owner and selects(path)}
    if not owners:
        return Loose()
    links = {path: read_link(path) for path in symlinks}
    leads_to = {path: end for path in links if (end := _resolve(path, links))}
    below: dict[str, dict[str | None, str]] = {end: {} for end in leads_to.values()}
    for path in files:
        for place in (path, *folders_above(path)):
            if place in below:  # remember one file of each owner
                below[place].setdefault(owners.get(path), path)
    followers, cross_links = {}, set()
    for path, end in leads_to.items():
        # A link to a shared folder stays, even if today only one processor fills that.
        is_own = end in owners or any(map(_folder_owner, end.split("/")))
        for owner, file in below[end].items():
            if owner and len(below[end]) == 1 and is_own and selects(path):
                followers[path] = owner
            name = rules.processor(path) or rules.processor(f"{path}/file")
            if owner and name and chip_of(name) != chip_of(owner):
                cross_links.add((path, name, file))
    return Loose({**owners, **followers}, frozenset(cross_links))


def folders_above(path: str) -> Iterator[str]:
    while path := os.path.dirname(path):
        yield path


def gpu_folders(path: str) -> list[str]:
    """The folders above `path` that are named for a GPU or lie in one that is, innermost first."""
    return [folder for folder in folders_above(path) if any(map(_folder_owner, folder.split("/")))]


def _resolve(path: str, links: Mapping[str, str]) -> str | None:
    """Where `path` would lead once the tree is installed, worked out from the names alone."""
    done: list[str] = []
    todo = path.split("/")[::-1]
    hops = 0
    while todo:
        name = todo.pop()
        if name == "..":
            done = done[:-1]
        elif name not in ("", "."):
            target = links.get("/".join((*done, name)))
            if target is None:
                done.append(name)
                continue
            hops += 1
            if hops > _LINK_HOPS:
                return None
            done = [] if target.startswith("/") else done
            todo += target.split("/")[::-1]
    return "/".join(done)
