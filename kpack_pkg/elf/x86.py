"""Just enough of x86-64 to find where an instruction ends, and which addresses it names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

LONGEST = 15


def _set(text: str) -> frozenset[int]:
    spans = ([int(end, 16) for end in word.split("-")] for word in text.split())
    return frozenset(number for span in spans for number in range(span[0], span[-1] + 1))


_PREFIXES = _set("26 2e 36 3e 40-4f 64-67 f0 f2 f3")
# Opcodes of one byte, by what follows them.
WITH_MODRM = _set(
    "00-03 08-0b 10-13 18-1b 20-23 28-2b 30-33 38-3b 63 69 6b 80-8f c0 c1 c6 c7 d0-d3 d8-df "
    "f6 f7 fe ff"
)
_FIXED_TAIL = {
    **dict.fromkeys(_set("04 0c 14 1c 24 2c 34 3c 6a 6b 70-80 82 83 a8 b0-b7 c0 c1 c6 cd"), 1),
    **dict.fromkeys(_set("e0-e7 eb"), 1),
    **dict.fromkeys(_set("c2 ca"), 2),
    0xC8: 3,
    **dict.fromkeys(_set("e8 e9"), 4),
}
_WORD_TAIL = _set("05 0d 15 1d 25 2d 35 3d 68 69 81 a9 b8-bf c7")
_MOVE_IMMEDIATE, _MOVE_ABSOLUTE = _set("b8-bf"), _set("a0-a3")
# Opcodes after 0F.
_NO_MODRM = _set("05-09 0b 0e 30-37 77 80-8f a0-a2 a8-aa c8-cf")
_BYTE_TAIL, _JUMPS = _set("0f 70-73 a4 ac ba c2 c4-c6"), _set("80-8f")


class Instruction(NamedTuple):
    end: int
    relative: int | None = None  # where a displacement from `end` is stored
    absolute: int | None = None  # where a whole address is stored
    numbers: tuple[int, ...] = ()  # where 32 bits are stored that may or may not be an address


def decode(code: bytes, at: int) -> Instruction:
    """Raises IndexError if `code` ends first. What is no instruction counts as one byte."""
    word, wide = 4, False
    while code[at] in _PREFIXES:
        word = 2 if code[at] == 0x66 else word
        wide = code[at] & 0xF8 == 0x48  # REX.W
        at += 1
    word = 4 if wide else word
    page, at = _opcode_page(code, at)
    opcode = code[at]
    at += 1
    is_number = False
    if page:
        has_modrm = page > 1 or opcode not in _NO_MODRM
        tail = int(page == 3 or (page == 1 and opcode in _BYTE_TAIL))
        tail = 4 if page == 1 and opcode in _JUMPS else tail
    elif opcode in _MOVE_ABSOLUTE:
        return Instruction(at + 8, absolute=at)
    else:
        has_modrm, tail = opcode in WITH_MODRM, _FIXED_TAIL.get(opcode, 0)
        is_test = opcode in (0xF6, 0xF7) and not code[at] & 0x30
        if opcode in _WORD_TAIL or (is_test and opcode == 0xF7):
            tail = 8 if wide and opcode in _MOVE_IMMEDIATE else word
            is_number = tail >= 4
        elif is_test:
            tail = 1
    found = _operand(code, at) if has_modrm else Instruction(at)
    numbers = (*found.numbers, found.end) if is_number else found.numbers
    return Instruction(found.end + tail, found.relative, found.absolute, numbers)


def instruction_at(code: bytes, at: int, position: int) -> int:
    """Decode from `at`, and return the start of the instruction that holds `position`."""
    while True:
        if run := _common_instructions().match(code, at, position):
            at = run.end()
        end = decode(code, at).end
        if end > position:
            return at
        at = end


def one_of(values: Iterable[int]) -> bytes:
    """Return a pattern for one byte with any of these values."""
    return b"[" + b"".join(b"\\x%02x" % value for value in sorted(set(values))) + b"]"


@cache
def _common_instructions() -> re.Pattern[bytes]:
    """Compile a pattern for a run of the usual instructions, which is far quicker than `decode`.

    It leaves to `decode` those whose length depends on more than their opcode and operand.
    """
    by_size: dict[int, list[int]] = {}
    for modrm in range(256):
        if modrm & 0xC7 != 4:  # there, the next byte decides the size
            by_size.setdefault(_operand(bytes([modrm, 0]), 0).end, []).append(modrm)
    operands = [one_of(modrms) + b"." * (size - 1) for size, modrms in by_size.items()]
    operands.append(one_of(range(4, 0x40, 8)) + one_of(sib for sib in range(256) if sib & 7 != 5))
    operand = b"(?:%s)" % b"|".join(operands)

    def any_opcode(page: bytes, opcodes: Iterable[int]) -> bytes:
        """Group the opcodes by what `decode` finds after them."""
        groups: dict[bytes, list[int]] = {}
        for opcode in opcodes:
            start = page + bytes([opcode])
            sample = decode(start + b"\x05" + bytes(LONGEST), 0)  # 05 takes four more bytes
            has_operand = sample.relative is not None
            tail = sample.end - len(start) - (5 if has_operand else 0)
            groups.setdefault(operand * has_operand + b"." * tail, []).append(opcode)
        largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
        return b"(?:%s)" % b"|".join(one_of(opcodes) + rest for rest, opcodes in largest_first)

    irregular = _PREFIXES | _MOVE_IMMEDIATE | _set("0f 62 c4 c5 f6 f7")
    plain = any_opcode(b"", set(range(256)) - irregular)
    after_0f = any_opcode(b"\x0f", set(range(256)) - _set("38 3a"))
    choices = [
        one_of(_set("40-4f")) + b"?" + plain,
        one_of(_PREFIXES) + b"*\x0f" + after_0f,
        one_of(_set("40-47")) + b"?" + one_of(_MOVE_IMMEDIATE) + b".{4}",
    ]
    # The matcher keeps some state for each repeat, so their number is bounded.
    return re.compile(b"(?:%s){1,1000}" % b"|".join(choices), re.DOTALL)


def _opcode_page(code: bytes, at: int) -> tuple[int, int]:
    """The opcode's page (0 plain, 1 after 0F, 2 after 0F 38, 3 after 0F 3A), and its position."""
    first = code[at]
    if first == 0x0F:
        second = code[at + 1]
        return (2, at + 2) if second == 0x38 else (3, at + 2) if second == 0x3A else (1, at + 1)
    if first == 0xC5:  # the two forms of VEX
        return 1, at + 2
    if first == 0xC4:
        return code[at + 1] & 0x1F, at + 3
    if first == 0x62:  # EVEX
        return code[at + 1] & 7, at + 4
    return 0, at


def _operand(code: bytes, at: int) -> Instruction:
    mode, base = code[at] >> 6, code[at] & 7
    at += 1
    if mode == 3:
        return Instruction(at)
    if mode == 0 and base == 5:
        return Instruction(at + 4, relative=at)
    if base == 4:  # an index byte follows
        at += 1
        if mode == 0 and code[at - 1] & 7 == 5:
            return Instruction(at + 4, absolute=at)
    return Instruction(at + 4, numbers=(at,)) if mode == 2 else Instruction(at + mode)
