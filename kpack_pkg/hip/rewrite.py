"""The edits that offload or prune a binary, and the check that they gave a split one."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf import pointers
from kpack_pkg.elf.check import refuse_faults
from kpack_pkg.elf.edits import Cut, Edit, Patch, Point, Remove, Replace
from kpack_pkg.elf.headers import Section
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.references import exported
from kpack_pkg.elf.rewrite import InUseError, Rewrite, plan_rewrite
from kpack_pkg.fs.region import Region
from kpack_pkg.hip import bridge
from kpack_pkg.hip.binary import State, classify
from kpack_pkg.hip.readers import refuse_wrapper_readers
from kpack_pkg.hip.symbols import is_bundle_symbol
from kpack_pkg.hip.wrappers import (
    FATBIN_SECTION,
    HIPK_MAGIC,
    MARKER_SECTION,
    POINTER_AT,
    SPARE_AT,
    Wrapper,
    fatbin_section,
    find_wrappers,
    marker_bytes,
)


def plan_offload(
    image: Image, marker: bytes, wrappers: Sequence[Wrapper], attach: bool = False
) -> Rewrite:
    """Replace the device code with `marker`, and number `wrappers` from 0."""
    fatbin = fatbin_section(image)
    for wrapper in wrappers:
        if fatbin and wrapper.target not in fatbin.addresses:
            raise FormatError(
                f"the wrapper at {wrapper.address:#x} does not point at the device code"
            )
    if fatbin:
        refuse_wrapper_readers(image, wrappers)
    numbered = [wrapper._replace(spare=index) for index, wrapper in enumerate(wrappers)]
    return _plan(image, _offloading(image, marker, numbered), attach)


def plan_repair(image: Image, attach: bool = False) -> Rewrite:
    """Bring a binary under rules 1 to 3. `attach` makes it call the bridge too."""
    fatbin, marker = fatbin_section(image), marker_bytes(image)
    if fatbin is None or fatbin.header.sh_type != c.SHT_NOBITS or marker is None:
        return _plan(image, (), attach)
    # Another splitter left the device code's addresses as zero pages. The marker
    # takes their place, as in our own output.
    binary = classify(image)
    binary.refuse_damage()
    return _plan(image, _offloading(image, marker, binary.wrappers), attach)


def plan_smaller_bundles(
    image: Image, content: Sequence[Region], places: Mapping[int, range]
) -> Rewrite:
    """Give the device code new content. `places` maps a bundle's old offset to its extent."""
    fatbin = fatbin_section(image)
    if fatbin is None or not fatbin.addresses:
        raise FormatError(f"it has no loaded {FATBIN_SECTION} section")
    moved = {fatbin.header.sh_addr + offset: place for offset, place in places.items()}
    _refuse_exported_code(image, fatbin)
    alignment = math.gcd(fatbin.header.sh_addr, image.page_size)
    edits: list[Edit] = [
        Replace(fatbin.number, FATBIN_SECTION, content, alignment, moved),
        Cut(fatbin.addresses),
    ]
    for wrapper in find_wrappers(image):
        if wrapper.target not in moved:
            raise FormatError(f"the wrapper at {wrapper.address:#x} does not point at a bundle")
        pointer, offset = wrapper.address + POINTER_AT, moved[wrapper.target].start
        edits.append(Point(pointer, wrapper.record, wrapper.target, fatbin.number, offset))
    return _plan(image, edits, attach=False)


def _offloading(image: Image, marker: bytes, wrappers: Sequence[Wrapper]) -> Iterator[Edit]:
    """Yield the edits of a split. The marker takes the device code's section, or a marker's."""
    fatbin, older = fatbin_section(image), image.find(MARKER_SECTION)
    section = fatbin or older
    if section is None or (fatbin and not fatbin.addresses):
        raise FormatError(f"it has no loaded {FATBIN_SECTION} section")
    yield Replace(section.number, MARKER_SECTION, [Region.of(marker)])
    if fatbin:
        _refuse_exported_code(image, fatbin)
        yield Cut(fatbin.addresses)
    if fatbin and older:
        yield Remove(older.number, section.number)
    for wrapper in wrappers:
        yield Patch(wrapper.address, struct.pack("<I", HIPK_MAGIC))
        yield Point(wrapper.address + POINTER_AT, wrapper.record, wrapper.target, section.number)
        yield Patch(wrapper.address + SPARE_AT, pointers.WORD.pack(wrapper.spare))


def _plan(image: Image, edits: Iterable[Edit], attach: bool) -> Rewrite:
    try:
        return plan_rewrite(image, [*edits, *(bridge.attach_bridge(image) if attach else ())])
    except InUseError as error:
        raise UnsupportedError(
            f"{error.place} points into the device code and is not a wrapper's, so it would break"
        ) from None


def _refuse_exported_code(image: Image, fatbin: Section) -> None:
    for name, _ in exported(image, [fatbin]):
        if not is_bundle_symbol(name):
            raise UnsupportedError(
                f"other files can read its device code through the symbol {name!r}, "
                "which would break; hide that symbol"
            )


def write_binary(image: Image, rewrite: Rewrite, path: str) -> None:
    """Write the binary, and check that its edits were the right ones.

    The ELF check has only shown that they were made.
    """
    after = rewrite.write(image, path)
    if rewrite.edits.points:
        binary = classify(after)
        faults = list(binary.faults)
        if binary.state is not State.SPLIT or len(binary.wrappers) != len(rewrite.edits.points):
            faults.append("rule 5: the wrappers are not the ones that were planned")
        refuse_faults(faults)
    if rewrite.edits.grown:
        is_attached = bridge.calls_bridge(after) and not bridge.can_attach(after)
        refuse_faults(list(bridge.bridge_faults(after)) if is_attached else ["it has no bridge"])
