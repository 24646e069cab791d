"""Decide a binary's final layout. Nothing here writes, or reads more than headers and tables.

docs/elf-layout.md has the rules. The passes work on a *draft* of the address space, in which a
*part* is a section and a *load* is a segment. They use these words:

    hole          the addresses that the device code leaves free
    annex         an added last segment, for what does not fit in the hole
    headroom      room for the program header table to grow
    loader table  a section that the dynamic linker finds through a tag, such as .gnu.hash
    slide         to move a section up a little, keeping its order
    evict         to take a loader table out of its place, to make room
    unplaced      evicted, grown or replaced, and still without an address
    pinned        unable to move, because something refers to it
    anchored      said of a non-PIE program's .dynstr, which stays in place for patchelf's sake
    trailer       bytes that were appended to the file
"""

from __future__ import annotations

from collections.abc import Mapping

from kpack_pkg.base.errors import UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf import headroom, segments, strings
from kpack_pkg.elf.draft import Draft, Part
from kpack_pkg.elf.edits import Edits
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.placement import Layout, place
from kpack_pkg.elf.rules import share_page


def plan_layout(image: Image, edits: Edits, pinned: Mapping[int, str]) -> Layout:
    """Lay the edited `image` out under the rules, without moving the `pinned` sections.

    The size of the header table, the tables that it evicts and the room left in the
    hole all depend on each other, so try the four layouts from best to worst. An annex
    costs a segment, and a hole that does not split its segment stays in the file as zeros.
    """
    for annex in (False, True):
        for split in (True, False):
            draft = Draft(image, edits, pinned)
            if _attempt(draft, annex, split):
                return place(draft)
    raise UnsupportedError("no layout that meets the rules fits it")


def _attempt(draft: Draft, annex: bool, split: bool) -> bool:
    """Run the passes in order, and say whether this layout fits."""
    hole, anchored = draft.edits.hole, strings.anchored_strings(draft)
    # 1. The later passes measure from the ELF header, so the first segment must start there.
    headroom.map_file_header(draft)
    # 2. Give up what the edits and the old header table held. That can empty whole segments.
    _apply_edits(draft, anchored)
    _release_header_table(draft)
    # 3. New content goes first in the hole, so that its address is known before the hole is cut.
    used = hole.start
    if hole and not annex:
        used = draft.place([part for part in draft.unplaced if part.is_replaced], used)
    if hole and not _open_hole(draft, used, split):
        return False
    # 4. Enforce rule 3. It merges and deletes segments, so only now is their number final.
    segments.back_read_only(draft)
    segments.separate(draft)
    # 5. Make room for that many headers, and then for .dynstr. Both may evict loader tables.
    header_end = headroom.make_room(draft, annex, anchored)
    if anchored and anchored not in draft.unplaced:
        strings.fit_strings(draft, anchored, header_end)
    # 6. Nothing else will be evicted, so find addresses for all that has none.
    if not draft.unplaced:
        return not annex
    if annex:
        segments.add_annex(draft)
        return True
    return bool(hole) and _place_in_hole(draft, used)


def _apply_edits(draft: Draft, anchored: Part | None) -> None:
    image, edits = draft.image, draft.edits
    for number, edit in edits.replaced.items():
        origin = image.sections[number]
        header = origin.header._replace(
            sh_type=c.SHT_PROGBITS,
            sh_flags=c.SHF_ALLOC | origin.header.sh_flags & c.SHF_WRITE,
            sh_size=edit.size,
            sh_addralign=edit.alignment,
            sh_entsize=0,
        )
        draft.parts[number] = Part(origin, header, is_replaced=True)
        draft.unplaced.append(draft.parts[number])
    growing = [number for number in edits.grown if draft.parts[number] is not anchored]
    for number in growing:
        part = draft.parts[number]
        if not draft.is_table(part):
            raise UnsupportedError(f"{part.origin.name!r} has to grow, but cannot move")
        part.resize(part.header.sh_size + len(edits.grown[number]))
        draft.unplaced.append(part)
    draft.parts = [part for part in draft.parts if part.origin.number not in edits.removed]
    for number in (*edits.replaced, *edits.removed, *growing):
        addresses = image.sections[number].addresses
        if addresses and addresses != edits.hole:
            segments.release(draft, addresses)


def _release_header_table(draft: Draft) -> None:
    header = draft.image.header
    for load in draft.image.loads:
        if load.p_offset <= header.e_phoff < load.p_offset + load.p_filesz:
            address = load.p_vaddr + header.e_phoff - load.p_offset
            segments.release(draft, range(address, address + header.e_phnum * header.e_phentsize))


def _open_hole(draft: Draft, used: int, split: bool) -> bool:
    """Cut the hole from `used` on. False if it is overfull, or too small to be worth a split."""
    hole = draft.edits.hole
    next_start = min((part.start for part in draft.mapped() if part.start >= hole.stop), default=0)
    load = draft.load_at(next_start)
    split = split and load is not None and load.start < hole.stop
    # File offsets can only drop by a whole multiple of the alignment.
    if used > hole.stop or (split and next_start - used < draft.image.max_align):
        return False
    segments.open_hole(draft, hole, used - hole.start, split)
    return True


def _place_in_hole(draft: Draft, used: int) -> bool:
    hole = draft.edits.hole
    end = draft.place(draft.unplaced, used)
    load = draft.load_at(hole.start)
    if load is None or end > hole.stop:
        return False
    following = draft.following(load)
    if end > load.file_end:
        if following and share_page(end, following.start, draft.page):
            return False
        load.resize(end)
    return True
