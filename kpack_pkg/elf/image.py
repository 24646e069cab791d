"""A read-only view of an ELF file: headers in memory, contents on demand."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, takewhile

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.headers import (
    Codec,
    FileHeader,
    Section,
    SectionHeader,
    Segment,
    Symbol,
    codec_for,
    is_elf,
)
from kpack_pkg.fs.region import Region

_SYMBOLS_PER_BATCH = 1 << 14
_NAME_BYTES = 4096


class Image:
    def __init__(
        self,
        region: Region,
        header: FileHeader,
        segments: Sequence[Segment],
        section_headers: Sequence[SectionHeader],
    ) -> None:
        self.region = region
        self.header = header
        self.codec: Codec = codec_for(header.e_ident[4], header.e_ident[5])
        self.segments = segments
        self.loads = [segment for segment in segments if segment.p_type == c.PT_LOAD]
        self.names_index = header.e_shstrndx
        names = b""
        if section_headers:
            if self.names_index == c.SHN_XINDEX:
                self.names_index = section_headers[0].sh_link
            if self.names_index >= len(section_headers):
                raise FormatError("damaged: the ELF header names a section that is not there")
            names = self.table(Section(0, "the section names", section_headers[self.names_index]))
        self.sections = [
            Section(number, string_at(names, row.sh_name, _NAME_BYTES), row)
            for number, row in enumerate(section_headers)
        ]

    @classmethod
    def parse(cls, region: Region) -> Image:
        ident = region.peek(16)
        if not is_elf(ident):
            raise FormatError("not an ELF file")
        codec = codec_for(ident[4], ident[5])
        header = FileHeader._make(region.unpack(codec.file_header, 0, "the ELF header"))
        if (header.e_phnum and header.e_phentsize != codec.segment.size) or (
            header.e_shoff and header.e_shentsize != codec.section.size
        ):
            raise FormatError("damaged: the ELF header gives wrong sizes for its tables")
        table = b""
        if header.e_phnum:
            size = header.e_phnum * codec.segment.size
            table = region.read(header.e_phoff, size, "the program header table")
        segments = list(codec.segments(table))
        table = b""
        if header.e_shoff:
            what = "the section header table"
            null = SectionHeader._make(region.unpack(codec.section, header.e_shoff, what))
            count = header.e_shnum or null.sh_size
            if count > limits.SECTIONS:
                raise LimitError(f"it has {count} sections, past the limit of {limits.SECTIONS}")
            table = region.read(header.e_shoff, count * codec.section.size, what)
        rows = list(map(SectionHeader._make, codec.section.iter_unpack(table)))
        return cls(region, header, segments, rows)

    def find(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    @cached_property
    def _by_address(self) -> tuple[list[int], list[Section]]:
        loaded = sorted((s for s in self.sections if s.addresses), key=lambda s: s.header.sh_addr)
        return [section.header.sh_addr for section in loaded], loaded

    def section_at(self, address: int) -> Section:
        starts, loaded = self._by_address
        index = bisect_right(starts, address) - 1
        if index < 0 or address not in loaded[index].addresses:
            raise FormatError(f"damaged: no section holds the address {address:#x}")
        return loaded[index]

    def is_mapped(self, section: Section) -> bool:
        """Whether its bytes in the file are the ones at its address."""
        header = section.header
        return header.is_alloc and (
            self.offset_of(header.sh_addr, header.sh_size) == header.sh_offset
        )

    def of_type(self, *types: int) -> list[Section]:
        return [section for section in self.sections if section.header.sh_type in types]

    def has_segment(self, p_type: int) -> bool:
        return any(segment.p_type == p_type for segment in self.segments)

    def linked(self, section: Section) -> Section:
        if section.header.sh_link >= len(self.sections):
            raise FormatError(f"damaged: {section.name!r} links to a section that is not there")
        return self.sections[section.header.sh_link]

    def content(self, section: Section) -> Region:
        size = section.header.file_size
        return self.region.sub(section.header.sh_offset if size else 0, size, repr(section.name))

    def table(self, section: Section) -> bytes:
        """A section that has to be in memory whole."""
        content = self.content(section)
        if content.size > limits.TABLE_BYTES:
            raise LimitError(f"{section.name!r} is past the limit of {limits.TABLE_BYTES} bytes")
        return content.read()

    def offset_of(self, address: int, size: int = 1) -> int | None:
        """Where `size` bytes at `address` are mapped from, if from the file."""
        for load in reversed(self.loads):  # a later mapping covers an earlier one
            if load.p_vaddr <= address <= load.p_vaddr + load.p_filesz - size:
                return load.p_offset + address - load.p_vaddr
        return None

    @property
    def page_size(self) -> int:
        """The largest page that this file can be loaded with."""
        return max(4096, min((load.p_align for load in self.loads), default=0))

    @property
    def max_align(self) -> int:
        return max([self.page_size, *(load.p_align for load in self.loads)])

    @property
    def is_device_code(self) -> bool:
        return self.header.e_machine in (c.EM_AMDGPU, c.EM_CUDA)

    @property
    def is_debug_file(self) -> bool:
        """Whether this is the half that `strip` keeps aside: headers, but no program."""
        return any(
            section.header.sh_flags & c.SHF_EXECINSTR or section.name == ".dynamic"
            for section in self.of_type(c.SHT_NOBITS)
        ) and not any(
            section.header.sh_flags & c.SHF_EXECINSTR for section in self.of_type(c.SHT_PROGBITS)
        )

    @property
    def is_host_binary(self) -> bool:
        """Whether this is an executable or shared library that Linux could load."""
        return (
            self.header.e_type in (c.ET_EXEC, c.ET_DYN)
            and bool(self.loads)
            and not self.is_device_code
            and not self.is_debug_file
        )

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        """(tag, value) for each entry of the dynamic section."""
        entries: list[tuple[int, int]] = []
        for section in self.of_type(c.SHT_DYNAMIC)[:1]:
            table = rows(self.codec.dynamic, self.table(section))
            entries += ((tag, value) for tag, value in takewhile(lambda row: row[0], table))
        return entries

    def dynamic_strings(self, *tags: int) -> list[str]:
        offsets = [value for tag, value in self.dynamic if tag in tags]
        if not offsets:
            return []
        strings = self.content(self.linked(self.of_type(c.SHT_DYNAMIC)[0]))
        return [string_at(strings.peek(1 << 16, offset), 0) for offset in offsets]

    def symbol(self, table: Section, index: int) -> Symbol:
        size = self.codec.symbol.size
        data = self.content(table).read(index * size, size, "a symbol")
        return Symbol._make(next(self.codec.symbol_rows(data)))

    def extended_indexes(self, table: Section) -> Section | None:
        """Where a symbol table keeps the section numbers that pass 16 bits."""
        candidates = self.of_type(c.SHT_SYMTAB_SHNDX)
        return next((s for s in candidates if s.header.sh_link == table.number), None)

    def symbol_batches(self, table: Section) -> Iterator[list[tuple[int, ...]]]:
        """Symbol rows, with st_shndx as a full section number, or negated where it is reserved."""
        extended = self.extended_indexes(table)
        step = _SYMBOLS_PER_BATCH
        for batch, data in enumerate(self.content(table).chunks(step * self.codec.symbol.size)):
            symbols = list(self.codec.symbol_rows(data))
            for at, (name, info, other, index, value, size) in enumerate(symbols):
                if index >= c.SHN_LORESERVE:
                    number = -index
                    if index == c.SHN_XINDEX and extended:
                        word = self.content(extended).read(4 * (batch * step + at), 4)
                        (number,) = struct.unpack(self.codec.order + "I", word)
                    symbols[at] = name, info, other, number, value, size
            yield symbols

    def symbols(self, table: Section) -> Iterator[tuple[int, ...]]:
        return chain.from_iterable(self.symbol_batches(table))


def rows(layout: struct.Struct, data: bytes) -> Iterator[tuple[int, ...]]:
    """Every whole record in `data`."""
    return layout.iter_unpack(memoryview(data)[: len(data) - len(data) % layout.size])


def string_at(table: bytes, offset: int, longest: int = 1 << 20) -> str:
    end = table.find(b"\0", offset, offset + longest)
    return table[offset : end if end >= 0 else offset + longest].decode("utf-8", "surrogateescape")
