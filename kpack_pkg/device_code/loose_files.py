"""Kernel files that lie loose beside a library, and the processor that each belongs to.

A file has an owner if it lies where a known library looks, is of a kind that this library loads,
and is named for one processor or family. A packager's pattern can stand for the first two.

    rocblas/library/TensileLibrary_lazy_gfx90a.dat    gfx90a
    rocblas/library/gfx90a/Mapping.dat                gfx90a
    rocblas/library/TensileLibrary_fallback.dat       none: it names no processor
    rocblas/library/src/gemv_gfx90a.cpp               none: rocBLAS does not load it
    miopen/db/gfx908.tn.model                         none: every GPU may open it

One owner's files in one folder form a set. They only work together, since one file is the index
of the others.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Callable, NamedTuple

from kpack_pkg.base.errors import KpackError
from kpack_pkg.formats import bundle
from kpack_pkg.fs.file_filter import glob_matcher
from kpack_pkg.fs.links import folders_above, follow
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu.groups import FAMILY, is_family
from kpack_pkg.gpu.table import chip_of
from kpack_pkg.gpu.targets import NUMBER, REAL_PROCESSOR

# Early silicon has names such as gfx1250v0 and gfx1250-b0, and reports the plain one.
_GPU_IN_NAME = re.compile(rf"(?<![0-9A-Za-z])({REAL_PROCESSOR})(?:v[0-9]+)?(?![0-9A-Za-z])")
_GPU_FOLDER = re.compile(
    rf"(?:amd-)?({REAL_PROCESSOR}|{FAMILY})(?:v[0-9]+|-[a-z][0-9]+|[-:](?:xnack|sramecc)[+-])*"
)

# In each pattern of a place, the group is the path below the library's folder.
_TENSILE_PLACE = re.compile(
    r"(?:^|/)(?:rocblas|hipblaslt|hipsparselt)/(?:[^/]+/)?library/(?!src/|include/)(.+)", re.S
)
_MIOPEN_PLACE = re.compile(r"(?:^|/)miopen/db/(?:.+/)?([^/]+)$", re.S)
_AOTRITON_PLACE = re.compile(r"(?:^|/)aotriton\.images/([^/]+/.+)", re.S)
_ENGINES_PLACE = re.compile(r"(?:^|/)engines/arch_content/(.+/[^/]+)$", re.S)

# The kinds of file that each library loads. Tensile's own sources are YAML files too.
_TENSILE_KIND = re.compile(
    r"(?:.*\.(?:co|hsaco|dat)|(?:Tensile|hipblaslt).*\.(?:yaml|json|txt))(?:\.(?:zlib|gz|zst))?",
    re.S,
)
_AOTRITON_KIND = re.compile(r".*\.(?:aks2|hsaco|zip)|__signature__", re.S)
_MIOPEN_LIBRARY = re.compile(r"libMIOpenCK.*\.so[.0-9]*", re.S)
# MIOpen glues the number of compute units on: gfx90878, gfx942130.
_MIOPEN_KIND = re.compile(
    rf"(gfx{NUMBER}(?:-strict)?)[0-9a-f]{{0,3}}(?:[._].*)?\.(?:f?db(?:\.txt)?|kdb|model|bin)", re.S
)
# MIOpen opens these on any GPU that has no model of its own.
_MIOPEN_DEFAULTS = ("gfx908.tn.model", "gfx908_metadata.tn.model")

# Where a folder may hold files of any kind, these are still nobody's own.
_SOURCE_OR_PORTABLE = re.compile(
    r".*\.(?:[ch](?:c|h|pp|xx)?|cuh?|hip|cl|s|asm|in[cl]?|ll|mlir|py[ci]?|sh|cmake|patch|md|rst|spv)"
    r"|.*spirv.*|CMakeLists\.txt|Makefile|(?:README|LICENSE|COPYING|NOTICE).*",
    re.S | re.I,
)
_SPIRV_MAGICS = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")


class KernelSet(NamedTuple):
    folder: str  # in which the library chooses among the owners
    owner: str  # a processor, or a family such as gfx11xx


class LooseRules:
    """The rules that go by a file's path."""

    def __init__(
        self, patterns: Sequence[str] = (), defaults: bool = True, above: str = ""
    ) -> None:
        """`above` is the tree's own path, which may be part of a known library's folder."""
        self.patterns = patterns
        self._defaults = defaults
        self._above = above
        self._any_pattern = glob_matcher(patterns)

    def set_of(self, path: str) -> KernelSet | None:
        """Return the set that a file belongs to, if only some GPUs open it."""
        full_path = os.path.join(self._above, path)
        if "gfx" not in full_path:
            return None
        if self._defaults and (known := _set_in_known_library(full_path)):
            return known
        if self._any_pattern.match(path) and self._patterns_may_take(full_path):
            return named_set(self._above, path)
        return None

    def _patterns_may_take(self, path: str) -> bool:
        """Say whether a pattern may take it. It must spell out the ending of a source or SPIR-V."""
        name = os.path.basename(path)
        if name in _MIOPEN_DEFAULTS:
            return False
        if _SOURCE_OR_PORTABLE.fullmatch(name):
            ending = os.path.splitext(name)[1] or name
            return any(pattern.endswith(ending) for pattern in self.patterns)
        return True

    def set_of_link(self, path: str) -> KernelSet | None:
        """Return the set that a symlink is named for. It may stand for a GPU's whole folder."""
        return self.set_of(path) or self.set_of(f"{path}/code.hsaco")

    def owner(self, path: str) -> str | None:
        """Return the processor or the family that alone opens this file."""
        kernel_set = self.set_of(path)
        return kernel_set.owner if kernel_set else None

    def link_owner(self, path: str) -> str | None:
        kernel_set = self.set_of_link(path)
        return kernel_set.owner if kernel_set else None

    def processor(self, path: str) -> str | None:
        """Return the file's owner, unless that is a family."""
        owner = self.owner(path)
        return None if owner is None or is_family(owner) else owner


def _set_in_known_library(path: str) -> KernelSet | None:
    folder, name = os.path.split(path)
    if _SOURCE_OR_PORTABLE.fullmatch(name) or name in _MIOPEN_DEFAULTS:
        return None
    if _MIOPEN_LIBRARY.fullmatch(name):
        return named_set(folder, name)
    if _MIOPEN_PLACE.search(path):
        database = _MIOPEN_KIND.fullmatch(name)
        return KernelSet(folder, database[1]) if database else None
    if place := _TENSILE_PLACE.search(path):
        is_loaded = bool(_TENSILE_KIND.fullmatch(name)) and (
            place[1] == name or _is_gpu_folder(place[1].split("/")[0])
        )
        return named_set(_folder_of(place), place[1]) if is_loaded else None
    if place := _AOTRITON_PLACE.search(path):
        owner = _folder_owner(place[1].split("/")[0])
        return (
            KernelSet(_folder_of(place), owner)
            if owner and _AOTRITON_KIND.fullmatch(name)
            else None
        )
    if place := _ENGINES_PLACE.search(path):  # each plug-in has kinds of its own
        return named_set(_folder_of(place), f"{os.path.dirname(place[1])}/")
    return None


def _folder_of(place: re.Match[str]) -> str:
    return place.string[: place.start(1) - 1]


def _folder_owner(name: str) -> str | None:
    match = _GPU_FOLDER.fullmatch(name)
    return match[1] if match else None


def _is_gpu_folder(name: str) -> bool:
    return _folder_owner(name) is not None


def named_in(path: str) -> str | None:
    """Return the processor or family that a path names.

    A processor's folder decides, or else the one processor in the file's name, or else a family's
    folder.
    """
    *folders, name = path.split("/")
    folder_owners = [owner for owner in map(_folder_owner, folders) if owner]
    for owner in folder_owners:
        if not is_family(owner):
            return owner
    in_name = set(_GPU_IN_NAME.findall(name))
    if len(in_name) == 1:
        return str(in_name.pop())
    return folder_owners[0] if folder_owners else None


def named_set(top: str, path: str) -> KernelSet | None:
    """Return the set that `path`, which is relative to `top`, is named for."""
    owner = named_in(path)
    if owner is None:
        return None
    folder = top
    for name in path.split("/")[:-1]:
        if _is_gpu_folder(name):
            break
        folder = os.path.join(folder, name)
    return KernelSet(folder, owner)


def holds_spirv(location: str) -> bool:
    """Return whether a file is SPIR-V, or a bundle with some. Any GPU can use that code."""
    try:
        region = open_region(location)
        if region.peek(4) in _SPIRV_MAGICS:
            return True
        entries = bundle.read_table(region, 0, bundle.envelope_of(region)).entries
    except (KpackError, OSError):  # it is no bundle
        return False
    return any(entry.is_spirv for entry in entries)


def library_folder(path: str) -> str | None:
    """Return the folder of a known library's kernel files that holds `path`, shared or not."""
    for pattern in (_TENSILE_PLACE, _MIOPEN_PLACE, _AOTRITON_PLACE, _ENGINES_PLACE):
        if place := pattern.search(path):
            return _folder_of(place)
    return None


def library_of(text: str) -> str | None:
    """Return the known library that a folder of kernel files, or a binary, is named after."""
    match = re.search(r"(?:^lib|/|^)(rocblas|hipblaslt|hipsparselt|aotriton)(?:[./]|_v[0-9])", text)
    return match[1] if match else None


def is_optional(folder: str) -> bool:
    """Return whether the library works without files for its GPU here. MIOpen's only tune it."""
    return folder.endswith("miopen/db") or "miopen/db/" in folder


def is_build_id_link(path: str) -> bool:
    """Return whether this is a link by which debuggers find a file. No library opens those."""
    return ".build-id" in path.split("/")


def gpu_folders(path: str) -> list[str]:
    """List the folders above `path` that are a GPU's or lie in one, innermost first."""
    return [folder for folder in folders_above(path) if any(map(_is_gpu_folder, folder.split("/")))]


class Loose(NamedTuple):
    """The files and symlinks of a tree that belong in device packages."""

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
    """Give each file and symlink of a tree the owner in whose package it belongs.

    A symlink must be installed with what it leads to, whatever its own name says:

        lazy_gfx1031.dat -> lazy_gfx1030.dat   It goes to gfx1030, and is a cross link, from which
                                               per_processor.py makes a relation between packages.
        default.dat -> lazy_gfx1030.dat        Any GPU may open it, so it has no owner, and nor has
                                               any file of gfx1030's set.
        library -> 4.4/library                 It leads to a shared folder, and has no owner.
    """
    sets = {path: named for path in files if (named := rules.set_of(path)) and selects(path)}
    if not sets:
        return Loose()
    targets = {path: read_link(path) for path in symlinks}
    ends = {path: end for path in symlinks if (end := follow(path, targets.get).end)}
    examples = _one_file_of_each_set(files, sets, set(ends.values()))

    def leads_to_gpu_files(link: str) -> bool:
        return ends[link] in sets or bool(gpu_folders(f"{ends[link]}/"))

    names = {
        link: rules.link_owner(link) or named_in(link) or named_in(f"{link}/") for link in ends
    }
    shared_sets = {
        kernel_set
        for link in ends
        if not names[link] and leads_to_gpu_files(link) and not is_build_id_link(link)
        for kernel_set in examples[ends[link]]
    }
    owners = {path: named.owner for path, named in sets.items() if named not in shared_sets}

    cross_links = set()
    for link, name in names.items():
        files_behind = list(examples[ends[link]].values())
        owners_behind = {owners.get(file) for file in files_behind}
        owner = owners_behind.pop() if len(owners_behind) == 1 else None
        if owner and leads_to_gpu_files(link) and selects(link):
            owners[link] = owner
        for file in files_behind:
            if name and not is_family(name) and chip_of(owners.get(file, name)) != chip_of(name):
                cross_links.add((link, name, file))
    return Loose(owners, frozenset(cross_links))


def _one_file_of_each_set(
    files: Sequence[str], sets: Mapping[str, KernelSet], places: set[str]
) -> dict[str, dict[KernelSet | None, str]]:
    """Find the sets at or below each of `places`. None stands for all other files."""
    examples: dict[str, dict[KernelSet | None, str]] = {place: {} for place in places}
    for path in files:
        for place in (path, *folders_above(path)):
            if place in examples:
                examples[place].setdefault(sets.get(path), path)
    return examples
