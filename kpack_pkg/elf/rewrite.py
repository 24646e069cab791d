"""One binary's rewrite: planned as a value, then written and checked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import UnsupportedError
from kpack_pkg.elf import pointers
from kpack_pkg.elf.check import check_rewrite
from kpack_pkg.elf.edits import Edit, Edits, Replace
from kpack_pkg.elf.emit import emit
from kpack_pkg.elf.headers import Section
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.layout import plan_layout
from kpack_pkg.elf.placement import Layout
from kpack_pkg.elf.references import exported, references
from kpack_pkg.fs.region import Region, open_region


class InUseError(UnsupportedError):
    """Something that no edit mends points into the addresses that are to be cut."""

    def __init__(self, place: str) -> None:
        super().__init__(place)
        self.place = place


class Rewrite(NamedTuple):
    edits: Edits
    layout: Layout

    def refilled(self, name: str, content: bytes) -> Rewrite:
        """The same layout, with other content of the same size in the replaced section `name`."""
        edits = [
            edit._replace(content=[Region.of(content)])
            if isinstance(edit, Replace) and edit.name == name
            else edit
            for edit in self.edits.all
        ]
        return self._replace(edits=Edits(edits))

    def write(self, image: Image, path: str) -> Image:
        """Fill the empty file at `path`, verify what it then holds, and return that."""
        with open(path, "r+b") as file:
            emit(image, self.edits, self.layout, file.fileno())
        return check_rewrite(image, open_region(path), self.edits)


def plan_rewrite(image: Image, wanted: Sequence[Edit] = ()) -> Rewrite:
    """Plan these edits, and bring the file under the layout rules.

    If the layout moves a section that turns out to be in use, pin that one and try again.
    """
    edits = Edits(wanted)
    pinned: dict[int, str] = {}  # section -> who uses it
    while True:
        layout = plan_layout(image, edits, pinned)
        found = {s.number: user for s, user in _moved_but_in_use(image, edits, layout)}
        if not found:
            return Rewrite(edits, layout)
        if found.keys() <= pinned.keys():
            number = min(found)
            raise UnsupportedError(
                f"{image.sections[number].name!r} must move, but {found[number]}"
            )
        pinned.update(found)


def _moved_but_in_use(image: Image, edits: Edits, layout: Layout) -> Iterator[tuple[Section, str]]:
    moved = [image.sections[number] for number in layout.shifts]
    cut = [image.section_at(edits.hole.start)] if edits.hole else []
    if not (moved or cut) or not pointers.is_supported(image):
        return
    for name, section in exported(image, moved):
        yield section, f"other files can use its symbol {name!r}"
    mended = {point.address for point in edits.points}
    for address, section in references(image, moved + cut, [point.was for point in edits.points]):
        if address in mended:
            continue
        where = next((s.name for s in image.sections if address in s.addresses), "no section")
        place = f"a reference at {address:#x} (in {where!r})"
        if section in cut:
            raise InUseError(place)
        yield section, f"{place} depends on its address"
