"""The few facts that we need from a binary RPM's header."""

from __future__ import annotations

import os
import struct
from typing import Any, NamedTuple

from kpack_pkg.errors import FormatError
from kpack_pkg.fs.region import Region

_LEAD_SIZE = 96
_HEADER = struct.Struct(">3s5xII")
_ENTRY = struct.Struct(">IIII")
_INT32 = 4
_NAME, _VERSION, _RELEASE, _EPOCH, _REQUIRES = 1000, 1001, 1002, 1003, 1049
_FOLDER_INDEXES, _BASE_NAMES, _FOLDERS = 1116, 1117, 1118


class Package(NamedTuple):
    name: str
    version: str  # [epoch:]version-release
    requires: list[str]  # names, and whole rich relations
    files: frozenset[str]  # with no leading slash


def _header(region: Region, at: int) -> tuple[bytes, bytes]:
    magic, count, size = region.unpack(_HEADER, at, "an RPM header")
    if magic != b"\x8e\xad\xe8":
        raise FormatError("not an RPM package")
    index = region.read(at + _HEADER.size, count * _ENTRY.size, "an RPM header")
    return index, region.read(at + _HEADER.size + len(index), size, "an RPM header")


def read_package(region: Region) -> Package:
    signature = _HEADER.size + sum(map(len, _header(region, _LEAD_SIZE)))
    index, data = _header(region, _LEAD_SIZE + signature + -signature % 8)
    entries = {tag: rest for tag, *rest in _ENTRY.iter_unpack(index)}

    def values(tag: int) -> list[Any]:
        kind, offset, count = entries.get(tag, (0, 0, 0))
        if kind == _INT32:
            return list(struct.unpack_from(f">{count}I", data, offset))
        return [os.fsdecode(text) for text in data[offset:].split(b"\0", count)[:count]]

    epoch = "".join(f"{number}:" for number in values(_EPOCH))
    folders = values(_FOLDERS)
    files = zip(values(_FOLDER_INDEXES), values(_BASE_NAMES))
    return Package(
        values(_NAME)[0],
        f"{epoch}{values(_VERSION)[0]}-{values(_RELEASE)[0]}",
        values(_REQUIRES),
        frozenset((folders[number] + name).lstrip("/") for number, name in files),
    )
