"""One binary's rewrite: planned as a value, then written and checked."""

from __future__ import annotations

from typing import NamedTuple

from kpack_pkg.elf import constants as c
from kpack_pkg.elf import pointers
from kpack_pkg.elf.check import check_rewrite, marker_faults
from kpack_pkg.elf.emit import emit
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.layout import plan_layout
from kpack_pkg.elf.placement import Layout
from kpack_pkg.elf.wrappers import (
    Wrapper,
    fatbin_section,
    find_wrappers,
    marker_bytes,
    refuse_other_references,
)
from kpack_pkg.errors import FormatError, UnsupportedError
from kpack_pkg.region import open_region


class Rewrite(NamedTuple):
    layout: Layout
    marker: bytes | None
    wrappers: tuple[Wrapper, ...]

    def write(self, image: Image, path: str) -> None:
        """Fill the empty file at `path`, and verify what it then holds."""
        with open(path, "r+b") as file:
            emit(image, self.layout, file.fileno())
        check_rewrite(image, open_region(path), self.marker, self.wrappers)


def plan_offload(image: Image, marker: bytes, wrappers: list[Wrapper]) -> Rewrite:
    """Replace the device code with `marker`, and number `wrappers` from 0."""
    numbered = [wrapper._replace(spare=index) for index, wrapper in enumerate(wrappers)]
    return _plan(image, marker, numbered)


def plan_repair(image: Image) -> Rewrite:
    """Bring a binary under rules 1 to 3."""
    fatbin, marker = fatbin_section(image), marker_bytes(image)
    if fatbin is None or fatbin.header.sh_type != c.SHT_NOBITS or marker is None:
        return _plan(image, None, [])
    # Another splitter left the device code's addresses as zero pages. The marker
    # takes their place, as in our own output.
    wrappers = find_wrappers(image)
    for fault in marker_faults(image, wrappers):
        raise FormatError(f"its device code is gone, and it breaks {fault}")
    return _plan(image, marker, wrappers)


def _plan(image: Image, marker: bytes | None, wrappers: list[Wrapper]) -> Rewrite:
    fatbin = fatbin_section(image)
    if marker is not None and fatbin:
        refuse_other_references(image, fatbin, wrappers)
    layout = plan_layout(image, marker, wrappers)
    if pointers.is_supported(image):
        _refuse_references_to_moved(image, layout)
    return Rewrite(layout, marker, tuple(wrappers))


def _refuse_references_to_moved(image: Image, layout: Layout) -> None:
    moved = [image.sections[number] for number in layout.shifts.keys() - layout.replaced]
    if not moved:
        return
    span = range(min(s.addresses.start for s in moved), max(s.addresses.stop for s in moved))
    for relocation in pointers.relocations(image, span, span):
        for section in moved:
            if (
                relocation.address in section.addresses
                or (relocation.target or 0) in section.addresses
            ):
                raise UnsupportedError(
                    f"{section.name!r} has to move to make room for the program headers, "
                    f"but the relocation at {relocation.address:#x} depends on its address"
                )
