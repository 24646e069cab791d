"""Inspect the HIP runtime that a binary loads: can it read archives, and which code does it run?"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.libraries import Finder, Library, Links
from kpack_pkg.fs.region import open_region
from kpack_pkg.hip.bridge import ENTRY, is_bridge_name
from kpack_pkg.hip.symbols import REGISTER, find_symbols

# A capable runtime links to the loader, opens it by name, or has it built in.
_SIGNS = (b"librocm_kpack", b"kpack_load_code_object", b"ROCM_KPACK_PATH")
_NAME = re.compile(r"libamdhip64[^/]*\.so[.0-9]*")  # auditwheel puts a hash in it
_SYMBOL_VERSION = re.compile(rb"(?<=\0)hip_([0-9]+)\.([0-9]+)(?=\0)")
# Debian's patch for siblings changes neither version nor symbols. But it lists the last digits of
# gfx900's siblings twice, and the compiler keeps those as constants or within instructions.
_SIBLING_SIGNS = (b"0269", b"029c")


class Verdict(NamedTuple):
    """The first two are messages about the first binary that they are true of."""

    incapable: str | None = None
    unknown: str | None = None
    sonames: frozenset[str] = frozenset()  # of the runtimes that are asked for


class Abilities(NamedTuple):
    """Whose code a runtime gives to a GPU that has none. The defaults are for an unknown one."""

    generics: bool = True
    spirv: bool = True
    siblings: bool | None = None
    major: int | None = None  # of its version


class Runtimes:
    """Looks in `roots`, of which the first holds the binaries."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._root, self.finder = roots[0], Finder(roots)
        self._found: dict[tuple[str, Links], Library] = {}
        self._defined: dict[tuple[str, str], bool] = {}
        self._capable: dict[str, bool] = {}
        self._abilities: dict[str, Abilities] = {}

    def judge(self, binaries: Iterable[tuple[str, Links]]) -> Verdict:
        incapable = unknown = None
        sonames = set()
        for path, links in binaries:
            name, found = self._runtime(os.path.join(self._root, path), links)
            sonames.add(name)
            if found is None:
                unknown = unknown or (
                    f"{shown(path)}: found no {shown(name or 'libamdhip64')} to inspect; "
                    "the binary will need a HIP runtime that can load kpack archives"
                )
            elif not self._can_load(found):
                incapable = incapable or (
                    f"{shown(path)} links to {shown(found)}, which cannot load kpack archives, "
                    "so with that runtime it would find no GPU code"
                )
        return Verdict(incapable, unknown, frozenset(sonames - {""}))

    def guess_incapable(self, installed: str) -> bool:
        """For when there is no binary yet: about the first runtime that one could link to.

        That is any in LD_LIBRARY_PATH, or else one of the system's that matches `installed`.
        """
        system = set(map(os.path.abspath, self.finder.system_folders))
        for folder in self.finder.folders():
            pattern = installed if folder in system else "libamdhip64.so*"
            for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}")):
                with suppress(OSError, KpackError):
                    return not self._can_load(path)
        return False

    def abilities(self, path: str, links: Links, is_split: bool) -> Abilities:
        found = self._runtime(os.path.join(self._root, path), links).path
        if found is None:
            return Abilities()
        if found not in self._abilities:
            self._abilities[found] = _abilities_of(Image.parse(open_region(found)))
        if is_split and self._can_load(found):  # AMD's loader looks for no sibling's archive
            return self._abilities[found]._replace(siblings=False)
        return self._abilities[found]

    def finds_bridge(self, path: str, links: Links) -> bool:
        """Whether the binary loads a bridge, under any name at all."""
        loaded = list(self.finder.closure(os.path.join(self._root, path), links))
        if named := [item for item in loaded if is_bridge_name(item.name)]:
            return all(item.path for item in named)
        return any(item.path and self._defines(item.path, ENTRY) for item in loaded)

    def _runtime(self, path: str, links: Links) -> Library:
        """The library with the runtime's name, or else a copy under any name at all."""
        place = os.path.dirname(path), links
        if place not in self._found:
            others = []
            for library in self.finder.closure(path, links):
                if _NAME.fullmatch(os.path.basename(library.name)):
                    break
                others.append(library)
            else:
                copies = (
                    item for item in others if item.path and self._defines(item.path, REGISTER)
                )
                library = next(copies, Library("", None))
            self._found[place] = library
        return self._found[place]

    def _defines(self, path: str, name: str) -> bool:
        if (path, name) not in self._defined:
            try:
                symbols = find_symbols(Image.parse(open_region(path)), name)
                self._defined[path, name] = any(s.name == name and s.section for s in symbols)
            except KpackError:
                self._defined[path, name] = False
        return self._defined[path, name]

    def _can_load(self, path: str) -> bool:
        if path not in self._capable:
            image = Image.parse(open_region(path))
            strings = [image.content(s) for s in image.sections if s.name in (".dynstr", ".rodata")]
            regions = strings or [image.region]
            self._capable[path] = any(r.contains(sign) for r in regions for sign in _SIGNS)
        return self._capable[path]


def _abilities_of(image: Image) -> Abilities:
    """HIP's version is the newest among the versions of its symbols."""
    names = b"".join(image.table(s) for s in image.sections if s.name == ".dynstr")
    versions = [(int(major), int(minor)) for major, minor in _SYMBOL_VERSION.findall(names)]
    if not versions:
        return Abilities()
    is_recent = max(versions) >= (6, 4)
    places = [image.content(s) for s in image.sections if s.name in (".rodata", ".text")]
    is_patched = all(any(place.contains(sign) for place in places) for sign in _SIBLING_SIGNS)
    return Abilities(
        generics=is_recent, spirv=is_recent, siblings=is_patched, major=max(versions)[0]
    )
