"""Rule 2: room for the program header table right after the ELF header."""

from __future__ import annotations

from itertools import dropwhile, takewhile
from typing import NamedTuple

from kpack_pkg.base.errors import UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.draft import Draft, Part
from kpack_pkg.elf.movable import is_plain_note
from kpack_pkg.elf.rules import is_executable, share_page

_SMALL_TABLES_PER_PAGE = 4


class _Option(NamedTuple):
    sliding: int  # how many of the first sections slide up
    frontier: int  # where the last of them then ends
    displaced: list[Part]  # what is in their way

    @property
    def cost(self) -> int:
        return sum(part.header.sh_size for part in self.displaced)


def map_file_header(draft: Draft) -> None:
    """Make the first segment start at the ELF header."""
    first = min(draft.image.loads, key=lambda load: load.p_vaddr)
    if not first.p_offset <= min(first.p_vaddr, draft.page) or (
        (first.p_vaddr - first.p_offset) % draft.loads[0].align
    ):
        raise UnsupportedError("its first segment does not map the ELF header")
    draft.loads[0].start = first.p_vaddr - first.p_offset


def make_room(draft: Draft, annex: bool, anchored: Part | None) -> int:
    """Clear the space that the header table needs, and return where that ends."""
    try:
        return _clear(draft, annex, anchored)
    except UnsupportedError:
        # Only a program that the kernel starts needs the header that describes the table itself.
        others = [segment for segment in draft.others if segment.p_type != c.PT_PHDR]
        if is_executable(draft.image) or others == draft.others:
            raise
        draft.others = others
        return _clear(draft, annex, anchored)


def _clear(draft: Draft, annex: bool, anchored: Part | None) -> int:
    """Notes and .interp slide up, so that the build ID stays in the first page, and
    by no more than the table needs, as objcopy warns of a gap. A loader table
    behind them is evicted to pay for it. A large one would cost the file its size,
    so then it slides too and a smaller one goes.
    """
    entries = len(draft.loads) + len(draft.others) + annex
    codec = draft.image.codec
    first = draft.loads[0]
    table_end = first.start + codec.file_header.size + entries * codec.segment.size
    # patchelf moves the headers of mold's NOBITS sections up here, but not their memory.
    parts = list(dropwhile(lambda part: not part.header.file_size, draft.mapped(first)))
    run = list(takewhile(lambda part: _can_slide(draft, part), parts))
    shift = c.align_up(
        max(table_end - parts[0].start, 0) if parts else 0,
        max([1, *(part.header.sh_addralign for part in run)]),
    )
    options = []
    for count in range(len(run) + 1):
        frontier = run[count - 1].end + shift if count else table_end
        displaced = [part for part in parts[count:] if part.start < frontier]
        if all(map(draft.is_table, displaced)) and _can_reach(draft, frontier):
            options.append(_Option(count, frontier, displaced))
    # Evicted tables usually fit in the rest of the hole's first page: small ones cost nothing.
    small = draft.page // _SMALL_TABLES_PER_PAGE
    if options:
        count, frontier, displaced = min(
            options, key=lambda o: (anchored in o.displaced, max(o.cost, small), o.sliding)
        )
    else:
        count, displaced = len(run), []
        shift, frontier = _leapfrog(draft, run, parts, table_end)
    for part in displaced:
        draft.evict(part)
    for part in run[:count]:
        draft.vacated.append(part.origin.addresses)
        part.move_to(part.start + shift)
    if frontier > first.file_end:
        first.resize(frontier)
    return table_end


def _can_slide(draft: Draft, part: Part) -> bool:
    # .dynamic is among them only where patchelf has already moved it.
    return part.origin.number not in draft.pinned and (
        part.header.sh_type == c.SHT_DYNAMIC
        or is_plain_note(draft.image, part.origin)
        or part.origin.name == ".interp"
        or draft.is_table(part)
    )


def _can_reach(draft: Draft, address: int) -> bool:
    first = draft.loads[0]
    following = draft.following(first)
    return address <= first.file_end or (
        first.end == first.file_end
        and not (following and share_page(address, following.start, draft.page))
    )


def _leapfrog(draft: Draft, run: list[Part], parts: list[Part], table_end: int) -> tuple[int, int]:
    """A static program has no table to evict: move its notes to the end of the first segment."""
    first = draft.loads[0]
    if run and all(part.start >= table_end for part in parts[len(run) :]):
        shift = c.align_up(first.end - run[0].start, 64)
        frontier = run[-1].end + shift
        if _can_reach(draft, frontier) and frontier <= first.start + draft.page:
            return shift, frontier
    cause = "link it dynamically"
    blocker = parts[len(run)].origin if len(parts) > len(run) else None
    if blocker and blocker.number in draft.pinned:
        cause = f"{blocker.name!r} is in the way, and {draft.pinned[blocker.number]}"
    elif blocker and blocker.header.sh_type == c.SHT_NOTE:
        cause = f"{blocker.name!r} is in the way, and an unknown note may depend on its address"
    raise UnsupportedError(f"there is no room to grow its program header table; {cause}")
