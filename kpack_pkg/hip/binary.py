"""The one answer to "is this binary plain, fat, split or damaged?"

The wrappers decide, since they are all that the runtime sees. A marker that no wrapper
points at, such as the one that `add_kpack_ref_section` appends, changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from kpack_pkg.base.errors import FormatError
from kpack_pkg.elf.image import Image
from kpack_pkg.formats.marker import Marker
from kpack_pkg.hip.wrappers import (
    FATBIN_SECTION,
    HIPK_MAGIC,
    MARKER_SECTION,
    Wrapper,
    fatbin_section,
    find_wrappers,
    marker_bytes,
)


class State(str, Enum):
    PLAIN = "plain"
    FAT = "fat"
    SPLIT = "split"
    DAMAGED = "damaged"


class Binary(NamedTuple):
    state: State
    wrappers: Sequence[Wrapper] = ()
    marker: Marker | None = None  # of a split one
    faults: Sequence[str] = ()  # of a damaged one

    @property
    def indexes(self) -> tuple[int, ...]:
        """What each wrapper of a split one asks the loader for."""
        return tuple(wrapper.spare for wrapper in self.wrappers)

    def refuse_damage(self) -> None:
        if self.faults:
            raise FormatError(f"it was offloaded before, but must be rebuilt: {self.faults[0]}")


def classify(image: Image) -> Binary:
    wrappers = find_wrappers(image) if image.is_host_binary else []
    if not wrappers:
        return Binary(State.PLAIN)
    is_marked = image.find(MARKER_SECTION) is not None and not holds_bundles(image)
    if not is_marked and all(wrapper.magic != HIPK_MAGIC for wrapper in wrappers):
        return Binary(State.FAT, wrappers)
    faults = list(_marker_faults(image, wrappers))
    if not faults:
        try:
            return Binary(State.SPLIT, wrappers, Marker.decode(marker_bytes(image) or b""))
        except FormatError as error:
            faults = [str(error)]
    return Binary(State.DAMAGED, wrappers, faults=faults)


def holds_bundles(image: Image) -> bool:
    fatbin = fatbin_section(image)
    return fatbin is not None and fatbin.header.file_size > 0


def _marker_faults(image: Image, wrappers: Sequence[Wrapper]) -> Iterator[str]:
    section = image.find(MARKER_SECTION)
    if section is None:
        yield f"rule 5: it has neither {MARKER_SECTION} nor wrappers that use {FATBIN_SECTION}"
        return
    if not image.is_mapped(section):
        yield "rule 5: the marker is not mapped from the file"
    for wrapper in wrappers:
        if wrapper.magic != HIPK_MAGIC or wrapper.target != section.header.sh_addr:
            yield f"rule 5: the wrapper at {wrapper.address:#x} does not point at the marker"
