"""Our instruction lengths and operands, against a disassembler's on a real library."""

import re

from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.elf import instructions, x86
from kpack_pkg.elf.image import Image
from kpack_pkg.fs.region import open_region
from tests.support.tools import run

LIBRARY = "/usr/lib/x86_64-linux-gnu/libm.so.6"  # it has x87, SSE, AVX and FMA code


def test_it_agrees_with_objdump():
    listing = run("objdump", "-d", "-w", "-j.text", LIBRARY).stdout
    rows = re.findall(r"^ +([0-9a-f]+):\t([0-9a-f ]+)\t(.*)", listing, re.M)
    assert len(rows) > 50_000
    for _, data, text in rows:
        code = bytes.fromhex(data)
        if code[0] != 0x9B:  # objdump joins fwait to the next instruction
            found = x86.decode(code + bytes(16), 0)
            assert (found.end, found.relative is not None) == (len(code), "(%rip)" in text), text

    image = Image.parse(open_region(LIBRARY))
    span, code = image.find(".rodata").addresses, image.find(".text").addresses
    named = ((int(at, 16), re.search(r"\(%rip\).*# ([0-9a-f]+)", text)) for at, _, text in rows)
    expected = {(at, int(m[1], 16)) for at, m in named if m and int(m[1], 16) in span}
    uses = instructions.uses(image, span, span.__contains__)
    assert {(use.address, use.target) for use in uses if use.address in code} == expected


@given(st.lists(st.integers(-(1 << 31), (1 << 31) - 1), min_size=3, max_size=3).map(sorted))
def test_the_search_pattern_misses_no_number_in_its_range(numbers):
    pattern = b".." + instructions._high_bytes(numbers[0], numbers[-1])
    for number in numbers:
        assert re.fullmatch(pattern, number.to_bytes(4, "little", signed=True), re.DOTALL)


@given(st.randoms(use_true_random=True))
def test_skipping_ahead_finds_the_instructions_that_decoding_finds(random):
    code, at = random.randbytes(200) + bytes(32), 0
    while at < 200:
        end = x86.decode(code, at).end
        assert x86.instruction_at(code, 0, at) == x86.instruction_at(code, 0, end - 1) == at
        at = end


@given(st.binary(min_size=1, max_size=40))
def test_any_bytes_make_progress(code):
    found = x86.decode(code + bytes(32), 0)
    fields = [at for at in (found.relative, found.absolute, *found.numbers) if at is not None]
    assert found.end > 0 and all(0 < at <= found.end - 4 for at in fields)
