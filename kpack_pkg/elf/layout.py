"""Decide a binary's final layout. Nothing here writes, or reads more than headers and tables."""

from __future__ import annotations

from collections.abc import Sequence

from kpack_pkg.elf import constants as c
from kpack_pkg.elf import headroom, segments
from kpack_pkg.elf.draft import Draft, Part
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.placement import Layout, place
from kpack_pkg.elf.rules import share_page
from kpack_pkg.elf.wrappers import Wrapper, fatbin_section
from kpack_pkg.errors import FormatError, UnsupportedError


def plan_layout(
    image: Image, marker: bytes | None = None, wrappers: Sequence[Wrapper] = ()
) -> Layout:
    """Lay `image` out under the rules.

    With `marker`, that takes the place of the device code and of any older marker,
    and each of `wrappers` points at it, with its `spare` as its index.

    The size of the header table, the tables that it displaces and the room left in
    the hole all depend on each other, so try the layouts from best to worst.
    """
    for annex in (False, True):
        for split in (True, False):
            if draft := _attempt(image, marker, annex, split):
                return place(draft, wrappers)
    raise UnsupportedError("no layout that meets the rules fits it")


def _attempt(image: Image, marker: bytes | None, annex: bool, split: bool) -> Draft | None:
    draft = Draft(image)
    headroom.map_file_header(draft)
    hole = range(0) if marker is None else _install_marker(draft, marker)
    _release_header_table(draft)
    used = hole.start
    if draft.marker and hole and not annex:
        draft.homeless.remove(draft.marker)
        draft.marker.move_to(hole.start)
        used = draft.marker.end
    next_start = min((part.start for part in draft.mapped() if part.start >= hole.stop), default=0)
    if hole:
        host = draft.load_at(next_start)
        split = split and bool(host and host.start < hole.stop)
        if used > hole.stop or (split and next_start - used < image.max_align):
            return None
        segments.open_hole(draft, hole, used - hole.start, split)
    segments.back_read_only(draft)
    segments.separate(draft)
    headroom.make_room(draft, len(draft.loads) + len(draft.others) + annex)
    if annex and not draft.homeless:
        return None
    if annex:
        segments.add_annex(draft)
    elif draft.homeless and not (hole and _rehouse_in_hole(draft, hole, used)):
        return None
    return draft


def _install_marker(draft: Draft, marker: bytes) -> range:
    """Turn the device code's section header into the marker's, and return the hole."""
    image = draft.image
    fatbin, older = fatbin_section(image), image.find(c.MARKER_SECTION)
    heir = fatbin or older
    if heir is None or (fatbin and not fatbin.addresses):
        raise FormatError(f"it has no loaded {c.FATBIN_SECTION} section")
    header = heir.header._replace(
        sh_type=c.SHT_PROGBITS,
        sh_flags=c.SHF_ALLOC | heir.header.sh_flags & c.SHF_WRITE,
        sh_size=len(marker),
        sh_addralign=1,
        sh_entsize=0,
    )
    draft.marker = draft.parts[heir.number] = Part(heir, header, marker)
    draft.homeless.append(draft.marker)
    if older and older is not heir:
        del draft.parts[older.number]
    if older and older.addresses:
        segments.release(draft, older.addresses)
    return fatbin.addresses if fatbin else range(0)


def _release_header_table(draft: Draft) -> None:
    header = draft.image.header
    for load in draft.image.loads:
        if load.p_offset <= header.e_phoff < load.p_offset + load.p_filesz:
            address = load.p_vaddr + header.e_phoff - load.p_offset
            segments.release(draft, range(address, address + header.e_phnum * header.e_phentsize))


def _rehouse_in_hole(draft: Draft, hole: range, used: int) -> bool:
    end = draft.rehouse(used)
    load = draft.load_at(hole.start)
    if load is None or end > hole.stop:
        return False
    following = draft.following(load)
    if end > load.file_end:
        if following and share_page(end, following.start, draft.page):
            return False
        load.resize(end)
    return True
