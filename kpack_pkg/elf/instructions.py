"""The addresses that machine code names. The linker has left no relocation for these.

Decoding all of a large library in Python would take seconds. So each scanner first looks
for the bytes that such an instruction must have, and decodes only around those.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator
from typing import Callable, NamedTuple

from kpack_pkg.elf import constants as c
from kpack_pkg.elf import x86
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.unwind import Functions
from kpack_pkg.elf.x86 import one_of

_CHUNK = 1 << 20
_MARGIN = 256  # an instruction, or a pair of them, may straddle two chunks
_RESYNC = 20  # x86 decoding that starts at a wrong byte has mostly recovered after this
_PAIR_DISTANCE = 24  # instructions between the two halves of an address
_TOC_BIAS = 0x8000


class Use(NamedTuple):
    address: int  # of the instruction
    target: int
    is_certain: bool  # else it may be a plain number, or data among the code


Wanted = Callable[[int], bool]


def uses(image: Image, span: range, wanted: Wanted) -> Iterator[Use]:
    """Yield each instruction that names an address for which `wanted` holds. All lie in `span`."""
    machine = image.header.e_machine
    scanner = _X86(image, span, wanted).scan if machine == c.EM_X86_64 else None
    for section in image.of_type(c.SHT_PROGBITS):
        if not (section.header.is_alloc and section.header.sh_flags & c.SHF_EXECINSTR):
            continue
        content = image.content(section)
        for offset in range(0, content.size, _CHUNK):
            start = max(offset - _MARGIN, 0)
            code = content.peek(_CHUNK + 2 * _MARGIN, start) + bytes(_MARGIN)
            base = section.header.sh_addr + start
            found = scanner(code, base) if scanner else _PAIRS[machine](image, code, base)
            yield from (use for use in found if wanted(use.target))


def _high_bytes(low: int, high: int) -> bytes:
    """A pattern for the last two bytes of any 32-bit number from `low` to `high`."""
    first, last = low >> 24, high >> 24  # the fourth byte's values
    if first == last:
        ranges = [(low >> 16, high >> 16)]
    else:
        ranges = [(low >> 16, first << 8 | 0xFF), (last << 8, high >> 16)]
    choices = [
        one_of(n & 0xFF for n in range(start, end + 1)) + one_of([start >> 8 & 0xFF])
        for start, end in ranges
    ]
    if between := range(first + 1, last)[:256]:
        choices.append(b"." + one_of(n & 0xFF for n in between))
    return b"(?:%s)" % b"|".join(choices)


def _signed(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


class _X86:
    # A ModRM byte for "relative to the next instruction", after an opcode that takes one.
    _RELATIVE = (
        one_of(range(0x05, 0x40, 8))
        + rb"(?=..%s)(?:(?<="
        + one_of(x86.WITH_MODRM)
        + rb".)|(?<=\x0f..)|(?<=[\x0f\xc5]...)|(?<=\xc4....)|(?<=\x62.....))"
    )

    def __init__(self, image: Image, span: range, wanted: Wanted) -> None:
        self.image, self.span, self.wanted = image, span, wanted
        self.functions: Functions | None = None
        self.decoded = range(0)  # from a function's start to the last instruction found in it

    def scan(self, code: bytes, base: int) -> Iterator[Use]:
        span, wanted, word = self.span, self.wanted, struct.Struct("<i").unpack_from
        pattern = self._RELATIVE % _high_bytes(span.start - base - len(code), span.stop - base)
        fields = [
            at
            for at in map(re.Match.end, re.finditer(pattern, code, re.DOTALL))
            # An immediate of up to four bytes may follow the displacement.
            if wanted(target := base + at + 4 + word(code, at)[0]) or wanted(target + 4)
        ]
        if self.image.header.e_type == c.ET_EXEC:
            pattern = b"(?=..%s)" % _high_bytes(span.start, span.stop)
            starts = map(re.Match.start, re.finditer(pattern, code, re.DOTALL))
            fields += (at for at in starts if wanted(word(code, at)[0]))
        for field in sorted(fields):
            if guess := _could_name(code, field, base):
                yield from self._confirmed(guess, base + field)

    def _confirmed(self, guess: Use, address: int) -> Iterator[Use]:
        """Decode from the start of the function, which leaves no doubt where instructions start."""
        self.functions = self.functions or Functions(self.image)
        function = self.functions.start_of(address)
        if function is None:
            yield guess._replace(is_certain=False)
            return
        resume = function == self.decoded.start and self.decoded.stop <= address
        start = self.decoded.stop if resume else function
        offset = self.image.offset_of(start)
        if offset is not None:
            code = self.image.region.peek(address - start + x86.LONGEST, offset) + bytes(_MARGIN)
            at = x86.instruction_at(code, 0, address - start)
            self.decoded = range(function, start + at)
            yield from filter(None, [_named(code, at, address - start, start)])


def _could_name(code: bytes, field: int, base: int) -> Use | None:
    """Decode towards `field` from each of a run of bytes. One of them starts an instruction."""
    first = max(field - _RESYNC - x86.LONGEST, 0)
    seen = set()
    for at in range(first, min(first + x86.LONGEST, field)):
        while at not in seen:
            seen.add(at)
            if (end := x86.decode(code, at).end) <= field:
                at = end
            elif use := _named(code, at, field, base):
                return use
    return None


def _named(code: bytes, at: int, field: int, base: int) -> Use | None:
    """The address in the operand at `field`, if the instruction at `at` has one there."""
    found, (value,) = x86.decode(code, at), struct.unpack_from("<i", code, field)
    if field == found.relative:
        return Use(base + at, base + found.end + value, True)
    if field == found.absolute or field in found.numbers:
        return Use(base + at, value, field == found.absolute)
    return None


# The other machines build an address from two instructions: one puts its high part in a
# register, and a later one adds the low part, or loads from it.


def _words(code: bytes, at: int) -> tuple[int, ...]:
    return struct.unpack_from(f"<{_PAIR_DISTANCE + 1}I", code, at)


def _aligned(top_bytes: Iterable[int], code: bytes) -> Iterator[int]:
    for match in re.finditer(one_of(top_bytes), code[3:-_MARGIN:4]):
        yield 4 * match.start()


def _aarch64(image: Image, code: bytes, base: int) -> Iterator[Use]:
    for at in _aligned(range(0x10, 0x100, 0x20), code):
        first, *rest = _words(code, at)
        offset = _signed((first >> 5 << 2) | (first >> 29 & 3), 21)
        if not first >> 31:  # adr
            yield Use(base + at, base + at + offset, False)
            continue
        page = ((base + at) & ~0xFFF) + (offset << 12)  # adrp
        for word in (word for word in rest if word >> 5 & 31 == first & 31):
            low = word >> 10 & 0xFFF
            if word >> 24 & 0x3B == 0x39:  # a load or store, which scales it by its size
                low <<= 4 if word & 0x04800000 == 0x04800000 else word >> 30
            elif word >> 22 != 0x244:  # add
                continue
            yield Use(base + at, page + low, True)
            break


def _ppc64(image: Image, code: bytes, base: int) -> Iterator[Use]:
    got = image.find(".got")
    if got is None:
        return
    for at in _aligned(range(0x3C, 0x40), code):
        first, *rest = _words(code, at)
        if first >> 16 & 31 != 2:  # addis from r2, the TOC pointer
            continue
        high = got.header.sh_addr + _TOC_BIAS + (_signed(first, 16) << 16)
        for word in (word for word in rest if word >> 16 & 31 == first >> 21 & 31):
            kind = word >> 26
            if kind == 14 or 32 <= kind <= 62:  # addi, or a load or store
                yield Use(base + at, high + _signed(word & ~(3 * (kind > 56)), 16), True)
                break


def _riscv64(image: Image, code: bytes, base: int) -> Iterator[Use]:
    """Instructions have 16 or 32 bits, and we do not know where each starts: none is certain."""
    firsts = (0x17, 0x97, 0x37, 0xB7) if image.header.e_type == c.ET_EXEC else (0x17, 0x97)
    for match in re.finditer(one_of(firsts), code[:-_MARGIN:2]):
        at = position = 2 * match.start()
        first = int.from_bytes(code[at : at + 4], "little")
        high = _signed(first & ~0xFFF, 32) + (0 if first & 0x20 else base + at)  # lui, or auipc
        for _ in range(_PAIR_DISTANCE):
            position += 4 if code[position] & 3 == 3 else 2
            word = int.from_bytes(code[position : position + 4], "little")
            # addi, or a load
            if word & 0x7F in (0x13, 0x03, 0x07) and word >> 15 & 31 == first >> 7 & 31:
                yield Use(base + at, high + _signed(word >> 20, 12), False)
                break


_PAIRS = {c.EM_AARCH64: _aarch64, c.EM_PPC64: _ppc64, c.EM_RISCV: _riscv64}
