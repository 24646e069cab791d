"""Check a stripped file against its original, knowing nothing of how it was made."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image
from kpack_pkg.fs.region import same_bytes

_TABLE_FIELDS = {"e_shoff": 0, "e_shnum": 0, "e_shstrndx": 0}


def strip_faults(before: Image, after: Image) -> Iterator[str]:
    """Every loaded byte and every global symbol must be what it was."""
    was, now = (image.header._replace(**_TABLE_FIELDS) for image in (before, after))  # type: ignore[arg-type]
    if was != now or before.segments != after.segments:
        yield "its headers changed"
        return
    old, new = ([s for s in image.sections if s.header.is_alloc] for image in (before, after))
    if old != new:
        yield "the headers of its loaded sections changed"
    extents = [(segment.p_offset, segment.p_filesz) for segment in before.segments]
    extents += ((section.header.sh_offset, section.header.file_size) for section in old)
    done = before.codec.file_header.size
    for start, size in sorted(extent for extent in extents if extent[1]):
        start, stop = max(start, done), start + size
        if start < stop:
            original = before.region.sub(start, stop - start)
            if not same_bytes(original.chunks(), after.region.sub(start, stop - start)):
                yield "its loaded bytes changed"
            done = stop
    if any(a != b for a, b in zip_longest(_global_symbols(before), _global_symbols(after))):
        yield "its global symbols changed"


def _global_symbols(image: Image) -> Iterator[tuple[object, ...]]:
    for table in image.of_type(c.SHT_SYMTAB):
        names = image.table(image.linked(table))
        section_names = {section.number: section.name for section in image.sections}
        for position, (name, info, other, number, value, size) in enumerate(image.symbols(table)):
            if info >> 4 != c.STB_LOCAL:
                text = names[name : names.find(b"\0", name)]
                is_in_place = position >= table.header.sh_info
                yield text, info, other, section_names.get(number, number), value, size, is_in_place
