"""One binary's rewrite: planned as a value, then written and checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.elf import pointers
from kpack_pkg.elf.check import check_rewrite
from kpack_pkg.elf.edits import Edit, Edits, Replace
from kpack_pkg.elf.emit import emit
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.layout import plan_layout
from kpack_pkg.elf.placement import Layout
from kpack_pkg.errors import UnsupportedError
from kpack_pkg.fs.region import open_region


class Rewrite(NamedTuple):
    edits: Edits
    layout: Layout

    def refilled(self, name: str, content: bytes) -> Rewrite:
        """The same layout, with other content of the same size in the replaced section `name`."""
        edits = [
            edit._replace(content=content)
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
    """Plan these edits, and bring the file under the layout rules."""
    edits = Edits(wanted)
    layout = plan_layout(image, edits)
    if pointers.is_supported(image):
        _refuse_references_to_moved(image, layout)
    return Rewrite(edits, layout)


def _refuse_references_to_moved(image: Image, layout: Layout) -> None:
    moved = [image.sections[number] for number in layout.shifts]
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
