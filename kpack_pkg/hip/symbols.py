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
    table = next(iter(image.of_type(c.SHT_DYNSYM)), None)
    if table is None or not image.content(image.linked(table)).contains(wanted):
        return
    names = image.table(image.linked(table))
    for number, (name, _, _, section, _, _) in enumerate(image.symbols(table)):
        if names.startswith(wanted, name):
            yield DynamicSymbol(string_at(names, name), number, section)


def is_bundle_symbol(name: str) -> bool:
    """Say whether clang made this name, for the wrappers of a -fgpu-rdc build."""
    return re.fullmatch(f"{_BUNDLE}(_[0-9a-f]+)?", name) is not None


class BundleSymbols(NamedTuple):
    """Through these, one file could read another's device code."""

    defined: frozenset[str] = frozenset()
    imported: frozenset[str] = frozenset()


def bundle_symbols(image: Image) -> BundleSymbols:
    """Sort the symbols of bundles. One that is copied into a program counts as imported."""
    code = {s.number for s in image.sections if s.name in (FATBIN_SECTION, MARKER_SECTION)}
    symbols = [symbol for symbol in find_symbols(image, _BUNDLE) if is_bundle_symbol(symbol.name)]
    return BundleSymbols(
        frozenset(symbol.name for symbol in symbols if symbol.section in code),
        frozenset(symbol.name for symbol in symbols if symbol.section not in code),
    )
