"""Reading .kpack archives, ours or another tool's."""

from __future__ import annotations

import struct
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, KpackError, LimitError, UnsupportedError, shown
from kpack_pkg.formats.bounded_msgpack import expect, expect_list, pairs, pieces, unpack_small
from kpack_pkg.formats.compression import decompress
from kpack_pkg.formats.marker import split_key
from kpack_pkg.fs.region import Region

MAGIC = b"KPAK"
VERSION = 1
HEADER = struct.Struct("<4sIQ")
LENGTH = struct.Struct("<I")
SCHEMES = {"zstd": "zstd-per-kernel", "none": "none"}
_SMALL_KEYS = (
    *("group_name", "gfx_arch_family", "gfx_arches"),
    *("compression_scheme", "zstd_offset", "zstd_size"),
)
_LARGE_KEYS = ("toc", "blobs", "code_digests", "row_checksums")

T = TypeVar("T")


class Row(NamedTuple):
    """One row of the table of contents."""

    key: str
    target: str
    ordinal: int
    size: int


class Blob(NamedTuple):
    """Where an ordinal's bytes are stored."""

    offset: int
    size: int
    crc32: int | None = None


class Archive:
    """An archive's table of contents. Payloads are read on demand from a region of its file."""

    def __init__(self, region: Region) -> None:
        if region.peek(4) != MAGIC:
            raise FormatError("not a kpack archive: it does not start with KPAK")
        _, version, toc_offset = region.unpack(HEADER, 0, "the archive's header")
        if version != VERSION:
            raise UnsupportedError(f"the archive has version {version}; we read version {VERSION}")
        table = region.sub(toc_offset, what="the table of contents")
        if table.size > limits.TOC_BYTES:
            raise LimitError(f"the table of contents is past the limit of {limits.TOC_BYTES} bytes")
        raw = {
            key: value
            for key, value in pairs(memoryview(table.read()), "the table of contents")
            if key in (*_SMALL_KEYS, *_LARGE_KEYS)
        }
        self._fields = fields = {k: unpack_small(raw.pop(k), k) for k in _SMALL_KEYS if k in raw}
        self._raw = raw
        self._payload_end: int = toc_offset
        self._blobs: list[Blob] | None = None
        self.group_name = expect(fields.get("group_name", ""), str, "group_name")
        self.family = expect(fields.get("gfx_arch_family", ""), str, "gfx_arch_family")
        scheme = fields.get("compression_scheme", "none")
        if scheme not in SCHEMES.values():
            raise UnsupportedError(f"the archive's compression scheme {scheme!r} is unknown")
        self.compression = "none" if scheme == "none" else "zstd"
        self.toc = self._read_toc(region)
        self.targets = expect_list(fields.get("gfx_arches"), str, "gfx_arches")
        self.digests = self._by_binary("code_digests", str)
        self._checksums = self._by_binary("row_checksums", int)

    def _required(self, key: str) -> memoryview:
        return expect(self._raw.get(key), memoryview, key)

    def _read_toc(self, region: Region) -> dict[str, dict[str, Row]]:
        toc, rows = {}, 0
        for key, data in pairs(self._required("toc"), "the toc"):
            entries = expect(unpack_small(data, "a row of the toc"), dict, "a row of the toc")
            rows += len(entries) + 1
            if rows > limits.PACKED_ITEMS:
                raise LimitError(
                    f"the toc is past the limit of {limits.PACKED_ITEMS} keys and rows"
                )
            toc[expect(key, str, "a key of the toc")] = {
                target: self._row(region, key, target, entry) for target, entry in entries.items()
            }
        return toc

    def _by_binary(self, key: str, kind: type[T]) -> dict[str, T]:
        if key not in self._raw:
            return {}
        return {
            expect(name, str, f"a name in {key}"): expect(unpack_small(data, key), kind, key)
            for name, data in pairs(self._raw[key], key)
        }

    def _row(self, region: Region, key: str, target: object, entry: object) -> Row:
        fields = expect(entry, dict, "an entry of the toc")
        ordinal = expect(fields.get("ordinal"), int, "an entry's ordinal")
        size = fields.get("original_size")
        if size is None and self.compression == "none":  # the loader needs none here
            size = self.blob(region, ordinal).size
        return Row(
            key,
            sys.intern(expect(target, str, "a target of the toc")),
            ordinal,
            expect(size, int, "an entry's original_size"),
        )

    def raw_toc(self) -> dict[str, Any]:
        """Return the toc as it is stored, with the keys that we do not know."""
        return {
            key: unpack_small(row, "the toc") for key, row in pairs(self._raw["toc"], "the toc")
        }

    def get(self, key: str, target: str) -> Row | None:
        return self.toc[key].get(target) if key in self.toc else None

    def rows(self) -> list[Row]:
        rows = (row for entries in self.toc.values() for row in entries.values())
        return sorted(rows, key=lambda row: (split_key(row.key), row.target))

    @cached_property
    def binaries(self) -> dict[str, list[Row]]:
        return by_binary(self.rows())

    @cached_property
    def named_targets(self) -> set[str]:
        """Those that it lists, and those that it has rows for."""
        return {*self.targets, *(target for entries in self.toc.values() for target in entries)}

    @cached_property
    def damage(self) -> str | None:
        """Why its rows cannot be as they were written, if so. Call `blobs` first."""
        blobs = self._blobs or []
        ordinals = {row.ordinal for rows in self.binaries.values() for row in rows}
        if ordinals != set(range(len(blobs))):
            return "damaged: its table does not name each of its code objects, and no others"
        if self._checksums or self.digests:
            for name in sorted({*self.binaries, *self._checksums}):
                if self._checksums.get(name) != row_checksum(self.binaries.get(name, ()), blobs):
                    return f"damaged: its rows for {shown(name)} do not match their checksum"
        return None

    def blobs(self, region: Region) -> list[Blob]:
        if self._blobs is None:
            payload = region.sub(0, self._payload_end)
            plain = self.compression == "none"
            self._blobs = self._plain_blobs(payload) if plain else self._frames(payload)
        return self._blobs

    def blob(self, region: Region, ordinal: int) -> Blob:
        blobs = self.blobs(region)
        if ordinal >= len(blobs):
            raise FormatError(f"damaged: the toc names object {ordinal} of only {len(blobs)}")
        return blobs[ordinal]

    def _plain_blobs(self, payload: Region) -> list[Blob]:
        blobs = []
        for data in pieces(self._required("blobs"), "blobs"):
            fields = expect(unpack_small(data, "a blob"), dict, "a blob")
            offset = expect(fields.get("offset"), int, "a blob's offset")
            size = expect(fields.get("size"), int, "a blob's size")
            payload.sub(offset, size, "a code object")
            crc = fields.get("crc32")
            blobs.append(Blob(offset, size, crc if crc is None else expect(crc, int, "a crc32")))
        return blobs

    def _frames(self, payload: Region) -> list[Blob]:
        start = expect(self._fields.get("zstd_offset"), int, "zstd_offset")
        size = expect(self._fields.get("zstd_size"), int, "zstd_size")
        area = payload.sub(start, size, "the zstd area")
        (count,) = area.unpack(LENGTH, 0, "the zstd area")
        if count > limits.FRAMES or size > limits.ZSTD_AREA_BYTES:
            raise LimitError(
                f"the zstd area has {count} frames in {size} bytes, past the loader's limit "
                f"of {limits.FRAMES} frames or {limits.ZSTD_AREA_BYTES} bytes"
            )
        blobs = []
        at = LENGTH.size
        for _ in range(count):
            (length,) = area.unpack(LENGTH, at, "a frame's length")
            at += LENGTH.size
            area.sub(at, length, "a zstd frame")
            blobs.append(Blob(start + at, length))
            at += length
        return blobs

    def stream(self, region: Region, row: Row) -> Iterator[bytes]:
        """Yield a code object. A bad checksum raises after the last chunk."""
        yield from stream_object(region, self.compression, self.blob(region, row.ordinal), row.size)

    def find(self, binary: str, target: str) -> Row:
        """Look a row up as a person would name it, or raise and list what is there."""
        names = [binary, binary[2:]] if binary.startswith("./") else [binary]
        keys = [name for name in names if name in self.toc][:1] or [
            key for key in self.toc if split_key(key)[0] in names or key == f"./{binary}"
        ]
        if not keys:
            raise KpackError(f"it has no binary {shown(binary)}; it holds:{_listing(self.toc)}")
        if len(keys) > 1:
            raise KpackError(f"{shown(binary)} has several wrappers; name one:{_listing(keys)}")
        if target not in self.toc[keys[0]]:
            raise KpackError(
                f"{shown(keys[0])} has no code for {shown(target)}; "
                f"it has:{_listing(self.toc[keys[0]])}"
            )
        return self.toc[keys[0]][target]


def by_binary(rows: Iterable[Row]) -> dict[str, list[Row]]:
    grouped: dict[str, list[Row]] = {}
    for row in rows:
        grouped.setdefault(split_key(row.key)[0], []).append(row)
    return grouped


def row_checksum(rows: Iterable[Row], blobs: Sequence[Blob]) -> int:
    """Return the checksum by which a reader can trust one binary's rows without their code."""
    total = 0
    for row in rows:
        blob = blobs[row.ordinal]
        total += zlib.crc32(
            f"{row.key}\0{row.target}\0{blob.offset}\0{blob.size}\0{row.size}".encode()
        )
    return total & 0xFFFFFFFF


def stream_object(region: Region, compression: str, blob: Blob, size: int) -> Iterator[bytes]:
    if size > limits.OBJECT_BYTES:
        raise LimitError(
            f"a code object has {size} bytes, past the loader's limit of {limits.OBJECT_BYTES}"
        )
    stored = region.sub(blob.offset, blob.size)
    if compression == "zstd":
        yield from decompress("zstd", stored, size)
        return
    if blob.size != size:
        raise FormatError(f"damaged: {blob.size} bytes are stored of {size}")
    checked = blob.crc32 is not None
    crc = 0
    for chunk in stored.chunks():
        crc = zlib.crc32(chunk, crc) if checked else 0
        yield chunk
    if checked and crc != blob.crc32:
        raise FormatError("damaged: a code object does not match its checksum")


def _listing(names: dict[str, Any] | list[str]) -> str:
    return "".join(f"\n  {shown(name)}" for name in sorted(names, key=split_key)) or " nothing"
