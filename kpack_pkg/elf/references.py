"""Find whatever depends on the address of a section."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.elf import constants as c
from kpack_pkg.elf import instructions, pointers
from kpack_pkg.elf.headers import Section
from kpack_pkg.elf.image import Image, rows, string_at
from kpack_pkg.fs.region import CHUNK

# What may be a plain number counts only this close to the start of something. Over a gigabyte
# of addresses, any wider net would catch ordinary constants.
_NEAR = 256
# The linker ties these to whichever section is next to them.
_BOUNDARIES = frozenset(["_end", "end", "_edata", "edata", "_etext", "etext", "__bss_start"])


class Reference(NamedTuple):
    address: int  # of what refers
    section: Section  # what it refers to


class _Watched:
    def __init__(self, sections: Sequence[Section], starts: Collection[int]) -> None:
        self.sections = sorted(sections, key=lambda section: section.header.sh_addr)
        self.edges = [edge for s in self.sections for edge in (s.addresses.start, s.addresses.stop)]
        self.span = range(self.edges[0], self.edges[-1])
        self.starts = sorted({*starts, *self.edges[::2]})

    def holds(self, address: int) -> bool:
        return bisect_right(self.edges, address) % 2 == 1

    def section(self, address: int) -> Section:
        return self.sections[bisect_right(self.edges, address) // 2]

    def distance(self, address: int) -> int:
        return address - self.starts[bisect_right(self.starts, address) - 1]


def references(
    image: Image, sections: Sequence[Section], starts: Collection[int] = ()
) -> Iterator[Reference]:
    """Yield the references into `sections`, and the relocations that write into them.

    `starts` are the addresses at which further objects start within them.
    """
    watched = _Watched(sections, starts)
    for relocation in pointers.relocations(image, watched.span, watched.span):
        for address in (relocation.address, relocation.target or 0):
            if watched.holds(address):
                yield Reference(relocation.address, watched.section(address))
    for use in instructions.uses(image, watched.span, watched.holds):
        if use.is_certain or watched.distance(use.target) < _NEAR:
            yield Reference(use.address, watched.section(use.target))
    if image.header.e_type == c.ET_EXEC:
        yield from _in_data(image, watched)


def _in_data(image: Image, watched: _Watched) -> Iterator[Reference]:
    """A program at a fixed address has no relocations for its pointers."""
    size = pointers.WORD.size
    for section in image.of_type(c.SHT_PROGBITS):
        header = section.header
        if not header.is_alloc or header.sh_flags & c.SHF_EXECINSTR or section in watched.sections:
            continue
        content, near = image.content(section), _NEAR if header.sh_flags & c.SHF_WRITE else 1
        for offset in range(-header.sh_addr % size, content.size, CHUNK):
            for index, (word,) in enumerate(rows(pointers.WORD, content.peek(CHUNK, offset))):
                if word in watched.span and watched.holds(word) and watched.distance(word) < near:
                    yield Reference(header.sh_addr + offset + index * size, watched.section(word))


def exported(image: Image, sections: Collection[Section]) -> Iterator[tuple[str, Section]]:
    """The symbols in `sections` that other files can use."""
    by_number = {section.number: section for section in sections}
    for table in image.of_type(c.SHT_DYNSYM):
        for name, info, _, number, value, _ in image.symbols(table):
            if number in by_number and info >> 4 and value in by_number[number].addresses:
                text = string_at(image.content(image.linked(table)).peek(1024, name), 0)
                if text not in _BOUNDARIES:
                    yield text, by_number[number]
