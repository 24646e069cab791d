"""The edits that make a binary register its wrappers with libhipkpack.

It would not do for the bridge to export the runtime's own function, since a program that
links to the runtime itself finds that first. So the binary imports another name.
"""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator, Sequence

from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.edits import Edit, Grow, Patch, Retag
from kpack_pkg.elf.headers import Section
from kpack_pkg.elf.image import Image, string_at
from kpack_pkg.hip.symbols import REGISTER, find_symbols

SONAME = "libhipkpack.so.1"
ENTRY = "hipkpack_register"
# A tool that bundles a library adds a hash or a prefix to its name, and may give its whole path.
_RENAMED = re.compile(r".*hipkpack.*\.so(\.1(\.[0-9]+)*)?")
_UNVERSIONED = 1
# lld leaves no spare slot. The first is only a hint, and the second can have only one value.
_DISPENSABLE = (c.DT_RELACOUNT, c.DT_SYMENT)


def _imports(image: Image, name: str) -> list[int]:
    """Return the numbers of the undefined dynamic symbols that have this name."""
    return [s.number for s in find_symbols(image, name) if s.name == name and not s.section]


def calls_bridge(image: Image) -> bool:
    """Return whether the bridge is attached to the binary."""
    return bool(_imports(image, ENTRY))


def can_attach(image: Image) -> bool:
    """Return whether the binary imports the runtime's function, as opposed to containing it."""
    return bool(_imports(image, REGISTER))


def is_bridge_name(name: str) -> bool:
    """Return whether a needed library is the bridge, or a renamed copy of it."""
    return _RENAMED.fullmatch(os.path.basename(name)) is not None


def bridge_faults(image: Image) -> Iterator[str]:
    """Report a binary from which a later tool has taken its link to the bridge."""
    if calls_bridge(image) and not any(map(is_bridge_name, image.dynamic_strings(c.DT_NEEDED))):
        yield f"it calls {ENTRY}, but no longer links to {SONAME}"


def attach_bridge(image: Image) -> Iterator[Edit]:
    """Yield the edits that rename the import, and add the bridge to the needed libraries."""
    numbers = _imports(image, REGISTER)
    if not numbers:
        raise UnsupportedError(
            f"it does not import {REGISTER}, so the bridge cannot be attached; "
            "link it dynamically to the HIP runtime"
        )
    symbols = image.of_type(c.SHT_DYNSYM)[0]
    strings = image.linked(symbols)
    soname_at = strings.header.sh_size
    name_at = soname_at + len(SONAME) + 1
    yield Grow(strings.number, f"{SONAME}\0{ENTRY}\0".encode())
    for number in numbers:
        entry = symbols.header.sh_addr + number * image.codec.symbol.size
        yield Patch(entry, struct.pack("<I", name_at))
        for versions in image.of_type(c.SHT_GNU_VERSYM):
            yield Patch(versions.header.sh_addr + 2 * number, struct.pack("<H", _UNVERSIONED))
    # .gnu.hash serves only lookups of defined symbols, but .hash must list every name.
    for table in image.of_type(c.SHT_HASH):
        yield Patch(table.header.sh_addr, _rehash(image, table, symbols, numbers))
    if SONAME not in image.dynamic_strings(c.DT_NEEDED):
        yield Retag(_add_needed(image, soname_at))


def _add_needed(image: Image, soname_at: int) -> tuple[tuple[int, int], ...]:
    """Return the dynamic section's entries, with one more that names the bridge."""
    entries = list(image.dynamic)
    tags = [tag for tag, _ in entries]
    if not tags:
        raise FormatError("damaged: it has dynamic symbols, but no dynamic section")
    slots = image.of_type(c.SHT_DYNAMIC)[0].header.sh_size // image.codec.dynamic.size
    if slots < len(entries) + 2:  # one more, and the one that ends the list
        spare = next((tag for tag in _DISPENSABLE if tag in tags), None)
        if spare is None:
            raise UnsupportedError(f"its dynamic section has no room to name {SONAME}")
        del entries[tags.index(spare)]
    # Last among the libraries, so that it changes no other symbol's lookup.
    at = max((n for n, (tag, _) in enumerate(entries) if tag == c.DT_NEEDED), default=-1) + 1
    return (*entries[:at], (c.DT_NEEDED, soname_at), *entries[at:])


def _rehash(image: Image, table: Section, symbols: Section, renamed: Sequence[int]) -> bytes:
    """Return a .hash table in which the renamed symbols are in the chain of their new name.

    The table is two counts, a word for each bucket, and a word for each symbol. A bucket holds its
    chain's first symbol, and each symbol's word holds the next. Say that symbol 7 is in the chain
    3 -> 7 -> 9, and that the bucket of its new name has 5. The chains become 3 -> 9 and 7 -> 5.
    """
    data = image.table(table)
    words = list(struct.unpack_from(f"<{len(data) // 4}I", data))
    bucket_count, chain_count = (*words, 0, 0)[:2]
    if (
        not bucket_count
        or len(words) < 2 + bucket_count + chain_count
        or max(renamed) >= chain_count
    ):
        raise FormatError(f"damaged: {table.name!r} does not cover the symbols")
    buckets, chains = 2, 2 + bucket_count
    names = image.table(image.linked(symbols))
    for number in renamed:
        old_name = string_at(names, image.symbol(symbols, number).st_name)
        link = buckets + _hash(old_name) % bucket_count
        for _ in range(chain_count):  # a damaged chain could be a loop
            if words[link] == number or not 0 < words[link] < chain_count:
                break
            link = chains + words[link]
        if words[link] == number:  # some linkers leave undefined symbols out
            words[link] = words[chains + number]
            head = buckets + _hash(ENTRY) % bucket_count
            words[chains + number], words[head] = words[head], number
    return struct.pack(f"<{len(words)}I", *words)


def _hash(name: str) -> int:
    """Compute the hash of the System V ABI."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value
