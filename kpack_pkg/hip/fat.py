"""The code objects that each wrapper of a fat binary points at."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.elf.image import Image
from kpack_pkg.formats.bundle import Bundle, Entry, read_bundles
from kpack_pkg.gpu.targets import Target
from kpack_pkg.hip.stub import is_stub
from kpack_pkg.hip.wrappers import FATBIN_SECTION, Wrapper, fatbin_section


class FatCode(NamedTuple):
    start: int  # the file offset that the bundles' offsets count from
    bundles: tuple[Bundle, ...]  # per wrapper
    unused: int  # bundles that no wrapper points at


def read_fat_code(image: Image, wrappers: Sequence[Wrapper]) -> FatCode:
    """Read the table of each wrapper's bundle."""
    fatbin = fatbin_section(image)
    if fatbin is None or not fatbin.header.file_size:
        raise UnsupportedError(f"it has wrappers, but no device code in {FATBIN_SECTION}")
    by_address = {
        fatbin.header.sh_addr + bundle.offset: bundle
        for bundle in read_bundles(image.content(fatbin))
    }
    for wrapper in wrappers:
        if wrapper.target not in by_address:
            raise FormatError(
                f"the wrapper at {wrapper.address:#x} points at {wrapper.target:#x}, "
                "where no bundle starts"
            )
    bundles = tuple(by_address[wrapper.target] for wrapper in wrappers)
    unused = by_address.keys() - {wrapper.target for wrapper in wrappers}
    return FatCode(fatbin.header.sh_offset, bundles, len(unused))


def gpu_entries(bundle: Bundle) -> dict[Target, Entry]:
    """Return the entries that hold code for an AMD GPU. Stubs and empty entries hold none."""
    entries: dict[Target, Entry] = {}
    for entry in bundle.entries:
        if entry.size and not is_stub(entry.size) and (target := entry.target):
            first = entries.setdefault(target, entry)
            if (first.offset, first.size) != (entry.offset, entry.size):
                raise UnsupportedError(f"one of its bundles has two code objects for {target}")
    return entries


def pruned_targets(bundles: Iterable[Bundle]) -> set[Target]:
    """Return the targets that have a stub in any of these bundles."""
    stubs = (entry for bundle in bundles for entry in bundle.entries if is_stub(entry.size))
    return {target for entry in stubs if (target := entry.target)}


def foreign_entries(bundle: Bundle) -> set[Entry]:
    """Return the entries that no archive can serve, such as SPIR-V."""
    return {
        entry
        for entry in bundle.entries
        if entry.size and not entry.is_host and entry.target is None
    }
