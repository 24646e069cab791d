"""CCOB, the envelope of a compressed clang bundle."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Callable, NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError, UnsupportedError
from kpack_pkg.formats import compression
from kpack_pkg.fs.region import Region, collect

MAGIC = b"CCOB"
_PREFIX = struct.Struct("<4sHH")  # the magic, the version and the method
# By version: the total size (from version 2), the expanded size, and the start of an MD5 hash.
_FIELDS = {1: struct.Struct("<I8s"), 2: struct.Struct("<II8s"), 3: struct.Struct("<QQ8s")}
_METHODS = ("zlib", "zstd")  # by number
_HASH_SIZE = 8
_CHUNK = 2 * limits.MIB  # large, because a thread must wait for the GIL after each


class Envelope(NamedTuple):
    version: int
    method: str
    header_size: int
    size: int  # header included
    raw_size: int
    digest: bytes

    @property
    def memory_to_expand(self) -> int:
        """About how many bytes `expand` takes at its peak.

        Streaming would save little, as clang makes zstd's window as large as the bundle, up to
        128 MiB.
        """
        return min(self.raw_size + self.size, limits.IN_MEMORY_BYTES + 8 * limits.MIB)

    def stream(self, region: Region, step: int) -> Iterator[bytes]:
        """Yield the raw bytes, with the hash unchecked. `region` starts at the magic."""
        return compression.decompress(self.method, self._payload(region), self.raw_size, step)

    def expand(self, region: Region, spill_folder: str | None = None) -> Region:
        """Decompress the bundle and check its hash. A large one goes to a temporary file."""
        md5 = hashlib.md5(usedforsecurity=False)  # FIPS builders refuse it otherwise
        fits = self.raw_size + self.size <= limits.IN_MEMORY_BYTES
        if self.method == "zstd" and fits and self.raw_size:
            buffer = compression.decompress_zstd_at_once(self._payload(region), self.raw_size)
            md5.update(buffer)
            raw = Region.of(buffer)
        else:
            chunks = _passing_through(md5.update, self.stream(region, _CHUNK))
            raw = collect(chunks, self.raw_size if fits else 0, spill_folder)
        if md5.digest()[:_HASH_SIZE] != self.digest:
            raise FormatError("damaged: a compressed bundle does not match its hash")
        return raw

    def wrap(self, pieces: Sequence[Region], level: int, spill_folder: str | None) -> list[Region]:
        """Compress another bundle with this version and method, which its runtime can read."""
        md5 = hashlib.md5(usedforsecurity=False)
        raw_size = sum(piece.size for piece in pieces)
        chunks = _passing_through(
            md5.update, (chunk for piece in pieces for chunk in piece.chunks(_CHUNK))
        )
        if self.method == "zstd":
            compressed = compression.compress_zstd(chunks, raw_size, level)
        else:
            compressed = compression.compress_zlib(chunks)
        payload = collect(compressed, _CHUNK, spill_folder)
        sizes = [raw_size] if self.version == 1 else [self.header_size + payload.size, raw_size]
        prefix = _PREFIX.pack(MAGIC, self.version, _METHODS.index(self.method))
        fields = _FIELDS[self.version].pack(*sizes, md5.digest()[:_HASH_SIZE])
        return [Region.of(prefix + fields), payload]

    def _payload(self, region: Region) -> Region:
        return region.sub(self.header_size, self.size - self.header_size)


def _passing_through(update: Callable[[bytes], None], chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        update(chunk)
        yield chunk


def read_envelope(region: Region) -> Envelope:
    """Read the header that starts `region`, which may run on past the envelope."""
    what = "a compressed bundle"
    _, version, method_number = region.unpack(_PREFIX, 0, what)
    if version not in _FIELDS or method_number >= len(_METHODS):
        raise UnsupportedError(
            f"{what} has version {version} and method {method_number}; "
            "we read versions 1 to 3, with zlib or zstd"
        )
    method = _METHODS[method_number]
    fields = region.unpack(_FIELDS[version], _PREFIX.size, what)
    raw_size, digest = fields[-2:]
    header_size = _PREFIX.size + _FIELDS[version].size
    if raw_size > limits.EXPANDED_BYTES:
        raise LimitError(
            f"{what} expands to {raw_size} bytes, past the limit of {limits.EXPANDED_BYTES}"
        )
    if version > 1:
        size = fields[0]
    elif method == "zstd":
        size = header_size + compression.zstd_frame_size(region.sub(header_size))
    else:
        size = header_size + compression.zlib_stream_size(region.sub(header_size), raw_size)
    if size <= header_size:
        raise FormatError(f"damaged: {what} is no longer than its header")
    region.sub(0, size, what)  # raises if the envelope is cut short
    return Envelope(
        version=version,
        method=method,
        header_size=header_size,
        size=size,
        raw_size=raw_size,
        digest=digest,
    )
