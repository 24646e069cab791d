"""CUDA fatbins as nvcc 13 writes them, and the target of a cubin."""

from __future__ import annotations

import struct
from typing import NamedTuple

from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.formats.compression import decompress
from kpack_pkg.fs.region import Region, collect

MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4sHHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_KINDS = {1: "ptx", 2: "cubin"}
_CODECS = {0x2000: "lz4", 0x8000: "zstd"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_LZ4_MOST_GROWTH = 255


class CudaEntry(NamedTuple):
    kind: str | None
    target: str
    offset: int  # of the payload, in the container
    size: int  # as stored, without padding where that is known
    compression: str
    raw_size: int
    end: int

    def raw(self, container: Region, in_memory: int) -> Region:
        stored = container.sub(self.offset, self.size)
        if self.compression == "zstd":
            return collect(decompress("zstd", stored, self.raw_size), in_memory)
        return Region.of(_lz4(stored, self.raw_size)) if self.compression == "lz4" else stored


def container_extent(region: Region) -> range:
    """Return the range of the entries in the container that starts `region`."""
    _, _, header_size, size = region.unpack(_CONTAINER, 0, "a CUDA fatbin")
    if header_size < _CONTAINER.size:
        raise FormatError("damaged: a CUDA fatbin's header is too short")
    return range(header_size, header_size + size)


def read_entry(container: Region, at: int) -> CudaEntry:
    what = "an entry of a CUDA fatbin"
    kind, header_size, padded, packed, sm, flags, raw_size = container.unpack(_ENTRY, at, what)
    compression = next((name for bit, name in _CODECS.items() if flags & bit), "none")
    if header_size < _ENTRY.size:
        raise FormatError(f"damaged: the header of {what} is too short")
    start = at + header_size
    container.sub(start, padded, what)
    size, raw_size = (padded, padded) if compression == "none" else (packed, raw_size)
    suffix = next((name for bit, name in _SUFFIXES.items() if flags & bit), "")
    target = f"sm_{sm}{suffix}"
    return CudaEntry(
        kind=_KINDS.get(kind),
        target=target,
        offset=start,
        size=size,
        compression=compression,
        raw_size=raw_size,
        end=start + padded,
    )


def _lz4(stored: Region, raw_size: int) -> bytes:
    try:
        from lz4 import block
    except ImportError:
        raise UnsupportedError("it is LZ4-compressed; install the Python module lz4") from None
    if raw_size <= stored.size * _LZ4_MOST_GROWTH:
        try:
            raw = bytes(block.decompress(stored.read(), uncompressed_size=raw_size))
        except (block.LZ4BlockError, ValueError, OverflowError):
            raw = b""
        if raw and len(raw) == raw_size:
            return raw
    raise FormatError(f"damaged compressed data (it should expand to {raw_size} bytes)")


def cubin_target(abi_version: int, flags: int) -> str:
    """Read a cubin's target from its ELF header. ABI 8 moved the number, and dropped the `a`."""
    if abi_version >= 8:
        return f"sm_{flags >> 8 & 0xFF}"
    return f"sm_{flags & 0xFF}{'a' if flags & 0x800 else ''}"
