"""The address space of a binary while its new layout is being worked out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError, UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.edits import Edits
from kpack_pkg.elf.headers import Section, SectionHeader
from kpack_pkg.elf.image import Image


@dataclass(eq=False)
class Load:
    """A PT_LOAD, by address alone: file offsets are given out last."""

    start: int
    file_end: int
    end: int
    flags: int
    align: int
    physical_shift: int = 0

    def resize(self, end: int) -> None:
        """Make it end at `end`, with every byte from the file."""
        self.file_end = self.end = end


@dataclass(eq=False)
class Part:
    """A section of the input, and what it becomes."""

    origin: Section
    header: SectionHeader
    is_replaced: bool = False

    @property
    def start(self) -> int:
        return self.header.sh_addr

    @property
    def end(self) -> int:
        return self.header.sh_addr + self.header.memory_size

    @property
    def shift(self) -> int:
        return self.start - self.origin.header.sh_addr

    @property
    def alignment(self) -> int:
        return max(self.header.sh_addralign, 1)

    def resize(self, size: int) -> None:
        self.header = self.header._replace(sh_size=size)

    def move_to(self, address: int) -> None:
        self.header = self.header._replace(sh_addr=address)


class Draft:
    def __init__(self, image: Image, edits: Edits, pinned: Mapping[int, str]) -> None:
        _require_rewritable(image)
        self.image, self.edits = image, edits
        self.pinned = pinned  # the sections that are in use, and by what
        self.page = image.page_size
        self.loads = [
            Load(
                start=load.p_vaddr,
                file_end=load.p_vaddr + load.p_filesz,
                end=load.p_vaddr + load.p_memsz,
                flags=load.p_flags,
                align=max(load.p_align, self.page),
                physical_shift=load.p_paddr - load.p_vaddr,
            )
            for load in sorted(image.loads, key=lambda load: load.p_vaddr)
            if load.p_memsz
        ]
        if not self.loads:
            raise FormatError("damaged: it loads nothing")
        self.others = [s for s in image.segments if s.p_type not in (c.PT_LOAD, c.PT_NULL)]
        self.parts = [Part(section, section.header) for section in image.sections]
        self.unplaced: list[Part] = []  # waiting for a new address
        self.vacated: list[range] = []  # addresses whose old bytes must not come along

    def mapped(self, load: Load | None = None) -> list[Part]:
        """The parts that take up addresses, in all or from within `load`, in order."""
        return sorted(
            (
                part
                for part in self.parts
                if part.header.memory_size
                and part not in self.unplaced
                and (load is None or load.start <= part.start < load.end)
            ),
            key=lambda part: part.start,
        )

    def load_at(self, address: int) -> Load | None:
        return next((load for load in self.loads if load.start <= address < load.end), None)

    def preceding(self, load: Load) -> Load | None:
        index = self.loads.index(load)
        return self.loads[index - 1] if index else None

    def following(self, load: Load) -> Load | None:
        return next((other for other in self.loads if other.start > load.start), None)

    def is_table(self, part: Part) -> bool:
        """Whether only its dynamic tag knows where it is, so that it can go anywhere."""
        tag = c.LOADER_TABLES.get(part.header.sh_type)
        is_tagged = (tag, part.origin.header.sh_addr) in self.image.dynamic
        return is_tagged and part.origin.number not in self.pinned

    def evict(self, part: Part) -> None:
        self.vacated.append(part.origin.addresses)
        self.unplaced.append(part)

    def place(self, parts: list[Part], address: int) -> int:
        """Put these unplaced parts one after another from `address`, and return where they end."""
        for part in parts:
            part.move_to(c.align_up(address, part.alignment))
            address = part.end
        self.unplaced = [part for part in self.unplaced if part not in parts]
        return address


def _require_rewritable(image: Image) -> None:
    if not image.sections or not image.names_index:
        raise UnsupportedError("its section headers were stripped away, so it cannot be rewritten")
    if image.of_type(c.SHT_GROUP):
        raise UnsupportedError("it has section groups, as only object files should")
    for load in image.loads:
        image.region.sub(load.p_offset if load.p_filesz else 0, load.p_filesz, "a segment")
        if load.p_filesz > load.p_memsz or load.p_align & (load.p_align - 1):
            raise FormatError(f"damaged: the segment at {load.p_vaddr:#x} has impossible sizes")
    if image.max_align > limits.GROWTH_BYTES:
        raise LimitError(f"its segments' alignment is past the limit of {limits.GROWTH_BYTES}")
    for segment in image.segments:
        # The kernel reads this one by its offset, and we keep it with its address.
        if segment.p_type == c.PT_INTERP and image.offset_of(segment.p_vaddr) != segment.p_offset:
            raise FormatError("damaged: the address and the offset of its interpreter disagree")
    for section in image.sections:
        header = section.header
        image.content(section)
        if (
            header.is_alloc
            and header.file_size
            and image.offset_of(header.sh_addr) != header.sh_offset
        ):
            raise FormatError(f"damaged: {section.name!r} is not where its segment maps it")
