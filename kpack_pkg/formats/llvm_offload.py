"""LLVM's offload binary, which the new offload driver puts in `.llvm.offloading`."""

from __future__ import annotations

import struct
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.fs.region import Region

MAGIC = b"\x10\xff\x10\xad"
_HEADER = struct.Struct("<4xIQQQ")
_ENTRY = struct.Struct("<8x4Q")
_STRING = struct.Struct("<QQ")


class OffloadImage(NamedTuple):
    triple: str
    arch: str
    offset: int
    size: int


def binary_size(region: Region) -> int:
    _, size, _, _ = region.unpack(_HEADER, 0, "an offload binary")
    if size < _HEADER.size:
        raise FormatError("damaged: an offload binary is shorter than its header")
    return region.sub(0, size, "an offload binary").size


def read_image(binary: Region) -> OffloadImage:
    version, _, entry_at, _ = binary.unpack(_HEADER, 0, "an offload binary")
    if version != 1:
        raise UnsupportedError(f"an offload binary has version {version}; we read version 1")
    strings_at, count, offset, size = binary.unpack(_ENTRY, entry_at, "an offload entry")

    def text(at: int) -> str:
        data = binary.peek(limits.ENTRY_ID_BYTES, at)
        return data.partition(b"\0")[0].decode("ascii", "backslashreplace")

    table = binary.read(strings_at, min(count, 256) * _STRING.size, "an offload entry")
    strings = {text(key): text(value) for key, value in _STRING.iter_unpack(table)}
    return OffloadImage(strings.get("triple", ""), strings.get("arch", ""), offset, size)
