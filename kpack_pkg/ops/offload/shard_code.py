"""One builder's device code for one binary, and how another's is joined to it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property

from kpack_pkg import limits
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image
from kpack_pkg.errors import FormatError, KpackError, blame, shown
from kpack_pkg.fs.region import Region, collect, open_region, sha256
from kpack_pkg.fs.tree import File, group_links
from kpack_pkg.hip.pairing import DefinedSymbols, HostNames, Unit, defined_symbols, pair, unit_of
from kpack_pkg.ops.offload.examine import SplitBinary
from kpack_pkg.parallel import thread_map
from kpack_pkg.store.identity import code_digest, inspect
from kpack_pkg.store.loader import Loader
from kpack_pkg.store.routing import best_match
from kpack_pkg.store.sources import Code, InArchive, Opened, Opener, Source
from kpack_pkg.targets import Target

_IN_MEMORY = 16 * limits.MIB


class BuilderCode:
    """`code` is per wrapper. Wrappers that share their code objects form one unit."""

    def __init__(self, file: File, code: Sequence[Code], jobs: int) -> None:
        self.file, self.code, self._jobs = file, list(code), jobs
        self.hashes: dict[Source, bytes] = {}  # of the objects that had to be unpacked

    @cached_property
    def members(self) -> list[list[int]]:
        """The wrappers of each unit."""
        found: dict[frozenset[Source], list[int]] = {}
        for index, objects in enumerate(self.code):
            if objects:
                found.setdefault(frozenset(objects.values()), []).append(index)
        return list(found.values())

    @cached_property
    def units(self) -> list[Unit]:
        names = HostNames(Image.parse(self.file.open()))
        sources = [list(dict.fromkeys(self.code[first].values())) for first, *_ in self.members]
        read = thread_map(self._symbols, _opened(sources), self._jobs, lambda item: item[1].held)
        try:
            return [unit_of([next(read) for _ in unit], names) for unit in sources]
        finally:
            read.close()

    def _symbols(self, item: tuple[Source, Opened]) -> DefinedSymbols:
        source, opened = item
        region = _region(opened)
        if isinstance(source, InArchive):
            self.hashes[source] = sha256(region.chunks())
        with blame("one of its code objects"):
            return defined_symbols(Image.parse(region))

    def computes(self, unit: int) -> bytes:
        """A digest of a unit's instructions and data, without its names and build tags."""
        digest = hashlib.sha256()
        objects = self.code[self.members[unit][0]]
        for _, opened in _opened([[objects[target] for target in sorted(objects)]]):
            image = Image.parse(_region(opened))
            for section in image.of_type(c.SHT_PROGBITS):
                digest.update(image.table(section) if section.header.is_alloc else b"")
        return digest.digest()


def _opened(units: Sequence[Sequence[Source]]) -> Iterator[tuple[Source, Opened]]:
    opener = Opener(None, "build it again")
    for sources in units:
        opener.forget()
        yield from ((source, opener.open(source)) for source in sources)


def _region(opened: Opened) -> Region:
    return opened.plain or collect(opened.chunks(), _IN_MEMORY)


def unpacked_code(binary: SplitBinary, loader: Loader, jobs: int) -> BuilderCode:
    """The code that a split binary had when it was fat, from the archives in its tree."""
    marker, reach = binary.marker, loader.reach(binary.marker, binary.file.path)
    faults, absent = inspect(marker, binary.indexes, reach)
    if faults:
        raise KpackError(f"{faults[0].text}; install the shard afresh")
    if absent or not reach.archives:
        which = f" for {', '.join(absent)}" if absent else ""
        raise KpackError(f"its archives{which} are not in the shard; copy them in, or leave it fat")
    code: list[Code] = [{} for _ in binary.indexes]
    used = []
    for location, archive in reach.archives.items():
        (file,), blobs = group_links("", [location.path]), archive.blobs(open_region(location.path))
        rows = archive.binaries.get(marker.kernel_name, [])
        sources = {
            r.ordinal: InArchive(file, archive.compression, blobs[r.ordinal], r.size) for r in rows
        }
        for index, objects in enumerate(code):
            entries = archive.toc.get(marker.key(index), {})
            objects.update((Target.parse(name), sources[r.ordinal]) for name, r in entries.items())
        used.append((location.path, archive.digests.get(marker.kernel_name), rows, sources))
    build = BuilderCode(binary.file, code, jobs)
    _ = build.units  # which hashes every object
    for path, digest, rows, sources in used:
        hashes = {ordinal: build.hashes[source] for ordinal, source in sources.items()}
        if digest and digest != code_digest(rows, hashes):
            raise FormatError(f"{shown(path)}: its code does not match its digest")
    for objects in code:  # drop the aliases and generic copies that routing added
        for target in sorted(objects, key=lambda target: len(target.features)):
            other = best_match(target, objects.keys() - {target})
            if other and build.hashes[objects[other]] == build.hashes[objects[target]]:
                del objects[target]
    return build


class Joined:
    """A host's code, growing by each shard's."""

    def __init__(self, host: BuilderCode) -> None:
        self._host = host
        self.code = [dict(objects) for objects in host.code]
        self._origins: dict[tuple[int, Target], str] = {}

    def add(self, shard: BuilderCode) -> None:
        for ours, theirs in pair(self._host.units, shard.units, shard.computes).items():
            wrappers = self._host.members[ours]
            for target, source in shard.code[shard.members[theirs][0]].items():
                if known := self.code[wrappers[0]].get(target):
                    self._require_same(known, source, target, ours)
                    continue
                self._origins[ours, target] = shard.file.root
                for index in wrappers:
                    self.code[index][target] = source

    def _require_same(self, known: Source, source: Source, target: Target, unit: int) -> None:
        if len({sha256(opened.chunks()) for _, opened in _opened([[known], [source]])}) > 1:
            other = self._origins.get((unit, target), self._host.file.root)
            raise KpackError(
                f"it has code for {target}, and {shown(other)} has other code for that; "
                "build each target on one builder only"
            )
