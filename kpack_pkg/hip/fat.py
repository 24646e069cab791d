"""The code objects that each wrapper of a fat binary points at."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.elf.image import Image
from kpack_pkg.formats.bundle import Bundle, Entry, read_bundles
from kpack_pkg.gpu.targets import Target
from kpack_pkg.hip.wrappers import FATBIN_SECTION, Wrapper, fatbin_section


class FatCode(NamedTuple):
    start: int  # the file offset that the bundles' offsets count from
    bundles: tuple[Bundle, ...]  # per wrapper
    unused: int  # bundles that no wrapper points at


def read_fat_code(image: Image, wrappers: Sequence[Wrapper]) -> FatCode:
    fatbin = fatbin_section(image)
    if fatbin is None or not fatbin.header.file_size:
        raise UnsupportedError(f"it has wrappers, but no device code in {FATBIN_SECTION}")
    bundles = {fatbin.header.sh_addr + b.offset: b for b in read_bundles(image.content(fatbin))}
    for wrapper in wrappers:
        if wrapper.target not in bundles:
            raise FormatError(
                f"the wrapper at {wrapper.address:#x} points at {wrapper.target:#x}, "
                "where no bundle starts"
            )
    used = [wrapper.target for wrapper in wrappers]
    unused = len(bundles) - len(set(used))
    return FatCode(fatbin.header.sh_offset, tuple(map(bundles.__getitem__, used)), unused)


def gpu_entries(bundle: Bundle) -> dict[Target, Entry]:
    entries: dict[Target, Entry] = {}
    for entry in bundle.entries:
        if entry.size and (target := entry.target):
            first = entries.setdefault(target, entry)
            if (first.offset, first.size) != (entry.offset, entry.size):
                raise UnsupportedError(f"one of its bundles has two code objects for {target}")
    return entries


def foreign_entries(bundle: Bundle) -> set[Entry]:
    """The code that no archive can serve, such as SPIR-V."""
    return {e for e in bundle.entries if e.size and not e.is_host and e.target is None}
