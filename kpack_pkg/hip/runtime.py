"""Inspect the HIP runtime that a binary loads: can it read archives, and which code does it run?

bridge/traits.c reads the same signs from the runtime in memory.
"""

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

# A runtime that can load archives links to AMD's loader, opens it by name, or has it built in.
_LOADER_SIGNS = (b"librocm_kpack", b"kpack_load_code_object", b"ROCM_KPACK_PATH")
_RUNTIME_NAME = re.compile(r"libamdhip64[^/]*\.so[.0-9]*")  # auditwheel puts a hash in it
# Every HIP runtime has this function. A file that only takes the registration hands it on to a
# runtime that we cannot see.
_RUNTIME_FUNCTION = "hipGetDeviceCount"
# A binary with one of these names is a whole runtime, or can look one up while it runs.
_WAYS_TO_A_RUNTIME = (_RUNTIME_FUNCTION.encode(), b"dlsym", b"dlvsym")
_SYMBOL_VERSION = re.compile(rb"(?<=\0)hip_([0-9]+)\.([0-9]+)(?=\0)")
# Debian's patch for siblings changes neither version nor symbols. But it lists the last digits of
# gfx900's siblings twice, and the compiler keeps those as constants or within instructions.
_SIBLING_SIGNS = (b"0269", b"029c")


class RuntimeCheck(NamedTuple):
    """Whether some binaries will find their code once they are split.

    Each message is about the first binary that it is true of.
    """

    incapable: str | None = None  # its runtime cannot load archives
    unknown: str | None = None  # its runtime is not on this machine
    built_in: str | None = None  # its runtime cannot, and the bridge cannot be attached either
    is_built_in_real: bool = False  # that is a whole runtime or a shim for one, and not a stub
    sonames: frozenset[str] = frozenset()  # of the runtimes that the binaries ask for

    def with_bridge(self) -> RuntimeCheck:
        """Return what still matters once the bridge is attached wherever it can be."""
        return RuntimeCheck(built_in=self.built_in, is_built_in_real=self.is_built_in_real)


class Abilities(NamedTuple):
    """Whose code a runtime gives to a GPU that has none. The defaults are for an unknown one."""

    generics: bool = True
    spirv: bool = True
    siblings: bool | None = None
    # That of its newest symbols, so HIP 5.7 counts as (5, 6) and HIP 6.3 as (6, 2).
    version: tuple[int, int] | None = None


class Runtimes:
    """Finds and inspects runtimes in `roots`, of which the first holds the binaries."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._root, self.finder = roots[0], Finder(roots)
        self._runtimes: dict[tuple[str, Links], Library] = {}
        self._defined: dict[tuple[str, str], bool] = {}
        self._loaders: dict[str, bool] = {}
        self._abilities: dict[str, Abilities] = {}

    def judge(
        self,
        binaries: Iterable[tuple[str, Links]],
        with_own_runtime: Iterable[tuple[str, Links]] = (),
    ) -> RuntimeCheck:
        """Say which binaries could not load archives without the bridge.

        `with_own_runtime` lists further binaries, which do not import the runtime's function.
        """
        incapable = unknown = built_in = None
        sonames = set()
        for path, links in binaries:
            soname, runtime = self._find_runtime(path, links)
            sonames.add(soname)
            if runtime is None:
                unknown = unknown or (
                    f"{shown(path)}: found no {shown(soname or 'libamdhip64')} to inspect, "
                    "so its HIP runtime may be unable to load kpack archives"
                )
            elif not self._has_loader(runtime):
                incapable = incapable or (
                    f"{shown(path)} links to {shown(runtime)}, which cannot load kpack archives"
                )
        without_loader, real = [], []
        for path, links in with_own_runtime:
            file = os.path.join(self._root, path)
            if not self._has_loader(file):
                without_loader.append(path)
                if _has_text(file, _WAYS_TO_A_RUNTIME) or self._find_runtime(path, links).name:
                    real.append(path)
        if without_loader:
            built_in = (
                f"{shown((real or without_loader)[0])} has its HIP runtime built in, which cannot "
                "load kpack archives and leaves no place for the bridge"
            )
        return RuntimeCheck(incapable, unknown, built_in, bool(real), frozenset(sonames - {""}))

    def guess_needs_bridge(self, installed: str) -> bool:
        """Guess whether a build will attach the bridge, before it has made any binary.

        This goes by the first runtime that a binary could link to: any in LD_LIBRARY_PATH, or
        else one of the system's whose name matches `installed`. With none, it will attach.
        """
        system = set(map(os.path.abspath, self.finder.system_folders))
        for folder in self.finder.folders():
            pattern = installed if folder in system else "libamdhip64.so*"
            for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}")):
                with suppress(OSError, KpackError):
                    return not self._has_loader(path)
        return True

    def abilities(self, path: str, links: Links, is_split: bool) -> Abilities:
        """Return what the runtime of the binary at `path` can do for it."""
        runtime = self._find_runtime(path, links).path
        if runtime is None:
            return Abilities()
        if runtime not in self._abilities:
            self._abilities[runtime] = _read_abilities(Image.parse(open_region(runtime)))
        if is_split and self._has_loader(runtime):  # AMD's loader looks for no sibling's archive
            return self._abilities[runtime]._replace(siblings=False)
        return self._abilities[runtime]

    def finds_bridge(self, path: str, links: Links) -> bool:
        """Return whether the binary loads a bridge, under any name at all."""
        libraries = list(self.finder.closure(os.path.join(self._root, path), links))
        bridges = [library for library in libraries if is_bridge_name(library.name)]
        if bridges:
            return all(bridge.path for bridge in bridges)
        return any(self._defines(library, ENTRY) for library in libraries)

    def _find_runtime(self, path: str, links: Links) -> Library:
        place = os.path.dirname(path), links  # binaries that agree in these load the same files
        if place not in self._runtimes:
            libraries = self.finder.closure(os.path.join(self._root, path), links)
            self._runtimes[place] = self._pick_runtime(libraries)
        return self._runtimes[place]

    def _pick_runtime(self, libraries: Iterable[Library]) -> Library:
        """Return the library with the runtime's name, or else a copy under any name at all."""
        others = []
        for library in libraries:
            if _RUNTIME_NAME.fullmatch(os.path.basename(library.name)):
                return library
            others.append(library)
        for library in others:
            if self._defines(library, REGISTER) and self._defines(library, _RUNTIME_FUNCTION):
                return library
        return Library("", None)

    def _defines(self, library: Library, name: str) -> bool:
        if library.path is None:
            return False
        key = library.path, name
        if key not in self._defined:
            try:
                symbols = find_symbols(Image.parse(open_region(library.path)), name)
                self._defined[key] = any(s.name == name and s.section for s in symbols)
            except KpackError:
                self._defined[key] = False
        return self._defined[key]

    def _has_loader(self, path: str) -> bool:
        if path not in self._loaders:
            self._loaders[path] = _has_text(path, _LOADER_SIGNS)
        return self._loaders[path]


def _has_text(path: str, texts: Sequence[bytes]) -> bool:
    """Return whether any of `texts` is among the names or the constants of an ELF file."""
    image = Image.parse(open_region(path))
    strings = [image.content(s) for s in image.sections if s.name in (".dynstr", ".rodata")]
    return any(region.contains(text) for region in strings or [image.region] for text in texts)


def _read_abilities(image: Image) -> Abilities:
    """Tell a runtime's abilities from the versions of its symbols, and from its constants."""
    names = b"".join(image.table(s) for s in image.sections if s.name == ".dynstr")
    versions = [(int(major), int(minor)) for major, minor in _SYMBOL_VERSION.findall(names)]
    if not versions:
        return Abilities()
    version = max(versions)
    if version == (6, 5):  # there is no such release: these are the newest symbols of HIP 7.0
        version = (7, 0)
    is_recent = version >= (6, 4)
    places = [image.content(s) for s in image.sections if s.name in (".rodata", ".text")]
    is_patched = all(any(place.contains(sign) for place in places) for sign in _SIBLING_SIGNS)
    return Abilities(generics=is_recent, spirv=is_recent, siblings=is_patched, version=version)
