"""The wrappers that a HIP binary hands to the runtime, and what they point at."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf import pointers
from kpack_pkg.elf.headers import Section
from kpack_pkg.elf.image import Image

FATBIN_SECTION = ".hip_fatbin"
WRAPPER_SECTION = ".hipFatBinSegment"
MARKER_SECTION = ".rocm_kpack_ref"

HIPF_MAGIC = 0x48495046
HIPK_MAGIC = 0x4B504948
RECORD = struct.Struct("<IIQQ")
WRAPPER_SIZE = RECORD.size
POINTER_AT, SPARE_AT = 8, 16


class Wrapper(NamedTuple):
    address: int
    offset: int  # in the file
    magic: int
    target: int  # the address that its pointer holds once the file is loaded
    spare: int
    record: int | None = None  # the address of the RELA entry that sets the pointer


def stored_wrappers(image: Image) -> Iterator[Wrapper]:
    """Yield the wrappers as the file's bytes have them, before relocation."""
    for section in image.sections:
        if section.name != WRAPPER_SECTION:
            continue
        pointers.machine_of(image)
        content = image.content(section)
        at = content.skip_zeros(0)  # AddressSanitizer pads between them
        while at < content.size:
            address = section.header.sh_addr + at
            magic, version, target, spare = content.unpack(RECORD, at, "a wrapper")
            if magic not in (HIPF_MAGIC, HIPK_MAGIC) or version != 1:
                raise FormatError(
                    f"the wrapper at {address:#x} has the unknown magic {magic:#x} "
                    f"or version {version}"
                )
            yield Wrapper(
                address=address,
                offset=section.header.sh_offset + at,
                magic=magic,
                target=target,
                spare=spare,
            )
            at = content.skip_zeros(at + WRAPPER_SIZE)


def find_wrappers(image: Image) -> list[Wrapper]:
    """List the wrappers in address order, each followed through its relocation."""
    by_pointer = {wrapper.address + POINTER_AT: wrapper for wrapper in stored_wrappers(image)}
    if not by_pointer:
        return []
    machine = pointers.machine_of(image)
    relocated = set()
    for relocation in pointers.relocations(image, by_pointer, range(0)):
        wrapper = by_pointer[relocation.address]
        if relocation.target is None:
            raise UnsupportedError(
                f"the wrapper at {wrapper.address:#x} points at device code in another file"
            )
        if relocation.type not in (machine.relative, machine.absolute) or (
            relocation.address in relocated
        ):
            raise UnsupportedError(
                f"the wrapper at {wrapper.address:#x} has an unexpected relocation "
                f"of type {relocation.type}"
            )
        relocated.add(relocation.address)
        by_pointer[relocation.address] = wrapper._replace(
            target=relocation.target, record=relocation.record
        )
    for pointer, wrapper in by_pointer.items():
        if image.offset_of(wrapper.address, WRAPPER_SIZE) != wrapper.offset:
            raise FormatError(f"the wrapper at {wrapper.address:#x} is not mapped from the file")
        if image.header.e_type == c.ET_DYN and pointer not in relocated:
            raise FormatError(f"the wrapper at {wrapper.address:#x} has no relocation")
    return sorted(by_pointer.values())


def fatbin_section(image: Image) -> Section | None:
    sections = [section for section in image.sections if section.name == FATBIN_SECTION]
    if len(sections) > 1:
        raise UnsupportedError(f"it has {len(sections)} sections named {FATBIN_SECTION}")
    return sections[0] if sections else None


def marker_bytes(image: Image) -> bytes | None:
    section = image.find(MARKER_SECTION)
    return image.content(section).peek(limits.MARKER_BYTES) if section else None
