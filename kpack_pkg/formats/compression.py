"""Compress and decompress with zstd and zlib, in bounded memory."""

from __future__ import annotations

import mmap
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import zstandard

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError
from kpack_pkg.fs.region import CHUNK, Region

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_RLE_BLOCK = 1  # it stores one byte, whatever its size
_LARGEST_KEPT_CONTEXT = 8 * limits.MIB
_per_thread = threading.local()  # zstd's contexts, which are costly to set up


def compress_zstd(chunks: Iterable[bytes], size: int, level: int) -> Iterator[bytes]:
    """Make one frame that states its size and ends in a checksum."""
    if getattr(_per_thread, "level", None) != level:
        _per_thread.compressor = zstandard.ZstdCompressor(level=level, write_checksum=True)
        _per_thread.level = level
    stream = _per_thread.compressor.compressobj(size=size)
    yield from map(stream.compress, chunks)
    yield stream.flush()


def compress_zlib(chunks: Iterable[bytes]) -> Iterator[bytes]:
    stream = zlib.compressobj()
    yield from map(stream.compress, chunks)
    yield stream.flush()


def zstd_frame_size(region: Region) -> int:
    """Find the end of the frame that starts `region`, from its block headers (RFC 8878)."""
    what = "a zstd frame"
    head = region.read(0, 5, what)
    if head[:4] != _ZSTD_MAGIC:
        raise FormatError("damaged: a zstd frame does not start with its magic number")
    flags = head[4]
    is_single_segment = flags >> 5 & 1
    window_field = 0 if is_single_segment else 1
    dictionary_field = (0, 1, 2, 4)[flags & 3]
    size_field = (is_single_segment, 2, 4, 8)[flags >> 6]
    checksum_field = 4 if flags & 4 else 0
    end = len(head) + window_field + dictionary_field + size_field
    is_last = False
    while not is_last:
        block = int.from_bytes(region.read(end, 3, what), "little")
        if block == 0:  # no encoder writes one, and a run of zeros would take for ever
            raise FormatError("damaged: a zstd frame has an empty block")
        is_last, kind, size = bool(block & 1), block >> 1 & 3, block >> 3
        end += 3 + (1 if kind == _RLE_BLOCK else size)
    return region.sub(0, end + checksum_field, what).size


def zlib_stream_size(region: Region, size: int) -> int:
    """Find the end of the zlib stream that starts `region`. Only inflating it tells."""
    stream = _ZlibStream(region)
    for _ in _exactly(stream.chunks(CHUNK), size):
        pass
    return stream.consumed


def decompress(method: str, region: Region, size: int, step: int = CHUNK) -> Iterator[bytes]:
    """Yield exactly `size` bytes, in chunks of up to `step`, or raise."""
    if method == "zlib":
        return _exactly(_ZlibStream(region).chunks(step), size)
    return _exactly(_zstd_chunks(region, step), size)


def decompress_zstd_at_once(region: Region, size: int) -> mmap.mmap:
    """Return exactly `size` bytes, or raise.

    With all of its input and output at hand, zstd needs no window of its own and copies nothing.
    It is also a single call without the GIL, so other threads cannot hold it up.
    """
    # Unlike malloc's, this memory goes back to the system as soon as it is dropped.
    buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # not every kernel has huge pages
        buffer.madvise(mmap.MADV_HUGEPAGE)
    with _reporting_damage(), _zstd_context() as context:
        reader = context.stream_reader(region.read(), read_across_frames=True)
        if reader.readinto(buffer) != size or reader.read(1):
            raise _wrong_size(size)
    zstd_frame_size(region)  # the reader is silent about a frame that stops short
    return buffer


def _exactly(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    left = size
    with _reporting_damage():
        for chunk in chunks:
            left -= len(chunk)
            if left < 0:
                break
            yield chunk
    if left:
        raise _wrong_size(size)


def _wrong_size(size: int) -> FormatError:
    return FormatError(f"damaged compressed data (it should expand to {size} bytes)")


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (zlib.error, zstandard.ZstdError) as error:
        raise FormatError(f"damaged compressed data ({error})") from None


@contextmanager
def _zstd_context() -> Iterator[zstandard.ZstdDecompressor]:
    """Borrow the thread's context, or make another if a second stream is open."""
    context = vars(_per_thread).pop("decompressor", None)
    if context is None:
        context = zstandard.ZstdDecompressor(max_window_size=2 * limits.GIB)
    yield context
    if context.memory_size() <= _LARGEST_KEPT_CONTEXT:  # it holds on to its window
        _per_thread.decompressor = context


class _RegionFile:
    """A region with the `read` method that zstandard asks for."""

    def __init__(self, region: Region) -> None:
        self._chunks = region.chunks(CHUNK // 2)

    def read(self, _size: int) -> bytes:
        return next(self._chunks, b"")


def _zstd_chunks(region: Region, step: int) -> Iterator[bytes]:
    with _zstd_context() as context:
        reader = context.stream_reader(_RegionFile(region), read_across_frames=True)  # type: ignore[arg-type]
        while chunk := reader.read(step):
            yield chunk
    zstd_frame_size(region)  # the reader is silent about a frame that stops short


class _ZlibStream:
    """The zlib stream that starts a region, which may run on past it."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._inflater = zlib.decompressobj()
        self._fed = 0

    @property
    def consumed(self) -> int:
        return self._fed - len(self._inflater.unused_data)

    def chunks(self, step: int) -> Iterator[bytes]:
        while not self._inflater.eof:
            data = self._inflater.unconsumed_tail
            if not data:
                data = self._region.peek(CHUNK, self._fed)
                self._fed += len(data)
            chunk = self._inflater.decompress(data, step)
            if not data and not chunk:
                raise FormatError("truncated: a zlib stream stops short")
            yield chunk
