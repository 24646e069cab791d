"""The section table of a Windows PE file."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from kpack_pkg.fs.region import Region

_SIGNATURE_OFFSET = struct.Struct("<60xI")
_FILE_HEADER = struct.Struct("<6xH12xH2x")
_SECTION = struct.Struct("<8sI4xII16x")


def is_pe(region: Region) -> bool:
    head = region.peek(_SIGNATURE_OFFSET.size)
    return (
        head.startswith(b"MZ")
        and len(head) == _SIGNATURE_OFFSET.size
        and region.peek(4, _SIGNATURE_OFFSET.unpack(head)[0]) == b"PE\0\0"
    )


def sections(region: Region) -> Iterator[tuple[str, int, int]]:
    """Yield each section's name, cut to eight characters by the format, its offset and size."""
    (at,) = region.unpack(_SIGNATURE_OFFSET, 0, "the DOS header")
    count, optional_size = region.unpack(_FILE_HEADER, at, "the PE header")
    start = at + _FILE_HEADER.size + optional_size
    table = region.read(start, count * _SECTION.size, "the section table")
    for name, used, stored, offset in _SECTION.iter_unpack(table):
        yield name.rstrip(b"\0").decode("latin-1"), offset, min(used or stored, stored)
