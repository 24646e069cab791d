"""Keep .dynstr of a fixed-address program in place, with no gap near it.

patchelf rebuilds such a program's first sections, up to the one after .dynstr. If all of
them and .dynamic fit in the old space, it puts .dynamic there, in a read-only segment,
and the program crashes at once. So the room that an evicted table leaves must not look
free: we close up the tables around .dynstr, and let that one take the rest as zeros.
"""

from __future__ import annotations

from itertools import takewhile

from kpack_pkg.elf import constants as c
from kpack_pkg.elf.draft import Draft, Part


def anchored_strings(draft: Draft) -> Part | None:
    if draft.image.header.e_type != c.ET_EXEC:
        return None
    tables = (part for part in draft.parts if part.header.sh_type == c.SHT_STRTAB)
    return next((part for part in tables if part.header.is_alloc and draft.is_table(part)), None)


def fit_strings(draft: Draft, strings: Part, header_end: int) -> None:
    """Make room for whatever `strings` is to gain, by evicting its neighbours, and close up."""
    load = draft.load_at(strings.start)
    gain = len(draft.edits.grown.get(strings.origin.number, b""))
    if load is None or not (gain or any(map(draft.is_table, draft.unplaced))):
        return
    parts = [part for part in draft.mapped(load) if part.header.file_size]
    at = parts.index(strings)
    below = list(takewhile(draft.is_table, reversed(parts[:at])))[::-1]
    above = list(takewhile(draft.is_table, parts[at + 1 :]))
    low = max([header_end, load.start, *(part.end for part in parts[: at - len(below)])])
    high = min([load.file_end, *(part.start for part in parts[at + 1 + len(above) :])])
    size = strings.header.sh_size + gain
    while (places := _packed(below, strings, above, low, high, size)) is None:
        victim = min(below + above, key=lambda part: part.header.sh_size, default=strings)
        draft.evict(victim)
        if victim is strings:
            strings.resize(size)
            return
        (below if victim in below else above).remove(victim)
    for part, address in places.items():
        draft.vacated.append(part.origin.addresses)
        part.move_to(address)
    strings.resize((above[0].start if above else high) - strings.start)


def _packed(
    below: list[Part], strings: Part, above: list[Part], low: int, high: int, size: int
) -> dict[Part, int] | None:
    """Addresses for `below` and `strings` up from `low`, and `above` down from `high`."""
    places = {}
    for part in (*below, strings):
        places[part] = c.align_up(low, part.alignment)
        low = places[part] + (size if part is strings else part.header.sh_size)
    for part in reversed(above):
        places[part] = high = c.align_down(high - part.header.sh_size, part.alignment)
    return places if low <= high else None
