"""Write the file that a layout describes."""

from __future__ import annotations

import os
import struct

from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.edits import Edits
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.placement import Content, Copy, Layout, Literal, Symbols
from kpack_pkg.fs.region import write_at


def emit(image: Image, edits: Edits, layout: Layout, fd: int) -> None:
    os.ftruncate(fd, layout.size)
    for piece in layout.pieces:
        if isinstance(piece, Copy):
            write_at(fd, piece.offset, image.region.sub(piece.source, piece.size).chunks())
        elif isinstance(piece, Literal):
            write_at(fd, piece.offset, [piece.data])
        elif isinstance(piece, Content):
            write_at(fd, piece.offset, edits.replaced[piece.section].chunks())
        else:
            _emit_symbols(image, edits, layout, piece, fd)


def _emit_symbols(image: Image, edits: Edits, layout: Layout, piece: Symbols, fd: int) -> None:
    offset, extended_offset = piece.offset, piece.extended_offset
    numbers, shifts, pack = layout.numbers, layout.shifts, image.codec.pack_symbol
    replaced = {**layout.replaced, **{n: layout.replaced[s] for n, s in edits.removed.items()}}
    places = {number: edit.places for number, edit in edits.replaced.items()}
    for batch in image.symbol_batches(image.sections[piece.section]):
        records = []
        extended = [0] * len(batch)
        try:
            for at, (name, info, other, number, value, size) in enumerate(batch):
                if number in replaced:
                    whole = range(len(replaced[number]))
                    place = places.get(number, {}).get(value, whole)
                    value, size = replaced[number].start + place.start, min(size, len(place))
                elif number in shifts:
                    value += shifts[number]
                if number >= 0 and numbers[number] >= c.SHN_LORESERVE:
                    extended[at], number = numbers[number], -c.SHN_XINDEX
                shndx = -number if number < 0 else numbers[number]
                records.append(pack(name, info, other, shndx, value, size))
        except (IndexError, struct.error):
            raise FormatError("damaged: a symbol lies outside its section") from None
        offset = write_at(fd, offset, [b"".join(records)])
        if extended_offset is not None:
            words = struct.pack(f"{image.codec.order}{len(extended)}I", *extended)
            extended_offset = write_at(fd, extended_offset, [words])
        elif any(extended):
            raise UnsupportedError(
                "a symbol's section would get a number past 65,279, which its table cannot hold"
            )
