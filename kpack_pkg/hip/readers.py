"""Find code that follows a wrapper to its bundle, as a JIT that specialises kernels does.

After a split it would find the marker there. The compiler names each wrapper once, to register
it. So a wrapper has a reader if it is named a second time, or if anything names its pointer.

The first wrapper needs care, as its address is also the end of whatever lies before it. The C
library's start-up code names that end, and so does a loop over an array that happens to be last.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kpack_pkg.base.errors import UnsupportedError
from kpack_pkg.elf import instructions, pointers
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.references import exported
from kpack_pkg.elf.unwind import Functions
from kpack_pkg.hip.symbols import find_symbols
from kpack_pkg.hip.wrappers import POINTER_AT, WRAPPER_SECTION, Wrapper

_START_UP_BYTES = 256  # of crtbegin.o's code, before the function that it puts in .fini_array


def refuse_wrapper_readers(image: Image, wrappers: Sequence[Wrapper]) -> None:
    sections = [section for section in image.sections if section.name == WRAPPER_SECTION]
    if export := next(iter(exported(image, sections)), None):
        name, _ = export
        raise UnsupportedError(
            f"other files can follow its wrapper {name!r} to the device code, which would break; "
            "hide that symbol"
        )
    starts = {wrapper.address for wrapper in wrappers}
    for target, places in _uses(image, wrappers).items():
        if target == wrappers[0].address and len(places) > 1:
            places -= _naming_an_end(image, target, places)
        if len(places) > (1 if target in starts else 0):
            where = " and ".join(f"{place:#x}" for place in sorted(places)[:2])
            raise UnsupportedError(
                f"it may follow a wrapper to its own device code (at {where}), which would break"
            )


def _uses(image: Image, wrappers: Sequence[Wrapper]) -> dict[int, set[int]]:
    """Map the address of each wrapper, and of its pointer, to the places that name it."""
    watched = {wrapper.address + offset for wrapper in wrappers for offset in (0, POINTER_AT)}
    if not watched:
        return {}
    span = range(min(watched), max(watched) + 1)
    places: dict[int, set[int]] = {}
    for use in instructions.uses(image, span, watched.__contains__):
        places.setdefault(use.target, set()).add(use.address)
    # AddressSanitizer keeps a pointer to each variable in a table of its own.
    if not any(any(find_symbols(image, prefix)) for prefix in ("__asan_", "__hwasan_")):
        for relocation in pointers.relocations(image, (), span):
            if relocation.target is not None and relocation.target in watched:
                places.setdefault(relocation.target, set()).add(relocation.address)
    return places


def _naming_an_end(image: Image, end: int, places: set[int]) -> set[int]:
    """Return the places in the start-up code, and those that also use the section before."""
    finishers = list(_fini_functions(image))
    in_start_up = {p for p in places if any(0 < at - p <= _START_UP_BYTES for at in finishers)}
    before = next(
        (s.addresses for s in image.sections if s.addresses and s.addresses.stop == end), None
    )
    if before is None or len(places - in_start_up) < 2:
        return in_start_up
    functions = Functions(image)
    uses = instructions.uses(image, before, before.__contains__)
    looping = {functions.start_of(use.address) for use in uses} - {None}
    starts = {relocation.address for relocation in pointers.relocations(image, (), before)}
    return in_start_up | {
        place
        for place in places
        if functions.start_of(place) in looping or place - pointers.WORD.size in starts
    }


def _fini_functions(image: Image) -> Iterator[int]:
    section = image.find(".fini_array")
    slots = section.addresses[:: pointers.WORD.size] if section else range(0)
    relocated = {
        entry.address: entry.target for entry in pointers.relocations(image, slots, range(0))
    }
    return filter(None, (relocated.get(slot) or pointers.read_word(image, slot) for slot in slots))
