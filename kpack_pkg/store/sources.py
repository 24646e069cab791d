"""Where a code object's bytes come from. The packer takes any of these, and knows no more."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Callable, NamedTuple, Union

from kpack_pkg.errors import blame
from kpack_pkg.formats.archive import Blob, stream_object
from kpack_pkg.formats.bundle import Bundle, Entry
from kpack_pkg.fs.region import Region
from kpack_pkg.fs.tree import File
from kpack_pkg.hip.fat import FatCode, gpu_entries
from kpack_pkg.targets import Target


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


Source = Union[InBundle, InArchive]
Code = dict[Target, Source]  # one wrapper's


def bundled_code(file: File, fat: FatCode) -> tuple[Code, ...]:
    return tuple(
        {target: InBundle(file, fat.start, bundle, e) for target, e in gpu_entries(bundle).items()}
        for bundle in fat.bundles
    )


class Opened(NamedTuple):
    chunks: Callable[[], Iterator[bytes]]  # any thread may call it, any number of times
    plain: Region | None  # the same bytes, if they lie in a file just so
    held: int  # bytes of memory that it keeps alive


class Opener:
    """Opens sources, on one thread. It keeps each compressed bundle expanded until `forget`."""

    def __init__(self, spill_folder: str | None, cure: str) -> None:
        self._spill_folder, self._cure = spill_folder, cure
        self._bundles: dict[tuple[str, int], Region] = {}

    def forget(self) -> None:
        self._bundles.clear()

    def open(self, source: Source) -> Opened:
        if isinstance(source, InArchive):
            return Opened(lambda: _unpacked(source), None, 0)
        file, bundle = source.file, source.bundle
        place = file.locations[0], bundle.offset
        if place not in self._bundles:
            with blame(file.path, self._cure):
                self._bundles[place] = bundle.raw(file.open().sub(source.start), self._spill_folder)
        region = self._bundles[place].sub(source.entry.offset, source.size)
        if bundle.envelope:
            return Opened(region.chunks, None, source.size)
        return Opened(region.chunks, region, 0)


def _unpacked(source: InArchive) -> Iterator[bytes]:
    with blame(source.file.locations[0], "install its tree afresh"):
        yield from stream_object(source.file.open(), source.compression, source.blob, source.size)
