"""Pointers in a host binary, however its linker chose to store them."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

from kpack_pkg.base.errors import UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.headers import Section
from kpack_pkg.elf.image import Image, rows

RELA = struct.Struct("<QQq")
WORD = struct.Struct("<Q")


class Machine(NamedTuple):
    name: str
    relative: int  # the relocation type for load base + addend
    absolute: int  # and for symbol + addend
    thread_local: Collection[int]  # types whose value is no address


_MACHINES = {
    c.EM_X86_64: Machine("x86-64", 8, 1, (*range(16, 24), 36)),
    c.EM_AARCH64: Machine("aarch64", 1027, 257, range(1028, 1032)),
    c.EM_PPC64: Machine("ppc64le", 22, 38, range(67, 79)),
    c.EM_RISCV: Machine("riscv64", 3, 2, range(6, 13)),
}


def is_supported(image: Image) -> bool:
    return image.header.e_machine in _MACHINES and image.codec.wide and image.codec.order == "<"


def machine_of(image: Image) -> Machine:
    codec = image.codec
    if not is_supported(image):
        raise UnsupportedError(
            f"it is a {64 if codec.wide else 32}-bit "
            f"{'little' if codec.order == '<' else 'big'}-endian binary for ELF machine "
            f"{image.header.e_machine}, and only 64-bit little-endian "
            f"{', '.join(known.name for known in _MACHINES.values())} hosts are supported"
        )
    if any(section.header.is_alloc for section in image.of_type(c.SHT_REL)):
        raise UnsupportedError("it has REL relocations, which its machine's ABI does not use")
    return _MACHINES[image.header.e_machine]


class Relocation(NamedTuple):
    address: int  # of the word that the loader fills in
    target: int | None  # None where another file defines the symbol
    type: int
    record: int | None  # the address of its RELA entry; None in a packed (RELR) table


def relocations(image: Image, at: Collection[int], into: range) -> Iterator[Relocation]:
    """Yield the dynamic relocations that fill in an address of `at` or point into `into`."""
    machine = machine_of(image)
    for section in image.of_type(c.SHT_RELA):
        if section.header.is_alloc:
            yield from _explicit(image, machine, section, at, into)
    for section in image.of_type(c.SHT_RELR):
        for address in _unpack_relr(image.table(section)):
            target = read_word(image, address)
            if address in at or (target is not None and target in into):
                yield Relocation(address, target, machine.relative, None)


def _explicit(
    image: Image, machine: Machine, section: Section, at: Collection[int], into: range
) -> Iterator[Relocation]:
    values: dict[int, int | None] = {0: 0}
    record = section.header.sh_addr - RELA.size
    for chunk in image.content(section).chunks(RELA.size << 14):
        for address, info, addend in rows(RELA, chunk):
            record += RELA.size
            index, kind = info >> 32, info & 0xFFFFFFFF
            if index not in values:
                symbol = image.symbol(image.linked(section), index)
                values[index] = symbol.st_value if symbol.st_shndx else None
            value = values[index]
            target = None if value is None else value + addend
            if kind and (
                address in at
                or (target is not None and target in into and kind not in machine.thread_local)
            ):
                yield Relocation(address, target, kind, record)


def _unpack_relr(table: bytes) -> Iterator[int]:
    address = 0
    for (word,) in rows(WORD, table):
        if word & 1:  # a bitmap over the 63 words that follow
            yield from (address + 8 * bit for bit in range(63) if word >> (bit + 1) & 1)
            address += 8 * 63
        else:
            yield word
            address = word + 8


def read_word(image: Image, address: int) -> int | None:
    offset = image.offset_of(address, WORD.size)
    return None if offset is None else int(image.region.unpack(WORD, offset, "a pointer")[0])
