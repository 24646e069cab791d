"""Where a code object's bytes come from: a bundle or an archive, as they are or stripped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Callable, NamedTuple, Union

from kpack_pkg.base import limits
from kpack_pkg.base.errors import blame
from kpack_pkg.base.parallel import MemoryBudget
from kpack_pkg.device_code.stripping import strip_object
from kpack_pkg.formats.archive import Blob, stream_object
from kpack_pkg.formats.bundle import Bundle, Entry
from kpack_pkg.fs.region import Region, collect
from kpack_pkg.fs.tree import File
from kpack_pkg.gpu.targets import Target
from kpack_pkg.hip.fat import FatCode, gpu_entries

_OBJECT_IN_MEMORY = 16 * limits.MIB
_WAITING_IN_MEMORY = 4 * limits.MIB  # of a bundle that was expanded ahead of its turn


class InBundle(NamedTuple):
    file: File
    start: int  # the file offset that the bundle's offset counts from
    bundle: Bundle
    entry: Entry

    @property
    def size(self) -> int:
        return self.entry.size

    @property
    def bundle_id(self) -> tuple[str, int]:
        return self.file.locations[0], self.bundle.offset

    def raw_bundle(self, spill_folder: str | None, cure: str) -> Region:
        """Open its whole bundle, and expand that if it is compressed."""
        with blame(self.file.path, cure):
            return self.bundle.raw(self.file.open().sub(self.start), spill_folder)


class InArchive(NamedTuple):
    file: File
    compression: str
    blob: Blob
    size: int


class ToStrip(NamedTuple):
    """An object that is to lose its debug information, if it has any."""

    original: Source

    @property
    def file(self) -> File:
        return self.original.file

    @property
    def size(self) -> int:
        """The size before stripping. Only `OpenObject` knows the size after."""
        return self.original.size


Source = Union[InBundle, InArchive, ToStrip]
Code = dict[Target, Source]  # one wrapper's


def bundled_code(file: File, fat: FatCode) -> tuple[Code, ...]:
    """Return the code of each wrapper of a fat binary."""
    return tuple(
        {
            target: InBundle(file, fat.start, bundle, entry)
            for target, entry in gpu_entries(bundle).items()
        }
        for bundle in fat.bundles
    )


def unstripped(source: Source) -> InBundle | InArchive:
    return unstripped(source.original) if isinstance(source, ToStrip) else source


def expand_ahead(
    sources: Iterable[Source], budget: MemoryBudget, spill_folder: str | None, cure: str
) -> dict[Source, Region]:
    """Take the bytes of those sources that lie in compressed bundles out of them.

    Any thread may call this. The result takes little memory, however long it has to wait.
    """
    by_bundle: dict[tuple[str, int], list[InBundle]] = {}
    for source in dict.fromkeys(map(unstripped, sources)):
        if isinstance(source, InBundle) and source.bundle.envelope:
            by_bundle.setdefault(source.bundle_id, []).append(source)
    expanded: dict[Source, Region] = {}
    for wanted in by_bundle.values():
        with budget.reserve(wanted[0].bundle.memory_to_expand):
            expanded.update(zip(wanted, _copy_out(wanted, spill_folder, cure)))
    return expanded


def _copy_out(sources: list[InBundle], spill_folder: str | None, cure: str) -> list[Region]:
    """Expand the one bundle of these sources, and keep only their bytes."""
    raw = sources[0].raw_bundle(spill_folder, cure)
    originals = [raw.sub(source.entry.offset, source.size) for source in sources]
    if not _WAITING_IN_MEMORY < raw.size <= limits.IN_MEMORY_BYTES:
        return originals  # it is small, or lies in a temporary file already
    chunks = (chunk for original in originals for chunk in original.chunks(limits.MIB))
    copy = collect(chunks, _WAITING_IN_MEMORY, spill_folder)
    copies, offset = [], 0
    for original in originals:
        copies.append(copy.sub(offset, original.size))
        offset += original.size
    return copies


class OpenObject(NamedTuple):
    """A code object that is ready to be read."""

    chunks: Callable[[], Iterator[bytes]]  # any thread may call it, any number of times
    size: int
    held: int = 0  # bytes of memory that it keeps alive
    ready: Region | None = None  # the same bytes, unless they must be expanded first
    kept_whole: str | None = None  # why it could not be stripped

    def region(self, spill_folder: str | None = None) -> Region:
        return self.ready or collect(self.chunks(), _OBJECT_IN_MEMORY, spill_folder)


class ObjectOpener:
    """Opens sources, on one thread. It keeps each compressed bundle expanded until `forget`."""

    def __init__(
        self, spill_folder: str | None, cure: str, expanded: Mapping[Source, Region] | None = None
    ) -> None:
        self._spill_folder, self._cure = spill_folder, cure
        self._expanded = expanded or {}
        self._bundles: dict[tuple[str, int], Region] = {}

    def forget(self) -> None:
        self._bundles.clear()

    def open(self, source: Source) -> OpenObject:
        if isinstance(source, InArchive):
            return OpenObject(lambda: _read_from_archive(source), source.size)
        if isinstance(source, ToStrip):
            original = self.open(source.original).region(self._spill_folder)
            with blame(source.file.path, self._cure):
                region, kept_whole = strip_object(original, self._spill_folder)
            return _opened(region, held=region.size)._replace(kept_whole=kept_whole)
        if source in self._expanded:
            return _opened(self._expanded[source], held=source.size)
        if source.bundle_id not in self._bundles:
            self._bundles[source.bundle_id] = source.raw_bundle(self._spill_folder, self._cure)
        region = self._bundles[source.bundle_id].sub(source.entry.offset, source.size)
        return _opened(region, held=source.size if source.bundle.envelope else 0)


def _opened(region: Region, held: int) -> OpenObject:
    # The chunks are large, because a worker must wait for the GIL after each.
    return OpenObject(lambda: region.chunks(limits.MIB), region.size, held, region)


def _read_from_archive(source: InArchive) -> Iterator[bytes]:
    with blame(source.file.locations[0], "install its tree afresh"):
        yield from stream_object(source.file.open(), source.compression, source.blob, source.size)
