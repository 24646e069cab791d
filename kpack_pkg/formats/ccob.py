"""CCOB, the envelope of a compressed clang bundle."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError, UnsupportedError
from kpack_pkg.formats import compression
from kpack_pkg.fs.region import Region, collect

MAGIC = b"CCOB"
_PREFIX = struct.Struct("<4sHH")
_FIELDS = {1: struct.Struct("<I8s"), 2: struct.Struct("<II8s"), 3: struct.Struct("<QQ8s")}
_METHODS = {0: "zlib", 1: "zstd"}


class Envelope(NamedTuple):
    version: int
    method: str
    header_size: int
    size: int  # header included
    raw_size: int
    digest: bytes

    def stream(self, region: Region, step: int) -> Iterator[bytes]:
        """The raw bytes, with the hash unchecked. `region` starts at the magic."""
        payload = region.sub(self.header_size, self.size - self.header_size)
        return compression.decompress(self.method, payload, self.raw_size, step)

    def expand(
        self, region: Region, spill_folder: str | None = None, in_memory: int | None = None
    ) -> Region:
        """Decompress and check the hash."""
        md5 = hashlib.md5(usedforsecurity=False)  # FIPS builders refuse it otherwise

        def hashed() -> Iterator[bytes]:
            for chunk in self.stream(region, limits.MIB):
                md5.update(chunk)
                yield chunk

        raw = collect(hashed(), in_memory or limits.IN_MEMORY_BYTES, spill_folder)
        if md5.digest()[:8] != self.digest:
            raise FormatError("damaged: a compressed bundle does not match its hash")
        return raw

    def around(
        self, pieces: Sequence[Region], level: int, spill_folder: str | None
    ) -> list[Region]:
        """Another bundle in an envelope of this version and method, which its runtime can read."""
        md5, raw_size = hashlib.md5(usedforsecurity=False), sum(piece.size for piece in pieces)

        def hashed() -> Iterator[bytes]:
            for chunk in (chunk for piece in pieces for chunk in piece.chunks()):
                md5.update(chunk)
                yield chunk

        if self.method == "zstd":
            chunks = compression.compress_zstd(hashed(), raw_size, level)
        else:
            chunks = compression.compress_zlib(hashed())
        payload = collect(chunks, 4 * limits.MIB, spill_folder)
        sizes = [raw_size] if self.version == 1 else [self.header_size + payload.size, raw_size]
        number = next(number for number, name in _METHODS.items() if name == self.method)
        header = _PREFIX.pack(MAGIC, self.version, number)
        return [Region.of(header + _FIELDS[self.version].pack(*sizes, md5.digest()[:8])), payload]


def read_envelope(region: Region) -> Envelope:
    """Read the header that starts `region`, which may run on past the envelope."""
    what = "a compressed bundle"
    _, version, method_number = region.unpack(_PREFIX, 0, what)
    if version not in _FIELDS or method_number not in _METHODS:
        raise UnsupportedError(
            f"{what} has version {version} and method {method_number}; "
            "we read versions 1 to 3, with zlib or zstd"
        )
    method = _METHODS[method_number]
    *total, raw_size, digest = region.unpack(_FIELDS[version], _PREFIX.size, what)
    header_size = _PREFIX.size + _FIELDS[version].size
    if raw_size > limits.EXPANDED_BYTES:
        raise LimitError(
            f"{what} expands to {raw_size} bytes, past the limit of {limits.EXPANDED_BYTES}"
        )
    if total:
        size = total[0]
    elif method == "zstd":
        size = header_size + compression.zstd_frame_size(region.sub(header_size))
    else:
        size = header_size + compression.zlib_stream_size(region.sub(header_size), raw_size)
    if size <= header_size:
        raise FormatError(f"damaged: {what} is no longer than its header")
    region.sub(0, size, what)
    return Envelope(
        version=version,
        method=method,
        header_size=header_size,
        size=size,
        raw_size=raw_size,
        digest=digest,
    )
