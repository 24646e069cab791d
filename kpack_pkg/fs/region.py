"""Bounds-checked windows on a file or a buffer.

Files are read with pread, never mapped: mapped pages count as resident memory,
and threads can share a descriptor.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from typing import Any, Union

from kpack_pkg.base.errors import FormatError, KpackError, StrPath

CHUNK = 1 << 18  # small enough to stay in the processor's cache

Buffer = Union[bytes, bytearray, mmap.mmap]


class Region:
    """`size` bytes of a descriptor or a buffer, from `start`."""

    __slots__ = ("_owner", "_source", "size", "start")

    def __init__(self, source: int | Buffer, start: int, size: int, owner: object = None) -> None:
        self._source = source
        self._owner = owner  # whatever keeps the descriptor open
        self.start = start
        self.size = size

    @classmethod
    def of(cls, data: Buffer) -> Region:
        return cls(data, 0, len(data))

    def _require(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise FormatError(
                f"truncated or damaged: {what} needs bytes {offset} to {offset + size}, "
                f"but there are only {self.size}"
            )

    def sub(self, offset: int, size: int | None = None, what: str = "the data") -> Region:
        size = max(self.size - offset, 0) if size is None else size
        self._require(offset, size, what)
        return Region(self._source, self.start + offset, size, self._owner)

    def read(self, offset: int = 0, size: int | None = None, what: str = "the data") -> bytes:
        size = self.size - offset if size is None else size
        self._require(offset, size, what)
        at = self.start + offset
        if not isinstance(self._source, int):
            return bytes(memoryview(self._source)[at : at + size])
        data = os.pread(self._source, size, at)
        while len(data) < size:  # one call returns 2 GiB at most
            more = os.pread(self._source, size - len(data), at + len(data))
            if not more:
                raise FormatError("the file shrank while it was being read")
            data += more
        return data

    def peek(self, size: int, offset: int = 0) -> bytes:
        """Read up to `size` bytes."""
        return self.read(offset, min(size, self.size - offset)) if offset < self.size else b""

    def unpack(self, layout: struct.Struct, offset: int, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size, what))

    def chunks(self, size: int = CHUNK) -> Iterator[bytes]:
        for offset in range(0, self.size, size):
            yield self.peek(size, offset)

    def skip_zeros(self, offset: int) -> int:
        """Return the offset of the next byte that is not zero, or the size."""
        step = 4096
        while block := self.peek(step, offset):
            if block != bytes(len(block)):
                return offset + len(block) - len(block.lstrip(b"\0"))
            offset += len(block)
            step = min(step * 4, CHUNK)
        return self.size

    def contains(self, needle: bytes) -> bool:
        return stream_contains(self.chunks(), needle)


def stream_contains(chunks: Iterable[bytes], needle: bytes) -> bool:
    tail = b""
    for chunk in chunks:
        if needle in chunk or needle in tail + chunk[: len(needle)]:
            return True
        tail = (tail + chunk[-len(needle) :])[-len(needle) :]
    return False


def same_bytes(chunks: Iterable[bytes], region: Region) -> bool:
    offset = 0
    for chunk in chunks:
        if chunk != region.peek(len(chunk), offset):
            return False
        offset += len(chunk)
    return offset == region.size


def sha256(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


class _Descriptor:
    """Closes with the last region on it, whichever thread holds that."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self) -> None:
        os.close(self.fd)


def open_region(path: StrPath) -> Region:
    owner = _Descriptor(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # a FIFO must not hang us
    status = os.fstat(owner.fd)
    if not stat.S_ISREG(status.st_mode):
        raise KpackError("not a regular file")
    return Region(owner.fd, 0, status.st_size, owner)


def write_at(fd: int, offset: int, chunks: Iterable[bytes]) -> int:
    """Write `chunks` from `offset` and return the offset after them."""
    for chunk in chunks:
        view = memoryview(chunk)
        while view:
            written = os.pwrite(fd, view, offset)
            offset += written
            view = view[written:]
    return offset


def collect(chunks: Iterable[bytes], in_memory: int, folder: str | None = None) -> Region:
    """Gather a stream: in memory up to `in_memory` bytes, beyond that in a temporary file."""
    stream = iter(chunks)
    buffer = bytearray()
    for chunk in stream:
        buffer += chunk
        if len(buffer) > in_memory:
            import tempfile  # slow to import, and seldom needed

            from kpack_pkg.fs.scratch import writing_in

            with writing_in(folder) as place:
                with tempfile.TemporaryFile(dir=place) as file:
                    spill = _Descriptor(os.dup(file.fileno()))
                size = write_at(spill.fd, 0, Region.of(buffer).chunks())
                del buffer
                return Region(spill.fd, 0, write_at(spill.fd, size, stream), spill)
    return Region.of(buffer)
