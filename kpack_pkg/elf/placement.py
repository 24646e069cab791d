"""Give a finished draft its file offsets, and describe the output as a list of pieces."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Union

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf import pointers
from kpack_pkg.elf.draft import Draft, Load, Part
from kpack_pkg.elf.headers import SectionHeader, Segment
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.movable import require_movable_trailer

_FOLLOW_THEIR_SECTION = (c.PT_INTERP, c.PT_NOTE, c.PT_GNU_PROPERTY, c.PT_DYNAMIC)


class Copy(NamedTuple):
    offset: int
    source: int
    size: int


class Literal(NamedTuple):
    offset: int
    data: bytes


class Symbols(NamedTuple):
    """A symbol table of the input, to be renumbered as it is copied."""

    offset: int
    section: int
    extended_offset: int | None


class Content(NamedTuple):
    """The content of a replaced section, which may still change after the layout is fixed."""

    offset: int
    section: int


Piece = Union[Copy, Literal, Symbols, Content]


class Layout(NamedTuple):
    size: int
    pieces: tuple[Piece, ...]  # a later one covers an earlier one; the rest is zeros
    numbers: tuple[int, ...]  # each input section's number in the output
    shifts: Mapping[int, int]  # how far an input section moved, where it did with its content
    replaced: Mapping[int, range]  # the new addresses of each replaced section


def place(draft: Draft) -> Layout:
    try:
        return _Placement(draft).layout()
    except struct.error:
        raise FormatError("damaged: its headers hold values that are out of range") from None


def pack_section_table(
    image: Image, headers: Sequence[SectionHeader], names_index: int, offset: int, **fields: int
) -> tuple[bytes, bytes]:
    """Return the ELF header and the section header table, with extended numbering if needed."""
    many, far = len(headers) >= c.SHN_LORESERVE, names_index >= c.SHN_LORESERVE
    null = headers[0]._replace(sh_size=len(headers) * many, sh_link=names_index * far)
    header = image.header._replace(
        e_shoff=offset,
        e_shentsize=image.codec.section.size,
        e_shnum=0 if many else len(headers),
        e_shstrndx=c.SHN_XINDEX if far else names_index,
        **fields,  # type: ignore[arg-type]
    )
    table = b"".join(image.codec.section.pack(*row) for row in (null, *headers[1:]))
    return image.codec.file_header.pack(*header), table


class _Placement:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.image = draft.image
        self.order = _section_order(draft.parts)
        new_numbers = {part.origin.number: number for number, part in enumerate(self.order)}
        self.numbers = tuple(
            new_numbers[draft.edits.removed.get(old, old)]
            for old in range(len(self.image.sections))
        )
        self.names: bytes | None = None  # the section names, if they grew
        self.load_offsets: dict[Load, int] = {}
        self.end = 0

    def layout(self) -> Layout:
        image, codec = self.image, self.image.codec
        self._name_sections()
        self._assign_offsets()
        table_offset = c.align_up(self.end, codec.word.size)
        segments = self._segments()
        header, table = pack_section_table(
            image,
            [self._section_header(part) for part in self.order],
            self.numbers[image.names_index],
            table_offset,
            e_phoff=codec.file_header.size,
            e_phnum=len(segments),
        )
        trailer = _trailer(image)
        size = table_offset + len(table) + len(trailer)
        if size > image.region.size + limits.GROWTH_BYTES:
            raise LimitError(f"it would grow past the limit of {limits.GROWTH_BYTES} bytes")
        if trailer and trailer.stop != size:
            require_movable_trailer(image, trailer)
        pieces = (
            *self._segment_bytes(),
            *self._section_bytes(),
            *self._dynamic_entries(),
            *self._patches(),
            Literal(0, header + b"".join(map(codec.pack_segment, segments))),
            Literal(table_offset, table),
            Copy(table_offset + len(table), trailer.start, len(trailer)),
        )
        shifts = {p.origin.number: p.shift for p in self.order if p.shift and not p.is_replaced}
        replaced = {p.origin.number: range(p.start, p.end) for p in self.order if p.is_replaced}
        return Layout(
            size=size, pieces=pieces, numbers=self.numbers, shifts=shifts, replaced=replaced
        )

    def _part(self, old_number: int) -> Part:
        return self.order[self.numbers[old_number]]

    def _name_sections(self) -> None:
        names = self._part(self.image.names_index)
        for number, edit in self.draft.edits.replaced.items():
            table, name = self.names or self.image.table(names.origin), edit.name.encode() + b"\0"
            if name not in table:
                self.names = table = table + name
                names.header = names.header._replace(sh_size=len(table))
            part = self._part(number)
            part.header = part.header._replace(sh_name=table.index(name))

    def _assign_offsets(self) -> None:
        for load in self.draft.loads:
            self.load_offsets[load] = self.end + (load.start - self.end) % load.align
            self.end = self.load_offsets[load] + load.file_end - load.start
        for part in sorted(self.order[1:], key=lambda part: part.origin.header.sh_offset):
            header = part.header
            if header.is_alloc:
                offset = self._offset_at(part.start, clip=True)
            else:
                # No stricter than the input was, or the file could grow.
                kept = header.sh_offset & -header.sh_offset
                offset = c.align_up(self.end, max(min(header.sh_addralign, kept), 1))
                self.end = offset + header.file_size
            part.header = header._replace(sh_offset=offset)

    def _offset_at(self, address: int, clip: bool = False) -> int:
        """With `clip`, an address with no bytes behind it still gets an offset in its segment."""
        loads = self.draft.loads
        load = next((load for load in reversed(loads) if load.start <= address), loads[0])
        address = min(address, load.file_end) if clip else address
        return self.load_offsets[load] + max(address - load.start, 0)

    def _section_header(self, part: Part) -> SectionHeader:
        header = part.header
        if part.origin.number == 0:
            return header
        if header.sh_link:
            header = header._replace(sh_link=self.numbers[self.image.linked(part.origin).number])
        if header.sh_flags & c.SHF_INFO_LINK or header.sh_type in (c.SHT_RELA, c.SHT_REL):
            if header.sh_info >= len(self.numbers):
                raise FormatError(f"damaged: {part.origin.name!r} names a missing section")
            header = header._replace(sh_info=self.numbers[header.sh_info])
        return header

    def _segments(self) -> list[Segment]:
        loads = [
            Segment(
                p_type=c.PT_LOAD,
                p_flags=load.flags,
                p_offset=offset,
                p_vaddr=load.start,
                p_paddr=max(load.start + load.physical_shift, 0),
                p_filesz=load.file_end - load.start,
                p_memsz=load.end - load.start,
                p_align=load.align,
            )
            for load, offset in self.load_offsets.items()
        ]
        leading = self.image.segments[: self.image.segments.index(self.image.loads[0])]
        before: list[Segment] = []
        after: list[Segment] = []
        for segment in self.draft.others:
            first = segment in leading or segment.p_type in (c.PT_PHDR, c.PT_INTERP)
            (before if first else after).append(self._follow(segment))
        return [*before, *loads, *after]

    def _follow(self, segment: Segment) -> Segment:
        """Keep a program header that is not a PT_LOAD with what it describes."""
        codec, address = self.image.codec, segment.p_vaddr
        properties = self.image.find(".note.gnu.property")
        if segment.p_type == c.PT_PHDR:
            size = (len(self.draft.loads) + len(self.draft.others)) * codec.segment.size
            segment = segment._replace(p_filesz=size, p_memsz=size)
            address = self.draft.loads[0].start + codec.file_header.size
        elif segment.p_type == c.PT_GNU_PROPERTY and properties:
            address = self._part(properties.number).start  # patchelf 0.14 leaves it stale
        elif not segment.p_offset and not address:
            return segment
        else:
            for part in self.order:
                old = part.origin.header
                if not old.is_alloc and not address and old.sh_offset == segment.p_offset:
                    return segment._replace(p_offset=part.header.sh_offset)  # RISC-V attributes
                if segment.p_type in _FOLLOW_THEIR_SECTION and address in part.origin.addresses:
                    address += part.shift
                    break
        return segment._replace(
            p_offset=self._offset_at(address),
            p_vaddr=address,
            p_paddr=max(segment.p_paddr + address - segment.p_vaddr, 0),
        )

    def _segment_bytes(self) -> Iterator[Piece]:
        """Whole segments, as they may hold bytes that no section claims."""
        for old in self.image.loads:
            for load, offset in self.load_offsets.items():
                start = max(old.p_vaddr, load.start)
                stop = min(old.p_vaddr + old.p_filesz, load.file_end)
                for span in _without(range(start, stop), self.draft.vacated):
                    source = old.p_offset + span.start - old.p_vaddr
                    yield Copy(offset + span.start - load.start, source, len(span))

    def _section_bytes(self) -> Iterator[Piece]:
        vacated = set(self.draft.vacated)
        for part in self.order:
            old, offset = part.origin.header, part.header.sh_offset
            if part.is_replaced:
                yield Content(offset, part.origin.number)
            elif self.names and part.origin.number == self.image.names_index:
                yield Literal(offset, self.names)
            elif tail := self.draft.edits.grown.get(part.origin.number):
                yield Copy(offset, old.sh_offset, old.sh_size)
                yield Literal(offset + old.sh_size, tail)
            elif old.sh_type in (c.SHT_SYMTAB, c.SHT_DYNSYM):
                extended = self.image.extended_indexes(part.origin)
                extended_offset = self._part(extended.number).header.sh_offset if extended else None
                yield Symbols(offset, part.origin.number, extended_offset)
            elif old.sh_type != c.SHT_SYMTAB_SHNDX and (
                part.origin.addresses in vacated or not old.is_alloc
            ):
                yield Copy(offset, old.sh_offset if old.file_size else 0, old.file_size)

    def _dynamic_entries(self) -> Iterator[Piece]:
        moved = {
            (c.LOADER_TABLES[part.header.sh_type], part.origin.header.sh_addr): part.start
            for part in self.order
            if part.shift and self.draft.is_table(part)
        }
        for part in self.order:
            if part.header.sh_type == c.SHT_STRTAB and self.draft.is_table(part):
                moved[c.DT_STRSZ, part.origin.header.sh_size] = part.header.sh_size
        entries = self.draft.edits.dynamic or self.image.dynamic
        followed = [(tag, moved.get((tag, value), value)) for tag, value in entries]
        if followed != self.image.dynamic:
            dynamic = self._part(self.image.of_type(c.SHT_DYNAMIC)[0].number)
            followed += [(0, 0)] if self.draft.edits.dynamic else []
            table = b"".join(self.image.codec.dynamic.pack(*entry) for entry in followed)
            yield Literal(dynamic.header.sh_offset, table)

    def _patches(self) -> Iterator[Piece]:
        edits = self.draft.edits
        for patch in edits.patches:
            yield self._patch(patch.address, patch.data)
        relative = pointers.machine_of(self.image).relative if edits.points else 0
        for point in edits.points:
            target = self._part(point.section).start + point.offset
            yield self._patch(point.address, pointers.WORD.pack(target))
            if point.record is not None:  # a symbolic one becomes relative: nothing may take over
                yield self._patch(point.record, pointers.RELA.pack(point.address, relative, target))

    def _patch(self, address: int, data: bytes) -> Literal:
        section = self.image.section_at(address)
        start = self._part(section.number).header.sh_offset
        return Literal(start + address - section.header.sh_addr, data)


def _section_order(parts: Sequence[Part]) -> list[Part]:
    """Rule 1: the loaded sections by address, then the others as they were."""
    loaded = [part for part in parts[1:] if part.header.is_alloc]
    keys = {part: part.start for part in loaded}
    for part, following in zip(loaded, loaded[1:]):
        if part.header.sh_size and not part.header.memory_size and not following.shift:
            keys[part] = min(part.start, following.start)  # .tbss may be aligned past it
    loaded.sort(key=keys.__getitem__)
    return [parts[0], *loaded, *(part for part in parts[1:] if not part.header.is_alloc)]


def _without(span: range, gaps: Sequence[range]) -> Iterator[range]:
    start = span.start
    for gap in sorted(gaps, key=lambda gap: gap.start):
        if gap.start > start and start < span.stop:
            yield range(start, min(gap.start, span.stop))
        start = max(start, gap.stop)
    if start < span.stop:
        yield range(start, span.stop)


def _trailer(image: Image) -> range:
    """Bytes that someone appended to the file. They stay at its end."""
    header = image.header
    end = max(
        header.e_shoff + len(image.sections) * header.e_shentsize,
        header.e_phoff + header.e_phnum * header.e_phentsize,
        *(load.p_offset + load.p_filesz for load in image.loads if load.p_filesz),
        *(s.header.sh_offset + s.header.file_size for s in image.sections if s.header.file_size),
    )
    size = image.region.size
    return range(end, size) if image.region.skip_zeros(end) < size else range(0)
