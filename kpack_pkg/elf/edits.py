"""The changes that can be asked of an ELF file. Addresses and section numbers are the input's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Union

from kpack_pkg.fs.region import Region


class Cut(NamedTuple):
    """Drop these addresses, which then form the hole. Replace or remove their section too."""

    addresses: range


class Replace(NamedTuple):
    """Give a section a new name and content. It is loaded wherever there is room."""

    section: int
    name: str
    content: Sequence[Region]  # in pieces, as it may be large
    alignment: int = 1
    # An old address -> where that object now lies in the content. Other symbols go to its start.
    places: Mapping[int, range] = {}

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.content)

    def chunks(self) -> Iterator[bytes]:
        return (chunk for piece in self.content for chunk in piece.chunks())


class Remove(NamedTuple):
    """Delete a section. Its symbols then name `successor`, which must be a replaced one."""

    section: int
    successor: int


class Grow(NamedTuple):
    """Append to a loader table, which moves to wherever there is room."""

    section: int
    tail: bytes


class Patch(NamedTuple):
    """Overwrite bytes of a loaded section, wherever that ends up."""

    address: int
    data: bytes


class Point(NamedTuple):
    """Make the pointer at `address` hold an address in a replaced section."""

    address: int
    record: int | None  # the address of the RELA entry that sets it, if one does
    was: int  # what it holds now
    section: int
    offset: int = 0


class Retag(NamedTuple):
    """Give the dynamic section these (tag, value) entries. Those of moved tables follow them."""

    entries: tuple[tuple[int, int], ...]


Edit = Union[Cut, Replace, Remove, Grow, Patch, Point, Retag]


class Edits:
    """A list of edits, sorted by kind. With none, a rewrite only enforces the layout rules."""

    def __init__(self, edits: Sequence[Edit] = ()) -> None:
        self.all = tuple(edits)
        (self.hole,) = [e.addresses for e in edits if isinstance(e, Cut)] or [range(0)]
        self.replaced = {e.section: e for e in edits if isinstance(e, Replace)}
        self.removed = {e.section: e.successor for e in edits if isinstance(e, Remove)}
        self.grown = {e.section: e.tail for e in edits if isinstance(e, Grow)}
        self.patches = [e for e in edits if isinstance(e, Patch)]
        self.points = [e for e in edits if isinstance(e, Point)]
        (self.dynamic,) = [e.entries for e in edits if isinstance(e, Retag)] or [()]

    def successor(self, section: int) -> int | None:
        """The replaced section that takes over this one's symbols, if its content is gone."""
        return section if section in self.replaced else self.removed.get(section)
