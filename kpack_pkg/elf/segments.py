"""Layout passes over the PT_LOADs: opening the hole, and enforcing rule 3."""

from __future__ import annotations

from dataclasses import replace

from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.draft import Draft, Load, Part
from kpack_pkg.elf.rules import share_page


def _needs(parts: list[Part]) -> int:
    flags = c.PF_R
    for part in parts:
        flags |= part.header.permissions
    return flags


def _is_wx(flags: int) -> bool:
    return bool(flags & c.PF_W and flags & c.PF_X)


def _merge(draft: Draft, first: Load, second: Load) -> None:
    if second.file_end > second.start:
        first.file_end = max(first.file_end, second.file_end)
    first.end = max(first.end, second.end)
    first.flags |= second.flags
    first.align = max(first.align, second.align)
    draft.loads.remove(second)


def release(draft: Draft, addresses: range) -> None:
    """Give up addresses that held the header table or an edited section, and what mapped only them.

    strip lays segments out from their sections, and mangles one that starts with none.
    """
    draft.vacated.append(addresses)
    load = draft.load_at(addresses.start)
    if load is None or load is draft.loads[0]:
        return
    parts = draft.mapped(load)
    if not parts:
        draft.loads.remove(load)
    elif addresses.start < parts[0].start:
        load.start = parts[0].start
        load.file_end = max(load.file_end, load.start)


def open_hole(draft: Draft, hole: range, keep: int, split: bool) -> None:
    """Take the hole's addresses out of their segment, but for the first `keep` bytes.

    What follows the hole gets a segment of its own if `split`, and else stays where it is.
    """
    draft.vacated.append(hole)
    # Other splitters leave the hole as a segment of its own between two halves.
    halves = [load for load in draft.loads if load.start < hole.stop and load.end > hole.start]
    if not halves or halves[0].start > hole.start:
        raise FormatError("damaged: no segment maps the bytes that are to go")
    head = halves[0]
    previous = draft.preceding(head)
    is_only_zeros = head.file_end == head.start
    if (
        is_only_zeros
        and previous
        and (previous.file_end, previous.flags) == (head.start, head.flags)
    ):
        head = previous
    for half in halves:
        if half is not head:
            _merge(draft, head, half)
    for segment in draft.others:
        if (
            segment.p_vaddr < hole.stop
            and segment.p_vaddr + segment.p_memsz > hole.start
            and (segment.p_filesz and draft.image.offset_of(segment.p_vaddr) == segment.p_offset)
        ):
            raise UnsupportedError(
                f"a program header of type {segment.p_type:#x} covers the bytes that are to go"
            )
    after = [part for part in draft.mapped(head) if part.start >= hole.stop]
    if after and not split:
        return
    if after:
        tail = replace(head, start=after[0].start, file_end=max(head.file_end, after[0].start))
        tail.flags &= _needs(after) | ~c.PF_X  # gold keeps code and constants together
        draft.loads.insert(draft.loads.index(head) + 1, tail)
    before = [part for part in draft.mapped(head) if part.start < hole.stop]
    if keep:
        head.resize(hole.start + keep)
    elif before or head is draft.loads[0]:
        head.resize(before[-1].end if before else hole.start)
    else:
        draft.loads.remove(head)


def back_read_only(draft: Draft) -> None:
    """A read-only segment must come wholly from the file: old kernels cannot zero its tail."""
    for load in list(draft.loads):
        if load.flags & c.PF_W or load.end == load.file_end:
            continue
        parts = draft.mapped(load)
        load.resize(max([load.file_end, *(part.end for part in parts)]))
        if load.end == load.start:
            draft.loads.remove(load)
        for part in parts:
            if part.header.sh_type == c.SHT_NOBITS:
                part.header = part.header._replace(sh_type=c.SHT_PROGBITS)


def separate(draft: Draft) -> None:
    """Leave no page, and no section, in two segments. patchelf produces both."""
    index = 1
    while index < len(draft.loads):
        first, second = draft.loads[index - 1], draft.loads[index]
        parts = draft.mapped(first)
        straddles = bool(parts) and parts[-1].end > second.start
        if not straddles and not share_page(first.end, second.start, draft.page):
            index += 1
        elif not any(_hand_over(draft, first, second, evict) for evict in (False, True)):
            if _is_wx(first.flags | second.flags) and not (
                _is_wx(first.flags) or _is_wx(second.flags)
            ):
                raise UnsupportedError(
                    f"writable data and code share the page at {second.start:#x}"
                )
            _merge(draft, first, second)


def _hand_over(draft: Draft, first: Load, second: Load, evict: bool) -> bool:
    """Move the border down to a page that no section crosses, if the permissions allow it.

    Each section that `first` gives to `second` can pull the border down by another page.
    With `evict`, a loader table on the border moves away instead, which ends that chain.
    """
    border = c.align_down(second.start, draft.page)
    kept = [part for part in draft.mapped(first) if part.start < second.start]
    given, evicted = [], []
    while kept and kept[-1].end > border:
        part = kept.pop()
        if evict and part.start < border and draft.is_table(part):
            evicted.append(part)
        else:
            given.append(part)
            border = min(border, c.align_down(part.start, draft.page))
    if _needs(given) & ~second.flags or first.end > second.end:
        return False
    for part in evicted:
        draft.evict(part)
    if border <= first.start:
        first.flags = second.flags
        _merge(draft, first, second)
    else:
        second.start = given[-1].start if given else second.start
        first.end = kept[-1].end if kept else min(first.end, border)
        first.file_end = min(first.file_end, first.end)
    return True


def add_annex(draft: Draft) -> None:
    """Give the unplaced parts a read-only segment after all the others."""
    last = draft.loads[-1]
    align = max(load.align for load in draft.loads)
    first = draft.unplaced[0]
    # The same place in its page as the end of the file so far: then no padding is needed.
    end = draft.place(draft.unplaced, c.align_up(last.end, align) + last.file_end % align)
    draft.loads.append(
        Load(
            start=first.start,
            file_end=end,
            end=end,
            flags=c.PF_R,
            align=align,
            physical_shift=last.physical_shift,
        )
    )
