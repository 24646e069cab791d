"""Static libraries, read only far enough to find their members."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from kpack_pkg.base.errors import FormatError
from kpack_pkg.fs.region import Region

MAGIC = b"!<arch>\n"
_MEMBER = struct.Struct("16s32x10s2s")


def members(region: Region) -> Iterator[tuple[str, Region]]:
    """Yield each member with its short name, which for long names is an offset such as /12."""
    at = len(MAGIC)
    while at < region.size:
        name, size, end = region.unpack(_MEMBER, at, "a member's header")
        if end != b"`\n" or not size.strip().isdigit():
            raise FormatError(f"damaged: no member of the static library starts at offset {at}")
        member = region.sub(at + _MEMBER.size, int(size), "a member")
        yield name.decode("utf-8", "backslashreplace").rstrip(" /"), member
        at += _MEMBER.size + member.size + member.size % 2
