"""Where a code object's bytes come from. The packer takes any of these, and knows no more."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Callable, NamedTuple, Union

from kpack_pkg.base import limits
from kpack_pkg.base.errors import blame
from kpack_pkg.device_code.stripping import strip_object
from kpack_pkg.formats.archive import Blob, stream_object
from kpack_pkg.formats.bundle import Bundle, Entry
from kpack_pkg.fs.region import Region, collect
from kpack_pkg.fs.tree import File
from kpack_pkg.gpu.targets import Target
from kpack_pkg.hip.fat import FatCode, gpu_entries

_IN_MEMORY = 16 * limits.MIB


class InBundle(NamedTuple):
    file: File
    start: int  # the file offset that the bundle's offset counts from
    bundle: Bundle
    entry: Entry

    @property
    def size(self) -> int:
        return self.entry.size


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
        """Before that. Only `Opened` knows the size after."""
        return self.original.size


Source = Union[InBundle, InArchive, ToStrip]
Code = dict[Target, Source]  # one wrapper's


def bundled_code(file: File, fat: FatCode) -> tuple[Code, ...]:
    return tuple(
        {target: InBundle(file, fat.start, bundle, e) for target, e in gpu_entries(bundle).items()}
        for bundle in fat.bundles
    )


class Opened(NamedTuple):
    chunks: Callable[[], Iterator[bytes]]  # any thread may call it, any number of times
    size: int
    held: int = 0  # bytes of memory that it keeps alive
    ready: Region | None = None  # the same bytes, unless they must be expanded first
    kept_whole: str | None = None  # why it could not be stripped

    def region(self, spill_folder: str | None = None) -> Region:
        return self.ready or collect(self.chunks(), _IN_MEMORY, spill_folder)


class Opener:
    """Opens sources, on one thread. It keeps each compressed bundle expanded until `forget`."""

    def __init__(self, spill_folder: str | None, cure: str) -> None:
        self._spill_folder, self._cure = spill_folder, cure
        self._bundles: dict[tuple[str, int], Region] = {}

    def forget(self) -> None:
        self._bundles.clear()

    def open(self, source: Source) -> Opened:
        if isinstance(source, InArchive):
            return Opened(lambda: _unpacked(source), source.size)
        if isinstance(source, ToStrip):
            original = self.open(source.original).region(self._spill_folder)
            with blame(source.file.path, self._cure):
                region, kept_whole = strip_object(original, self._spill_folder)
            return _ready(region, held=region.size)._replace(kept_whole=kept_whole)
        file, bundle = source.file, source.bundle
        place = file.locations[0], bundle.offset
        if place not in self._bundles:
            with blame(file.path, self._cure):
                self._bundles[place] = bundle.raw(file.open().sub(source.start), self._spill_folder)
        region = self._bundles[place].sub(source.entry.offset, source.size)
        return _ready(region, held=source.size if bundle.envelope else 0)


def _ready(region: Region, held: int) -> Opened:
    """The chunks are large, because a worker must wait for the GIL after each."""
    return Opened(lambda: region.chunks(limits.MIB), region.size, held, region)


def _unpacked(source: InArchive) -> Iterator[bytes]:
    with blame(source.file.locations[0], "install its tree afresh"):
        yield from stream_object(source.file.open(), source.compression, source.blob, source.size)
