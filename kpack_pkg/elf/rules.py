"""Layout rules 1 to 3, which hold for any binary. docs/elf-layout.md explains them."""

from __future__ import annotations

from collections.abc import Iterator

from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image


def share_page(end: int, start: int, page: int) -> bool:
    """Whether a range that ends at `end` reaches the page of a later one."""
    return (end - 1) // page >= start // page


def layout_faults(image: Image) -> list[str]:
    return [*_section_order(image), *header_table_faults(image), *_segments(image)]


def _section_order(image: Image) -> Iterator[str]:
    loaded = [section for section in image.sections[1:] if section.header.is_alloc]
    others = [
        section
        for section in image.sections[1:]
        if not section.header.is_alloc and section.header.sh_type != c.SHT_NULL
    ]
    if not others:
        return
    first_offset = min(
        (section.header.sh_offset for section in others if section.header.file_size),
        default=image.region.size,
    )
    for section in loaded:
        header = section.header
        if section.number > others[0].number or (
            header.file_size and header.sh_offset > first_offset
        ):
            yield f"rule 1: the ALLOC section {section.name!r} comes after non-ALLOC ones"
            return


def header_table_faults(image: Image) -> Iterator[str]:
    header = image.header
    first = image.loads[0]
    expected = first.p_vaddr - first.p_offset + header.e_phoff
    stated = {segment.p_vaddr for segment in image.segments if segment.p_type == c.PT_PHDR}
    size = header.e_phnum * header.e_phentsize
    if image.offset_of(expected, size) != header.e_phoff or stated - {expected}:
        yield (
            "rule 2: the program header table is not mapped at load base + e_phoff, "
            "where a 4.18 kernel looks for it"
        )


def _segments(image: Image) -> Iterator[str]:
    for before, load in zip([None, *image.loads], image.loads):
        name = f"rule 3: the segment at {load.p_vaddr:#x}"
        if before and share_page(before.p_vaddr + before.p_memsz, load.p_vaddr, image.page_size):
            yield f"{name} shares a page with the one before it, or is out of order"
        if (load.p_offset - load.p_vaddr) % max(load.p_align, image.page_size):
            yield f"{name} has a file offset that disagrees with its alignment"
        if load.p_memsz > load.p_filesz and not load.p_flags & c.PF_W:
            yield f"{name} is read-only but larger in memory than in the file"


def is_linux_program(image: Image) -> bool:
    """Tell programs and libraries from firmware and kernels, to which no rule applies."""
    phoff = image.header.e_phoff
    return image.is_host_binary and (
        image.has_segment(c.PT_DYNAMIC)
        or any(load.p_offset <= phoff < load.p_offset + load.p_filesz for load in image.loads)
    )


def is_executable(image: Image) -> bool:
    return (
        image.header.e_type == c.ET_EXEC
        or image.has_segment(c.PT_INTERP)
        or any(tag == c.DT_FLAGS_1 and value & c.DF_1_PIE for tag, value in image.dynamic)
    )


def needs_old_kernel_fix(image: Image) -> bool:
    """Whether this is an executable that a 4.18 kernel would crash."""
    return is_linux_program(image) and any(header_table_faults(image)) and is_executable(image)
