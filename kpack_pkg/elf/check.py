"""Check a written binary against the six rules, knowing nothing of the layout that made it."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from kpack_pkg.elf import constants as c
from kpack_pkg.elf import pointers
from kpack_pkg.elf.headers import FileHeader, Section, SectionHeader, Segment
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.rules import layout_faults
from kpack_pkg.elf.wrappers import (
    HIPK_MAGIC,
    POINTER_AT,
    WRAPPER_SIZE,
    Wrapper,
    find_wrappers,
    marker_bytes,
)
from kpack_pkg.errors import FormatError, KpackError
from kpack_pkg.region import Region, same_bytes

_MOVABLE = (*c.LOADER_TABLES, c.SHT_NOTE, c.SHT_DYNAMIC)
_SYMBOL_TABLES = (c.SHT_SYMTAB, c.SHT_DYNSYM)


@lru_cache(maxsize=4)
def _structs(elf_class: int, byte_order: int) -> Any:
    from elftools.elf.structs import ELFStructs  # slow to import

    structs = ELFStructs(little_endian=byte_order == 1, elfclass=32 * elf_class)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs


def reread(region: Region) -> Image:
    """Parse the headers with pyelftools, so that a fault of our codec cannot hide itself."""
    from elftools.construct import ConstructError
    from elftools.elf import enums

    ident = region.read(0, 16, "the ELF header")
    structs = _structs(ident[4], ident[5])
    numbers: dict[str, Any] = {
        **enums.ENUM_E_TYPE,
        **enums.ENUM_E_MACHINE,
        **enums.ENUM_E_VERSION,
        **enums.ENUM_P_TYPE_BASE,
        **enums.ENUM_SH_TYPE_BASE,
    }

    def parse(layout: Any, fields: Sequence[str], offset: int, count: int) -> list[list[Any]]:
        stream = io.BytesIO(region.read(offset, count * layout.sizeof(), "a header table"))
        try:
            records = [layout.parse_stream(stream) for _ in range(count)]
        except ConstructError as error:
            raise FormatError(f"pyelftools cannot read its headers ({error})") from None
        values = [[record[field] for field in fields] for record in records]
        return [[numbers[v] if isinstance(v, str) else v for v in row] for row in values]

    header = FileHeader(ident, *parse(structs.Elf_Ehdr, FileHeader._fields[1:], 0, 1)[0])
    segments = parse(structs.Elf_Phdr, Segment._fields, header.e_phoff, header.e_phnum)
    fields = SectionHeader._fields
    count = header.e_shnum or parse(structs.Elf_Shdr, fields, header.e_shoff, 1)[0][5]
    sections = parse(structs.Elf_Shdr, fields, header.e_shoff, count)
    return Image(
        region, header, list(map(Segment._make, segments)), list(map(SectionHeader._make, sections))
    )


def marker_faults(image: Image, wrappers: Sequence[Wrapper]) -> Iterator[str]:
    """Rule 5."""
    section = image.find(c.MARKER_SECTION)
    if section is None:
        yield f"rule 5: it has no {c.MARKER_SECTION} section"
        return
    header = section.header
    if not header.is_alloc or image.offset_of(header.sh_addr, header.sh_size) != header.sh_offset:
        yield "rule 5: the marker is not mapped from the file"
    for wrapper in wrappers:
        if wrapper.magic != HIPK_MAGIC or wrapper.target != header.sh_addr:
            yield f"rule 5: the wrapper at {wrapper.address:#x} does not point at the marker"


def check_rewrite(
    before: Image, output: Region, marker: bytes | None, wrappers: Sequence[Wrapper]
) -> None:
    """Raise unless `output` is `before` under the rules, with this marker and these wrappers."""
    after = reread(output)
    faults = layout_faults(after)
    gone = (c.FATBIN_SECTION, c.MARKER_SECTION) if marker is not None else ()
    old, new = _by_name(before, gone), _by_name(after, gone)
    if [section.name for section in old] != [section.name for section in new]:
        faults.append("rule 4: sections were lost or added")
    else:
        comparison = _Comparison(before, after, dict(zip(old, new)), wrappers)
        faults += comparison.faults()
    if marker is not None:
        found = find_wrappers(after)
        faults += marker_faults(after, found)
        if marker_bytes(after) != marker or after.find(c.FATBIN_SECTION):
            faults.append("rule 5: the marker has not replaced the device code")
        if [(w.address, w.spare) for w in found] != [(w.address, w.spare) for w in wrappers]:
            faults.append("rule 5: the wrappers are not the ones that were planned")
        faults += _shrinkage(before, after, dict(zip(old, new)), len(marker))
    if faults:
        raise KpackError(f"the rewritten binary fails verification ({'; '.join(faults)})")


def _by_name(image: Image, left_out: Sequence[str]) -> list[Section]:
    kept = (section for section in image.sections[1:] if section.name not in left_out)
    return sorted(kept, key=lambda section: (section.name, section.header.sh_addr))


def _shrinkage(
    before: Image, after: Image, pairs: dict[Section, Section], marker_size: int
) -> Iterator[str]:
    fatbin = before.find(c.FATBIN_SECTION)
    moved = sum(len(old.addresses) for old, new in pairs.items() if old.addresses != new.addresses)
    slack = 2 * before.max_align + marker_size + moved
    if fatbin and after.region.size > before.region.size - fatbin.header.file_size + slack:
        yield "rule 6: the file has not shrunk by the size of its device code"


class _Comparison:
    """Rule 4: everything else is as it was."""

    def __init__(
        self,
        before: Image,
        after: Image,
        pairs: dict[Section, Section],
        wrappers: Sequence[Wrapper],
    ) -> None:
        self.before, self.after, self.pairs, self.wrappers = before, after, pairs, wrappers
        self.heirs = {old.number: new for old, new in pairs.items()}

    def faults(self) -> Iterator[str]:
        if self.before.header[:5] != self.after.header[:5]:
            yield "rule 4: the ELF header changed"
        for old, new in self.pairs.items():
            for fault in (*self._placement(old, new), *self._content(old, new)):
                yield f"rule 4: {old.name!r} {fault}"
        old_segments, new_segments = map(_described, (self.before, self.after))
        if old_segments - new_segments:
            yield "rule 4: a program header no longer describes its sections"

    def _placement(self, old: Section, new: Section) -> Iterator[str]:
        was, now = old.header, new.header
        if was.sh_flags != now.sh_flags or self._heir(was.sh_link) != now.sh_link:
            yield "has another header"
        if was.sh_addr != now.sh_addr and was.sh_type not in _MOVABLE and old.name != ".interp":
            yield "changed address"
        if not new.addresses:
            return
        if not any(
            load.p_vaddr <= new.addresses.start
            and new.addresses.stop <= load.p_vaddr + load.p_memsz
            and not now.permissions & _permissions(self.before, was.sh_addr) & ~load.p_flags
            for load in self.after.loads
        ) or (now.file_size and self.after.offset_of(now.sh_addr, now.sh_size) != now.sh_offset):
            yield "is not mapped as it was"
        page = self.before.page_size
        if old.name == c.BUILD_ID_SECTION and (
            was.sh_offset + was.sh_size <= page < now.sh_offset + now.sh_size
        ):
            yield "left the first page"

    def _heir(self, number: int) -> int:
        return self.heirs[number].number if number in self.heirs else 0

    def _content(self, old: Section, new: Section) -> Iterator[str]:
        kind = old.header.sh_type
        was, now = self.before.content(old), self.after.content(new)
        if kind == c.SHT_NOBITS:
            same = old.header.sh_size == new.header.sh_size and now.skip_zeros(0) == now.size
        elif old.number == self.before.names_index:
            same = now.size >= was.size and same_bytes(was.chunks(), now.sub(0, was.size))
        elif was.size != now.size:
            same = False
        elif kind in _SYMBOL_TABLES:
            same = self._same_symbols(old, new)
        elif kind == c.SHT_DYNAMIC:
            same = [self._moved(*entry) for entry in self.before.dynamic] == self.after.dynamic
        else:  # the extended indexes were compared with their symbols
            same = kind == c.SHT_SYMTAB_SHNDX or self._same_but_for_wrappers(old, was, now)
        if not same:
            yield "has other contents"

    def _moved(self, tag: int, value: int) -> tuple[int, int]:
        for old in self.before.of_type(*c.LOADER_TABLES):
            entry = c.LOADER_TABLES[old.header.sh_type], old.header.sh_addr
            if old.addresses and entry == (tag, value):
                return tag, self.pairs[old].header.sh_addr
        return tag, value

    def _same_but_for_wrappers(self, old: Section, was: Region, now: Region) -> bool:
        base = old.header.sh_offset
        edits = [(wrapper.offset - base, WRAPPER_SIZE) for wrapper in self.wrappers]
        edits += [
            (wrapper.record - base + POINTER_AT, pointers.RELA.size - POINTER_AT)
            for wrapper in self.wrappers
            if wrapper.record is not None
        ]
        at = 0
        for start, size in [*sorted(e for e in edits if 0 <= e[0] < was.size), (was.size, 0)]:
            if not same_bytes(was.sub(at, start - at).chunks(), now.sub(at, start - at)):
                return False
            at = start + size
        return True

    def _same_symbols(self, old: Section, new: Section) -> bool:
        marker = self.after.find(c.MARKER_SECTION)
        changes = set()
        for olds, news in zip(self.before.symbol_batches(old), self.after.symbol_batches(new)):
            changes |= {
                (a[3], b[3], b[4] - a[4], a[:3] == b[:3], a[5] == b[5]) for a, b in zip(olds, news)
            }
        for number, new_number, shift, same_name, same_size in changes:
            if number <= 0:
                right = same_size and (new_number, shift) == (number, 0)
            elif number in self.heirs:
                heir = self.heirs[number]
                moved = heir.header.sh_addr - self.before.sections[number].header.sh_addr
                right = same_size and (new_number, shift) == (heir.number, moved)
            else:
                right = marker is not None and new_number == marker.number
            if not (right and same_name):
                return False
        return True


def _permissions(image: Image, address: int) -> int:
    covering = [d for d in image.loads if d.p_vaddr <= address < d.p_vaddr + d.p_memsz]
    return covering[-1].p_flags if covering else 0


def _described(image: Image) -> set[tuple[int, int, int, str]]:
    """The program headers that start at a section, by that section's name."""
    starts = {
        (s.header.sh_addr, s.header.sh_offset): s.name for s in image.sections if s.header.file_size
    }
    return {
        (segment.p_type, segment.p_flags, segment.p_memsz, starts[place])
        for segment in image.segments
        if segment.p_type not in (c.PT_NULL, c.PT_LOAD, c.PT_PHDR, c.PT_GNU_PROPERTY)
        and (place := (segment.p_vaddr, segment.p_offset)) in starts
    }
