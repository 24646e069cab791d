"""zstd and zlib as streams of bounded chunks."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Iterable, Iterator

import zstandard

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError
from kpack_pkg.fs.region import CHUNK, Region

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_per_thread = threading.local()


def compress_zstd(chunks: Iterable[bytes], size: int, level: int) -> Iterator[bytes]:
    """Make one frame that states its size and ends in a checksum."""
    if getattr(_per_thread, "level", None) != level:  # a context is costly to set up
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
    """Find the end of the frame that starts `region`, from its block headers."""
    head = region.read(0, 5, "a zstd frame")
    if head[:4] != _ZSTD_MAGIC:
        raise FormatError("damaged: a zstd frame does not start with its magic number")
    flags = head[4]
    single_segment = flags >> 5 & 1
    at = 6 - single_segment + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6]
    last = False
    while not last:
        block = int.from_bytes(region.read(at, 3, "a zstd frame"), "little")
        if block == 0:  # no encoder writes one, and a run of zeros would take for ever
            raise FormatError("damaged: a zstd frame has an empty block")
        last = bool(block & 1)
        at += 3 + (1 if block >> 1 & 3 == 1 else block >> 3)
    return region.sub(0, at + (4 if flags & 4 else 0), "a zstd frame").size


def zlib_stream_size(region: Region, size: int) -> int:
    """Find the end of the zlib stream that starts `region`. Only inflating it tells."""
    taken: list[int] = []
    for _ in _exactly(_inflate_zlib(region, CHUNK, taken), size):
        pass
    return taken[0]


def decompress(method: str, region: Region, size: int, step: int = CHUNK) -> Iterator[bytes]:
    """Yield exactly `size` bytes, or raise."""
    if method == "zlib":
        return _exactly(_inflate_zlib(region, step, []), size)
    return _exactly(_inflate_zstd(region, step), size)


def _exactly(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    left = size
    try:
        for chunk in chunks:
            left -= len(chunk)
            if left < 0:
                break
            yield chunk
    except (zlib.error, zstandard.ZstdError) as error:
        raise FormatError(f"damaged compressed data ({error})") from None
    if left:
        raise FormatError(f"damaged compressed data (it should expand to {size} bytes)")


class _Feed:
    def __init__(self, region: Region) -> None:
        self._chunks = region.chunks(CHUNK // 2)

    def read(self, _size: int) -> bytes:
        return next(self._chunks, b"")


def _inflate_zstd(region: Region, step: int) -> Iterator[bytes]:
    # Take the thread's context while it is in use: two streams may be open at once.
    context = vars(_per_thread).pop("decompressor", None) or zstandard.ZstdDecompressor(
        max_window_size=2 * limits.GIB
    )
    reader = context.stream_reader(_Feed(region), read_across_frames=True)  # type: ignore[arg-type]
    while chunk := reader.read(step):
        yield chunk
    zstd_frame_size(region)  # the reader is silent about a frame that stops short
    _per_thread.decompressor = context


def _inflate_zlib(region: Region, step: int, taken: list[int]) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    fed = 0
    while not stream.eof:
        data = stream.unconsumed_tail
        if not data:
            data = region.peek(CHUNK, fed)
            fed += len(data)
        chunk = stream.decompress(data, step)
        if not data and not chunk:
            raise FormatError("truncated: a zlib stream stops short")
        yield chunk
    taken.append(fed - len(stream.unused_data))
