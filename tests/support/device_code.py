"""What a stripped code object must be, as pyelftools reads it."""

import io
from functools import cache
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.support import oracle


def has_dwarf(code):
    return any(".debug_" in section.name for section in ELFFile(io.BytesIO(code)).iter_sections())


@cache
def _essentials(code):
    elf = ELFFile(io.BytesIO(code))
    # For a section without bytes, an old pyelftools gives whatever lies at its offset.
    loaded = [
        (s.name, s["sh_addr"], s["sh_size"], s["sh_type"] == "SHT_NOBITS" or s.data())
        for s in elf.iter_sections()
        if s["sh_flags"] & 2
    ]
    symbols = elf.get_section_by_name(".symtab").iter_symbols()
    return (
        elf["e_flags"],
        [dict(segment.header) for segment in elf.iter_segments()],
        loaded,
        [
            (s.name, s["st_value"], s["st_size"], s["st_shndx"], dict(s["st_info"]))
            for s in symbols
            if s["st_info"]["bind"] != "STB_LOCAL"
        ],
    )


def assert_stripped(original, stripped):
    assert has_dwarf(original) and not has_dwarf(stripped)
    assert _essentials(stripped) == _essentials(original)


def assert_stripped_code(fat, binary, *roots, gpus=oracle.GPUS):
    """As `oracle.assert_same_code`, but each object that had DWARF has lost it."""
    loader, pairs = oracle.Loader(*roots), set()
    for wrapper, objects in zip(oracle.wrappers(Path(roots[0], binary)), oracle.fat_code(fat)):
        marker = oracle.read_marker(wrapper)
        for gpu in gpus:
            pairs.add((oracle.best(objects, gpu), loader.load(binary, marker, wrapper.index, gpu)))
    with_dwarf = [pair for pair in pairs if pair[0] and has_dwarf(pair[0])]
    assert with_dwarf
    for original, found in pairs:
        if (original, found) in with_dwarf:
            assert_stripped(original, found)
        else:
            assert found == original
