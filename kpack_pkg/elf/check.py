"""Check a written binary against its input and its edits, knowing nothing of the layout.

Whatever no edit names must be as it was. docs/elf-layout.md numbers the rules.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from kpack_pkg.base.errors import KpackError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf import pointers
from kpack_pkg.elf.edits import Edits
from kpack_pkg.elf.headers import Section
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.reread import reread
from kpack_pkg.elf.rules import layout_faults
from kpack_pkg.fs.region import Region, same_bytes

_MOVABLE = (*c.LOADER_TABLES, c.SHT_NOTE, c.SHT_DYNAMIC)
_SYMBOL_TABLES = (c.SHT_SYMTAB, c.SHT_DYNSYM)
_KEPT_FIELDS = ("e_ident", "e_type", "e_machine", "e_version", "e_entry", "e_flags")


def check_rewrite(before: Image, output: Region, edits: Edits) -> Image:
    """Return `output` as an image, or raise unless it is `before` with `edits`, under the rules."""
    after = reread(output)
    refuse_faults([*layout_faults(after), *_Comparison(before, after, edits).faults()])
    return after


def refuse_faults(faults: Collection[str]) -> None:
    if faults:
        raise KpackError(f"the rewritten binary fails verification ({'; '.join(faults)})")


def _by_name(sections: Iterable[Section]) -> list[Section]:
    real = (section for section in sections if section.number)
    return sorted(real, key=lambda section: (section.name, section.header.sh_addr))


class _Comparison:
    def __init__(self, before: Image, after: Image, edits: Edits) -> None:
        self.before, self.after, self.edits = before, after, edits
        self.kept: dict[int, Section] = {}  # the input's section number -> the output's section
        self.replaced: dict[int, Section] = {}
        self.patches: dict[int, dict[int, bytes]] = {}  # section -> offset in it -> new bytes

    def faults(self) -> Iterator[str]:
        before, after = self.before, self.after
        if not self._pair_sections():
            yield "rule 4: sections were lost or added"
            return
        self._expect_patches()
        if any(getattr(before.header, f) != getattr(after.header, f) for f in _KEPT_FIELDS):
            yield "rule 4: the ELF header changed"
        for number, new in self.kept.items():
            old = before.sections[number]
            yield from (f"rule 4: {old.name!r} {fault}" for fault in self._placement(old, new))
            if not self._same_content(old, new):
                yield f"rule 4: {old.name!r} has other contents"
        if _described(before) - _described(after):
            yield "rule 4: a program header no longer describes its sections"
        if _interpreters(before) != _interpreters(after):
            yield "rule 4: its interpreter changed"
        for number, new in self.replaced.items():
            edit = self.edits.replaced[number]
            is_placed = after.is_mapped(new) and new.header.sh_addr % edit.alignment == 0
            if not (is_placed and same_bytes(edit.chunks(), after.content(new))):
                yield f"rule 5: {new.name!r} is not mapped with its new content"
        if not self._has_shrunk():
            yield "rule 6: the file has not shrunk by the size of what was cut"

    def _pair_sections(self) -> bool:
        names = {edit.name: number for number, edit in self.edits.replaced.items()}
        old = _by_name(s for s in self.before.sections if self.edits.successor(s.number) is None)
        new = _by_name(s for s in self.after.sections if s.name not in names)
        self.kept = {was.number: now for was, now in zip(old, new)}
        self.replaced = {names[s.name]: s for s in self.after.sections if s.name in names}
        return (
            [section.name for section in old] == [section.name for section in new]
            and len(self.after.sections) == len(self.before.sections) - len(self.edits.removed)
            and len(self.replaced) == len(names)
        )

    def _expect_patches(self) -> None:
        def expect(address: int, data: bytes) -> None:
            section = self.before.section_at(address)
            self.patches.setdefault(section.number, {})[address - section.header.sh_addr] = data

        for patch in self.edits.patches:
            expect(patch.address, patch.data)
        for point in self.edits.points:
            target = self.replaced[point.section].header.sh_addr + point.offset
            expect(point.address, pointers.WORD.pack(target))
            if point.record is not None:
                relative = pointers.machine_of(self.before).relative
                expect(point.record, pointers.RELA.pack(point.address, relative, target))

    def _placement(self, old: Section, new: Section) -> Iterator[str]:
        was, now = old.header, new.header
        link = self.kept[was.sh_link].number if was.sh_link in self.kept else 0
        if was.sh_flags != now.sh_flags or link != now.sh_link:
            yield "has another header"
        if was.sh_addr != now.sh_addr and was.sh_type not in _MOVABLE and old.name != ".interp":
            yield "changed address"
        if not new.addresses:
            return
        needed = now.permissions & _permissions(self.before, was.sh_addr)
        if not any(
            load.p_vaddr <= new.addresses.start
            and new.addresses.stop <= load.p_vaddr + load.p_memsz
            and not needed & ~load.p_flags
            for load in self.after.loads
        ) or (now.file_size and not self.after.is_mapped(new)):
            yield "is not mapped as it was"
        base = min(load.p_vaddr for load in self.before.loads)
        if old.name == c.BUILD_ID_SECTION and (
            old.addresses.stop <= base + self.before.page_size < new.addresses.stop
        ):
            yield "left the first page"

    def _same_content(self, old: Section, new: Section) -> bool:
        kind = old.header.sh_type
        was, now = self.before.content(old), self.after.content(new)
        tail, patches = self.edits.grown.get(old.number, b""), self.patches.get(old.number, {})
        if kind == c.SHT_NOBITS:
            return old.header.sh_size == new.header.sh_size and now.skip_zeros(0) == now.size
        if old.number == self.before.names_index:  # it may have gained names
            return now.size >= was.size and same_bytes(was.chunks(), now.sub(0, was.size))
        end = was.size + len(tail)
        is_padded = kind == c.SHT_STRTAB and now.size > end and now.skip_zeros(end) == now.size
        if not (now.size == end or is_padded) or now.read(was.size, len(tail)) != tail:
            return False
        if any(now.read(offset, len(data)) != data for offset, data in patches.items()):
            return False
        if kind in _SYMBOL_TABLES:
            return self._same_symbols(old, new, patches)
        if kind == c.SHT_DYNAMIC:
            entries = self.edits.dynamic or self.before.dynamic
            return [self._followed(*entry) for entry in entries] == self.after.dynamic
        # The extended indexes were compared with their symbols.
        return kind == c.SHT_SYMTAB_SHNDX or _same_between(patches, was, now)

    def _followed(self, tag: int, value: int) -> tuple[int, int]:
        """A dynamic entry, with the new address or size of the table that it names."""
        for old in self.before.of_type(*c.LOADER_TABLES):
            entry = c.LOADER_TABLES[old.header.sh_type], old.header.sh_addr
            if old.addresses and entry == (tag, value):
                return tag, self.kept[old.number].header.sh_addr
            is_strings = old.addresses and old.header.sh_type == c.SHT_STRTAB
            if is_strings and (tag, value) == (c.DT_STRSZ, old.header.sh_size):
                return tag, self.kept[old.number].header.sh_size
        return tag, value

    def _same_symbols(self, old: Section, new: Section, patches: Collection[int]) -> bool:
        """Millions of symbols change in only a few ways, so judge each way once."""
        renamed = {offset // self.before.codec.symbol.size for offset in patches}
        changes = set()
        for index, (was, now) in enumerate(zip(self.before.symbols(old), self.after.symbols(new))):
            name, info, other, number, value, size = was
            name_now, info_now, other_now, number_now, value_now, size_now = now
            if (
                info != info_now
                or other != other_now
                or (name != name_now and index not in renamed)
            ):
                return False
            if number in self.replaced and not self._is_in_place(number, value, value_now):
                return False
            changes.add((number, number_now, value_now - value, size == size_now))
        return all(self._is_right_change(*change) for change in changes)

    def _is_in_place(self, number: int, value: int, value_now: int) -> bool:
        place = self.edits.replaced[number].places.get(value, range(0))
        return value_now == self.replaced[number].header.sh_addr + place.start

    def _is_right_change(self, number: int, new_number: int, shift: int, same_size: bool) -> bool:
        if number <= 0:  # undefined, or absolute
            return same_size and (new_number, shift) == (number, 0)
        if number in self.kept:
            new = self.kept[number]
            moved = new.header.sh_addr - self.before.sections[number].header.sh_addr
            return same_size and (new_number, shift) == (new.number, moved)
        successor = self.edits.successor(number)
        return successor is not None and new_number == self.replaced[successor].number

    def _has_shrunk(self) -> bool:
        before, hole = self.before, self.edits.hole
        cut = before.section_at(hole.start).header.file_size if hole else 0
        placed = [*self.replaced.values()]
        placed += (s for n, s in self.kept.items() if s.addresses != before.sections[n].addresses)
        slack = 2 * before.max_align + sum(len(section.addresses) for section in placed)
        return not hole or self.after.region.size <= before.region.size - cut + slack


def _same_between(patches: dict[int, bytes], was: Region, now: Region) -> bool:
    at = 0
    for start, data in [*sorted(patches.items()), (was.size, b"")]:
        if not same_bytes(was.sub(at, start - at).chunks(), now.sub(at, start - at)):
            return False
        at = start + len(data)
    return True


def _permissions(image: Image, address: int) -> int:
    covering = [d for d in image.loads if d.p_vaddr <= address < d.p_vaddr + d.p_memsz]
    return covering[-1].p_flags if covering else 0


def _interpreters(image: Image) -> list[bytes]:
    found = (segment for segment in image.segments if segment.p_type == c.PT_INTERP)
    return [image.region.peek(min(s.p_filesz, 4096), s.p_offset) for s in found]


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
