"""The records in an ELF note section."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from kpack_pkg.base.errors import FormatError


class Note(NamedTuple):
    owner: bytes  # with its closing zero
    kind: int
    content: bytes


def read_notes(section: bytes, order: str = "<") -> Iterator[Note]:
    header, at = struct.Struct(f"{order}III"), 0
    while at + header.size <= len(section):
        owner_size, size, kind = header.unpack_from(section, at)
        owner_at = at + header.size
        start = owner_at + owner_size + -owner_size % 4
        if start + size > len(section):
            raise FormatError("truncated: a note runs past its section")
        if owner_size or size:  # else it is padding
            yield Note(
                section[owner_at : owner_at + owner_size], kind, section[start : start + size]
            )
        at = start + size + -size % 4
