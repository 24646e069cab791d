"""Looking at, and editing, one ELF file in memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from kpack_pkg.base.errors import StrPath, UnsupportedError, UsageError, blame
from kpack_pkg.elf import constants as c
from kpack_pkg.elf import pointers
from kpack_pkg.elf.headers import Section, SectionHeader
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.placement import pack_section_table
from kpack_pkg.formats.bounded_msgpack import unpack_map
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs.atomic import write_file
from kpack_pkg.fs.region import Region, open_region
from kpack_pkg.hip.wrappers import HIPK_MAGIC, MARKER_SECTION, RECORD, marker_bytes, stored_wrappers


class ElfSurgery:
    """An ELF file in `data`. Every method reads that buffer afresh, so it sees your edits."""

    def __init__(self, data: bytearray, mode: int = 0o644) -> None:
        self.data = data
        self._mode = mode
        _image(self)

    @classmethod
    def load(cls, path: StrPath) -> ElfSurgery:
        with blame(path):
            return cls(bytearray(open_region(path).read()), os.stat(path).st_mode)

    def find_section(self, name: str) -> Section | None:
        return _image(self).find(name)

    def iter_sections(self) -> Iterator[Section]:
        return iter(_image(self).sections)

    def get_section_content(self, section: Section) -> bytes:
        return _image(self).content(section).read()

    def vaddr_to_file_offset(self, address: int) -> int | None:
        """Return the offset of an address, or None if it has no bytes in the file."""
        return _image(self).offset_of(address)

    def save(self, path: StrPath) -> None:
        """Write `data` with the mode of the file that was loaded."""
        write_file(path, Region.of(self.data).chunks(), self._mode)


def _image(surgery: ElfSurgery) -> Image:
    return Image.parse(Region.of(surgery.data))


def say(verbose: bool, message: str) -> None:
    if verbose:
        sys.stdout.write(message + "\n")


def encode_marker(search_paths: Sequence[StrPath], kernel_name: str | None) -> bytes:
    if not kernel_name or isinstance(search_paths, str):
        raise UsageError("a marker needs a kernel_name and a list of kpack_search_paths")
    return Marker(tuple(os.fspath(path) for path in search_paths), kernel_name).encode()


def add_kpack_ref_section(
    surgery: ElfSurgery, kpack_search_paths: Sequence[StrPath], kernel_name: str
) -> Section:
    """Append the marker as a section that is not loaded. `kpack_offload_binary` maps it."""
    marker = encode_marker(kpack_search_paths, kernel_name)
    image = _image(surgery)
    if image.find(MARKER_SECTION):
        raise UsageError(f"the file already has a {MARKER_SECTION} section")
    if not image.sections or not image.names_index:
        raise UnsupportedError("the file has no section headers to add to")
    headers = [section.header for section in image.sections]
    old_names = image.table(image.sections[image.names_index])
    names = old_names + MARKER_SECTION.encode() + b"\0"
    old_table = image.header.e_shoff
    last = old_table + len(headers) * image.header.e_shentsize == len(surgery.data)
    end = old_table if last else len(surgery.data)
    headers[image.names_index] = headers[image.names_index]._replace(
        sh_offset=end + len(marker), sh_size=len(names)
    )
    headers.append(
        SectionHeader(
            sh_name=len(old_names),
            sh_type=c.SHT_PROGBITS,
            sh_flags=0,
            sh_addr=0,
            sh_offset=end,
            sh_size=len(marker),
            sh_link=0,
            sh_info=0,
            sh_addralign=1,
            sh_entsize=0,
        )
    )
    table_offset = c.align_up(end + len(marker) + len(names), 8)
    file_header, table = pack_section_table(image, headers, image.names_index, table_offset)
    surgery.data[end:] = (marker + names).ljust(table_offset - end, b"\0") + table
    surgery.data[: len(file_header)] = file_header
    return _image(surgery).sections[-1]


def read_kpack_ref_marker(path: StrPath) -> dict[str, Any] | None:
    """Return the marker of the ELF file at `path`, or None if it has none."""
    with blame(path):
        data = marker_bytes(Image.parse(open_region(path)))
        return None if data is None else unpack_map(data, "the marker")


def rewrite_hipfatbin_magic(surgery: ElfSurgery, verbose: bool = False) -> int:
    """Give each fat wrapper the offloaded magic and its index, and return how many there were.

    Their pointers stay as they are, so the binary needs `kpack_offload_binary` before it works.
    """
    image = _image(surgery)
    count = 0
    for index, wrapper in enumerate(sorted(stored_wrappers(image))):
        if wrapper.magic != HIPK_MAGIC:
            RECORD.pack_into(surgery.data, wrapper.offset, HIPK_MAGIC, 1, wrapper.target, index)
            say(verbose, f"wrapper {index} at {wrapper.address:#x}: HIPF -> HIPK")
            count += 1
    return count


def verify_no_fatbin_relocations(
    surgery: ElfSurgery, fatbin_vaddr: int, fatbin_size: int
) -> list[pointers.Relocation]:
    """List the dynamic relocations that point into the range, the wrappers' own included."""
    addresses = range(fatbin_vaddr, fatbin_vaddr + fatbin_size)
    return list(pointers.relocations(_image(surgery), (), addresses))
