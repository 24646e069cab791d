"""The dynamic symbols that HIP code uses."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image, string_at
from kpack_pkg.hip.wrappers import FATBIN_SECTION, MARKER_SECTION

REGISTER = "__hipRegisterFatBinary"
_BUNDLE = "__hip_fatbin"


class DynamicSymbol(NamedTuple):
    name: str
    number: int  # in the dynamic symbol table
    section: int  # 0 if another file defines it


def find_symbols(image: Image, prefix: str) -> Iterator[DynamicSymbol]:
    wanted = prefix.encode()
    for table in image.of_type(c.SHT_DYNSYM)[:1]:
        if not image.content(image.linked(table)).contains(wanted):
            return
        names = image.table(image.linked(table))
        for number, (name, _, _, section, _, _) in enumerate(image.symbols(table)):
            if names.startswith(wanted, name):
                yield DynamicSymbol(string_at(names, name), number, section)


def is_bundle_symbol(name: str) -> bool:
    """Whether clang made it, for the wrappers of a -fgpu-rdc build."""
    return re.fullmatch(f"{_BUNDLE}(_[0-9a-f]+)?", name) is not None


class BundleSymbols(NamedTuple):
    """Through these, one file could read another's device code."""

    defined: frozenset[str] = frozenset()
    imported: frozenset[str] = frozenset()


def bundle_symbols(image: Image) -> BundleSymbols:
    """A program that has the loader copy such a symbol into its own data imports it too."""
    code = {s.number for s in image.sections if s.name in (FATBIN_SECTION, MARKER_SECTION)}
    found = [symbol for symbol in find_symbols(image, _BUNDLE) if is_bundle_symbol(symbol.name)]
    return BundleSymbols(
        frozenset(symbol.name for symbol in found if symbol.section in code),
        frozenset(symbol.name for symbol in found if symbol.section not in code),
    )
