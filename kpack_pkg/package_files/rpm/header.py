"""An RPM header: tags with typed values. It is read and written whole, known tags or not."""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import Any, NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError
from kpack_pkg.fs.region import Region

LEAD_SIZE = 96
SIGNATURE_REGION, MAIN_REGION = 62, 63
_MAGIC = b"\x8e\xad\xe8\x01\0\0\0\0"
_START, _ENTRY = struct.Struct(">8sII"), struct.Struct(">IIiI")


class Kind(IntEnum):
    CHAR = 1
    INT8 = 2
    INT16 = 3
    INT32 = 4
    INT64 = 5
    STRING = 6
    BINARY = 7
    STRINGS = 8
    TRANSLATED = 9


_LETTERS = {Kind.INT16: "H", Kind.INT32: "I", Kind.INT64: "Q"}
_TEXTS = (Kind.STRING, Kind.STRINGS, Kind.TRANSLATED)


class Value(NamedTuple):
    kind: Kind
    items: list[Any]  # texts, numbers, or the numbers of single bytes


Header = dict[int, Value]


def lead_for(name: str, model: bytes) -> bytes:
    """Return the start of a file: version 3, with the system and machine of `model`."""
    return model[:4] + b"\3\0" + model[6:10] + name.encode()[:65].ljust(66, b"\0") + model[76:]


def read_header(region: Region, offset: int) -> tuple[Header, int]:
    """Return the header at `offset`, without its region's tag, and the offset of its end."""
    magic, count, size = region.unpack(_START, offset, "its header")
    if magic != _MAGIC:
        raise FormatError("damaged: it has no header where one should be")
    if count > 0xFFFF or size > limits.TOC_BYTES:
        raise LimitError(f"its header is past the limit of {limits.TOC_BYTES} bytes")
    index = region.read(offset + _START.size, count * _ENTRY.size, "its header")
    store = region.read(offset + _START.size + len(index), size, "its header")
    header = {}
    try:
        for tag, number, at, length in _ENTRY.iter_unpack(index):
            if tag not in (SIGNATURE_REGION, MAIN_REGION):
                header[tag] = Value(Kind(number), _items(Kind(number), store, at, length))
    except (ValueError, struct.error):
        raise FormatError("damaged: a tag of its header cannot be read") from None
    return header, offset + _START.size + len(index) + size


def _items(kind: Kind, store: bytes, at: int, length: int) -> list[Any]:
    if kind not in _TEXTS:
        return list(struct.unpack_from(f">{length}{_LETTERS.get(kind, 'B')}", store, at))
    texts = []
    for _ in range(length):
        end = store.index(b"\0", at)
        texts.append(store[at:end].decode("utf-8", "surrogateescape"))
        at = end + 1
    return texts


def header_bytes(header: Header, region_tag: int) -> bytes:
    index, store = [], bytearray()
    for tag, (kind, items) in sorted(header.items()):
        if not items:
            continue
        if kind in _TEXTS:
            data = "".join(f"{text}\0" for text in items).encode("utf-8", "surrogateescape")
        else:
            letter = _LETTERS.get(kind, "B")
            data = struct.pack(f">{len(items)}{letter}", *items)
            store += bytes(-len(store) % struct.calcsize(letter))
        index.append(_ENTRY.pack(tag, kind, len(store), len(items)))
        store += data
    # The first entry points at a last one, which says how far back the signed entries reach.
    index.insert(0, _ENTRY.pack(region_tag, Kind.BINARY, len(store), _ENTRY.size))
    store += _ENTRY.pack(region_tag, Kind.BINARY, -len(index) * _ENTRY.size, _ENTRY.size)
    return _START.pack(_MAGIC, len(index), len(store)) + b"".join(index) + store
