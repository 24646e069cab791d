"""Where functions start and end, according to the unwind tables, which survive stripping."""

from __future__ import annotations

import struct
from bisect import bisect_right

from kpack_pkg.elf.image import Image, rows

# The one encoding that linkers use: version 1, and 32-bit offsets from the table's start.
_HEADER, _USUAL = struct.Struct("<4s4xI"), b"\x01\x1b\x03\x3b"
_PAIR = struct.Struct("<ii")
_LENGTH_AT = 12  # in an FDE


class Functions:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._rows: list[tuple[int, ...]] = []
        self._base = 0
        section = image.find(".eh_frame_hdr")
        table = image.table(section) if section else b""
        if section and table.startswith(_USUAL) and len(table) >= _HEADER.size:
            self._base = section.header.sh_addr
            _, count = _HEADER.unpack_from(table)
            self._rows = list(rows(_PAIR, table[_HEADER.size :][: count * _PAIR.size]))

    def start_of(self, address: int) -> int | None:
        """The start of the function that holds `address`, if the tables know of one."""
        index = bisect_right(self._rows, (address - self._base, 1 << 32)) - 1
        if index < 0:
            return None
        start, entry = (self._base + offset for offset in self._rows[index])
        at = self._image.offset_of(entry + _LENGTH_AT, 4)
        length = 0 if at is None else int.from_bytes(self._image.region.read(at, 4), "little")
        return start if address < start + length else None
