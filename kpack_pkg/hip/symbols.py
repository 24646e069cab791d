"""The dynamic symbols through which one file could reach another's device code."""

from __future__ import annotations

import re
from typing import NamedTuple

from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image, string_at
from kpack_pkg.hip.wrappers import FATBIN_SECTION, MARKER_SECTION

_PREFIX = "__hip_fatbin"


def is_bundle_symbol(name: str) -> bool:
    """Whether clang made it, for the wrappers of a -fgpu-rdc build."""
    return re.fullmatch(f"{_PREFIX}(_[0-9a-f]+)?", name) is not None


class BundleSymbols(NamedTuple):
    defined: frozenset[str] = frozenset()
    imported: frozenset[str] = frozenset()


def bundle_symbols(image: Image) -> BundleSymbols:
    """A program that takes its own copy of such a symbol imports it too."""
    defined: set[str] = set()
    imported: set[str] = set()
    for table in image.of_type(c.SHT_DYNSYM):
        if not image.content(image.linked(table)).contains(_PREFIX.encode()):
            continue
        names = image.table(image.linked(table))
        code = {s.number for s in image.sections if s.name in (FATBIN_SECTION, MARKER_SECTION)}
        for name, _, _, number, _, _ in image.symbols(table):
            if names.startswith(_PREFIX.encode(), name) and is_bundle_symbol(
                string_at(names, name)
            ):
                (defined if number in code else imported).add(string_at(names, name))
    return BundleSymbols(frozenset(defined), frozenset(imported))
