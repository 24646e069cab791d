"""What is known not to depend on its place. Nothing else ever moves."""

from __future__ import annotations

import re
import struct

from kpack_pkg.base.errors import UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.headers import Section
from kpack_pkg.elf.image import Image
from kpack_pkg.formats.notes import read_notes

# These owners' notes are found through the headers, and hold no address. Some others, such as
# those of sanitizers and crash reporters, hold the distance to a variable.
_NOTE_OWNERS = (b"GNU", b"FDO", b"Go", b"Android")
_LONGEST_TRAILER = 1 << 16


def is_plain_note(image: Image, section: Section) -> bool:
    if section.header.sh_type != c.SHT_NOTE:
        return False
    notes = read_notes(image.table(section), image.codec.order)
    return all(note.owner.rstrip(b"\0") in _NOTE_OWNERS for note in notes)


def require_movable_trailer(image: Image, trailer: range) -> None:
    """Appended data moves with the end of the file, which breaks any file offset in it.

    So refuse it if it holds a number that could be one, in binary or in decimal. A long
    trailer nearly always does.
    """
    offsets = range(trailer.start, trailer.stop + 1)
    data = image.region.peek(_LONGEST_TRAILER, trailer.start)
    numbers = [int(digits) for digits in re.findall(rb"(?<!\d)\d{1,20}(?!\d)", data)]
    for layout in map(struct.Struct, ("<I", ">I", "<Q", ">Q")):
        numbers += (layout.unpack_from(data, at)[0] for at in range(len(data) - layout.size + 1))
    if len(trailer) > _LONGEST_TRAILER or any(number in offsets for number in numbers):
        raise UnsupportedError(
            f"the {len(trailer)} bytes that were appended to it would move, and may hold file "
            "offsets, as a zip does; append them after this step"
        )
