"""ELF's fixed-size records, in either class and byte order."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from kpack_pkg.elf import constants as c

MAGIC = b"\x7fELF"
_NARROW_SEGMENT = (
    *("p_type", "p_offset", "p_vaddr", "p_paddr"),
    *("p_filesz", "p_memsz", "p_flags", "p_align"),
)


class FileHeader(NamedTuple):
    e_ident: bytes
    e_type: int
    e_machine: int
    e_version: int
    e_entry: int
    e_phoff: int
    e_shoff: int
    e_flags: int
    e_ehsize: int
    e_phentsize: int
    e_phnum: int
    e_shentsize: int
    e_shnum: int
    e_shstrndx: int


class SectionHeader(NamedTuple):
    sh_name: int
    sh_type: int
    sh_flags: int
    sh_addr: int
    sh_offset: int
    sh_size: int
    sh_link: int
    sh_info: int
    sh_addralign: int
    sh_entsize: int

    @property
    def is_alloc(self) -> bool:
        return bool(self.sh_flags & c.SHF_ALLOC)

    @property
    def file_size(self) -> int:
        return 0 if self.sh_type in (c.SHT_NOBITS, c.SHT_NULL) else self.sh_size

    @property
    def memory_size(self) -> int:
        """What it takes of the address space. .tbss overlaps its neighbours and takes none."""
        thread_bss = self.sh_type == c.SHT_NOBITS and self.sh_flags & c.SHF_TLS
        return self.sh_size if self.is_alloc and not thread_bss else 0

    @property
    def permissions(self) -> int:
        """What its segment must allow."""
        write = c.PF_W if self.sh_flags & c.SHF_WRITE else 0
        return c.PF_R | write | (c.PF_X if self.sh_flags & c.SHF_EXECINSTR else 0)


class Section(NamedTuple):
    number: int
    name: str
    header: SectionHeader

    @property
    def addresses(self) -> range:
        return range(self.header.sh_addr, self.header.sh_addr + self.header.memory_size)


class Segment(NamedTuple):
    p_type: int
    p_flags: int
    p_offset: int
    p_vaddr: int
    p_paddr: int
    p_filesz: int
    p_memsz: int
    p_align: int


class Symbol(NamedTuple):
    st_name: int
    st_info: int
    st_other: int
    st_shndx: int
    st_value: int
    st_size: int


class Codec:
    """Packs and unpacks the records of one class and byte order."""

    def __init__(self, wide: bool, order: str) -> None:
        word = "Q" if wide else "I"
        self.wide = wide
        self.order = order
        self.file_header = struct.Struct(f"{order}16sHHI3{word}I6H")
        self.section = struct.Struct(f"{order}II4{word}II2{word}")
        self.segment = struct.Struct(f"{order}II6{word}")
        self.symbol = struct.Struct(order + ("IBBHQQ" if wide else "IIIBBH"))
        self.dynamic = struct.Struct(f"{order}2{word}")
        self.word = struct.Struct(order + word)

    # The 32-bit records have the same fields as the 64-bit ones, in another order.

    def segments(self, data: bytes) -> Iterator[Segment]:
        fields = Segment._fields if self.wide else _NARROW_SEGMENT
        return (Segment(**dict(zip(fields, row))) for row in self.segment.iter_unpack(data))

    def pack_segment(self, segment: Segment) -> bytes:
        return self.segment.pack(*(segment if self.wide else attrgetter(*_NARROW_SEGMENT)(segment)))

    def symbol_rows(self, data: bytes) -> Iterator[tuple[int, ...]]:
        """Plain tuples in the order of Symbol's fields: there may be millions."""
        rows = self.symbol.iter_unpack(data[: len(data) - len(data) % self.symbol.size])
        if self.wide:
            return rows
        return ((name, info, other, at, value, size) for name, value, size, info, other, at in rows)

    def pack_symbol(
        self, name: int, info: int, other: int, at: int, value: int, size: int
    ) -> bytes:
        if self.wide:
            return self.symbol.pack(name, info, other, at, value, size)
        return self.symbol.pack(name, value, size, info, other, at)


def is_elf(head: bytes) -> bool:
    return len(head) >= 7 and head[:4] == MAGIC and {head[4], head[5]} <= {1, 2} and head[6] == 1


@lru_cache(maxsize=4)
def codec_for(elf_class: int, byte_order: int) -> Codec:
    return Codec(elf_class == 2, "<" if byte_order == 1 else ">")
