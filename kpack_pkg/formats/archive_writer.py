"""Writing .kpack archives, front to back."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kpack_pkg.base import limits
from kpack_pkg.base.errors import LimitError
from kpack_pkg.formats.archive import (
    HEADER,
    LENGTH,
    MAGIC,
    SCHEMES,
    VERSION,
    Blob,
    Row,
    by_binary,
    row_checksum,
)
from kpack_pkg.formats.bounded_msgpack import pack
from kpack_pkg.fs.region import Region, write_at

_PAYLOAD_START = 64


class ArchiveWriter:
    """Ordinals are given out in the order of the `add_frame` or `reserve` calls."""

    def __init__(self, fd: int, compression: str) -> None:
        self._fd = fd
        self._compression = compression
        self._end = _PAYLOAD_START + (LENGTH.size if compression == "zstd" else 0)
        self.blobs: list[Blob] = []

    def add_frame(self, frame: Region) -> None:
        if self._end + LENGTH.size + frame.size - _PAYLOAD_START > limits.ZSTD_AREA_BYTES:
            raise LimitError(
                f"its compressed code passes the loader's limit of {limits.ZSTD_AREA_BYTES} bytes"
            )
        if len(self.blobs) == limits.FRAMES:
            raise LimitError(f"it passes the loader's limit of {limits.FRAMES} code objects")
        start = write_at(self._fd, self._end, [LENGTH.pack(frame.size)])
        self._end = write_at(self._fd, start, frame.chunks())
        self.blobs.append(Blob(start, frame.size))

    def reserve(self, size: int) -> int:
        """Set room aside for an uncompressed object, which any thread may then `fill`."""
        self.blobs.append(Blob(self._end, size))
        self._end += size
        return len(self.blobs) - 1

    def fill(self, ordinal: int, chunks: Iterable[bytes]) -> None:
        crc = 0

        def summed() -> Iterator[bytes]:
            nonlocal crc
            for chunk in chunks:
                crc = zlib.crc32(chunk, crc)
                yield chunk

        write_at(self._fd, self.blobs[ordinal].offset, summed())
        self.blobs[ordinal] = self.blobs[ordinal]._replace(crc32=crc)

    def finish(
        self,
        group: str,
        family: str,
        targets: Iterable[str],
        rows: Sequence[Row],
        digests: Mapping[str, str],
    ) -> int:
        """Write the table of contents and the header, and return the archive's size."""
        toc: dict[str, dict[str, Any]] = {}
        for row in rows:
            entry = {"type": "hsaco", "ordinal": row.ordinal, "original_size": row.size}
            toc.setdefault(row.key, {})[row.target] = entry
        fields: dict[str, Any] = {
            "format_version": VERSION,
            "group_name": group,
            "gfx_arch_family": family,
            "gfx_arches": list(targets),
            "toc": toc,
            "compression_scheme": SCHEMES[self._compression],
        }
        if self._compression == "zstd":
            write_at(self._fd, _PAYLOAD_START, [LENGTH.pack(len(self.blobs))])
            fields.update(zstd_offset=_PAYLOAD_START, zstd_size=self._end - _PAYLOAD_START)
        else:
            fields["blobs"] = [blob._asdict() for blob in self.blobs]
        fields["code_digests"] = dict(digests)
        fields["row_checksums"] = {
            name: row_checksum(rows, self.blobs) for name, rows in by_binary(rows).items()
        }
        write_at(self._fd, 0, [HEADER.pack(MAGIC, VERSION, self._end)])
        return write_at(self._fd, self._end, [pack(fields)])
