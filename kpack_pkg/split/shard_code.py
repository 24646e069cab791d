"""One builder's device code for one binary, and how another's is joined to it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from kpack_pkg.base.errors import FormatError, KpackError, blame, shown
from kpack_pkg.base.parallel import thread_map
from kpack_pkg.device_code.digests import code_digest, inspect
from kpack_pkg.device_code.loader import Loader
from kpack_pkg.device_code.sources import Code, InArchive, ObjectOpener, OpenObject, Source, ToStrip
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image
from kpack_pkg.formats.archive import Archive, Row
from kpack_pkg.formats.marker import split_key
from kpack_pkg.fs.region import open_region, sha256
from kpack_pkg.fs.tree import File, group_links
from kpack_pkg.gpu.choice import best_match
from kpack_pkg.gpu.targets import Target
from kpack_pkg.hip.pairing import (
    DefinedSymbols,
    HostNames,
    Unit,
    defined_symbols,
    pair,
    pair_partly,
    unit_of,
)
from kpack_pkg.split.examine import SplitBinary


class BuilderCode:
    """`code` is per wrapper. Wrappers that share their code objects form one unit."""

    def __init__(self, file: File, code: Sequence[Code], jobs: int) -> None:
        self.file, self.code, self._jobs = file, list(code), jobs
        self.hashes: dict[Source, bytes] = {}  # of the objects that had to be unpacked

    @cached_property
    def members(self) -> list[list[int]]:
        """The wrappers of each unit."""
        by_objects: dict[frozenset[Source], list[int]] = {}
        for index, objects in enumerate(self.code):
            if objects:
                by_objects.setdefault(frozenset(objects.values()), []).append(index)
        return list(by_objects.values())

    @cached_property
    def names(self) -> HostNames:
        return HostNames(Image.parse(self.file.open()))

    @cached_property
    def units(self) -> list[Unit]:
        sources = [list(dict.fromkeys(self.code[first].values())) for first, *_ in self.members]
        read = thread_map(self._symbols, _opened(sources), self._jobs, lambda job: job[1].held)
        try:
            return [unit_of([next(read) for _ in unit], self.names) for unit in sources]
        finally:
            read.close()

    def _symbols(self, job: tuple[Source, OpenObject]) -> DefinedSymbols:
        source, opened = job
        region = opened.region()
        if isinstance(source, InArchive):
            self.hashes[source] = sha256(region.chunks())
        with blame("one of its code objects"):
            return defined_symbols(Image.parse(region))

    def code_hash(self, unit: int) -> bytes:
        """Hash a unit's instructions and data, without its names and build tags."""
        digest = hashlib.sha256()
        objects = self.code[self.members[unit][0]]
        for _, opened in _opened([[objects[target] for target in sorted(objects)]]):
            image = Image.parse(opened.region())
            for section in image.of_type(c.SHT_PROGBITS):
                digest.update(image.table(section) if section.header.is_alloc else b"")
        return digest.digest()


def _opened(units: Sequence[Sequence[Source]]) -> Iterator[tuple[Source, OpenObject]]:
    opener = ObjectOpener(None, "build it again")
    for sources in units:
        opener.forget()
        yield from ((source, opener.open(source)) for source in sources)


def _hash_of(source: Source) -> bytes:
    return sha256(ObjectOpener(None, "build it again").open(source).chunks())


def unpacked_code(binary: SplitBinary, loader: Loader, jobs: int) -> BuilderCode:
    """Return the code that a split binary had when it was fat, from the archives in its tree.

    Stripped code is as it was only if its debug archives are there too.
    """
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
        rows = archive.binaries.get(marker.kernel_name, [])
        sources = _sources(location.path, archive, rows)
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
    for location, archive in reach.debug_archives.items():
        _take_originals(build, location.path, archive, marker.kernel_name)
    return build


def _sources(path: str, archive: Archive, rows: Sequence[Row]) -> dict[int, InArchive]:
    (file,), blobs = group_links("", [path]), archive.blobs(open_region(path))
    return {r.ordinal: InArchive(file, archive.compression, blobs[r.ordinal], r.size) for r in rows}


def _take_originals(build: BuilderCode, path: str, debug: Archive, name: str) -> None:
    rows = debug.binaries.get(name, [])
    sources = _sources(path, debug, rows)
    stripped_hash = cache(lambda source: _hash_of(ToStrip(source)))
    for row in rows:
        objects, target = build.code[split_key(row.key)[1]], Target.parse(row.target)
        if target in objects:
            original = sources[row.ordinal]
            if stripped_hash(original) != build.hashes[objects[target]]:
                raise FormatError(f"{shown(path)}: its code does not match its digest")
            objects[target] = original


class JoinedCode:
    """A host's code, growing by each shard's."""

    def __init__(self, host: BuilderCode) -> None:
        self._host = host
        self.code = [dict(objects) for objects in host.code]
        self._origins: dict[tuple[int, Target], str] = {}

    def add(self, shard: BuilderCode, may_lack: bool, lack_cure: str) -> None:
        """Add a shard's code. With `may_lack`, it may have only some of the host's kernels."""
        host = self._host
        if may_lack:
            pairs = pair_partly(host.units, shard.units, shard.code_hash, host.names)
        else:
            pairs = pair(host.units, shard.units, shard.code_hash, lack_cure)
        for ours, theirs in pairs.items():
            wrappers = host.members[ours]
            for target, source in shard.code[shard.members[theirs][0]].items():
                if known := self.code[wrappers[0]].get(target):
                    source = self._choose_unstripped(known, source, target, ours)
                else:
                    self._origins[ours, target] = shard.file.root
                for index in wrappers:
                    self.code[index][target] = source

    def _choose_unstripped(
        self, known: Source, source: Source, target: Target, unit: int
    ) -> Source:
        """Return the unstripped one of two builders' objects for one target, which must agree."""
        if not _is_same_code(known, source):
            other = self._origins.get((unit, target), self._host.file.root)
            raise OtherCodeError(
                f"it has code for {target}, and {shown(other)} has other code for that; "
                "build each target on one builder only"
            )
        return max(known, source, key=lambda candidate: candidate.size)

    def gained(self) -> Iterator[Target]:
        """Yield the targets on which a GPU now gets other code than the host alone gave it."""
        for before, after in zip(self._host.code, self.code):
            for target in after.keys() - before.keys():
                best = best_match(target, before)
                if best is None or not _is_same_code(before[best], after[target]):
                    yield target


class OtherCodeError(KpackError):
    """Two trees have different code for one target."""


def _is_same_code(first: Source, second: Source) -> bool:
    smaller, larger = sorted((first, second), key=lambda source: source.size)
    return _hash_of(smaller) == _hash_of(larger if larger.size == smaller.size else ToStrip(larger))
