"""The check before a commit notices each way in which a rewrite could go wrong."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpack_pkg.base.errors import KpackError
from kpack_pkg.elf.check import check_rewrite
from kpack_pkg.elf.image import Image
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs.region import open_region
from kpack_pkg.hip.rewrite import plan_offload
from kpack_pkg.hip.wrappers import find_wrappers
from tests.support import forge, oracle
from tests.support.stage import Stage


@pytest.fixture
def rewritten(build, tmp_path):
    image, path = Image.parse(open_region(build.link(None, "pie", "lld"))), tmp_path / "out"
    path.touch()
    rewrite = plan_offload(image, Marker(("a",), "b").encode(), find_wrappers(image))
    rewrite.write(image, str(path))
    return path, lambda: check_rewrite(image, open_region(path), rewrite.edits)


@pytest.mark.parametrize(
    ("section", "offset"),
    [
        (".text", 5),
        (".interp", 0),
        (".note.gnu.build-id", 20),
        (".debug_info", 30),
        (".dynamic", 8),
        (".symtab", 24 * 3),
        (".symtab", 24 * 3 + 4),
        (".symtab", 24 * 3 + 6),
        (".symtab", 24 * 3 + 8),
        (".rela.dyn", 16),
        (".rocm_kpack_ref", 3),
        (".hipFatBinSegment", 8),
        (".hipFatBinSegment", 16),
    ],
)
def test_a_changed_byte(rewritten, section, offset):
    path, check = rewritten
    forge.flip(path, oracle.Elf(path).named[section]["sh_offset"] + offset)
    with pytest.raises(KpackError, match="fails verification"):
        check()


@pytest.mark.parametrize("kind", ["PT_PHDR", "PT_INTERP", "PT_LOAD", "PT_NOTE", "PT_GNU_EH_FRAME"])
def test_a_wrong_program_header(rewritten, kind):
    path, check = rewritten
    number = [segment.p_type for segment in oracle.Elf(path).segments].index(kind)
    forge.flip(path, 64 + 56 * number + 16)
    with pytest.raises(KpackError):
        check()


def test_a_file_that_did_not_shrink(rewritten):
    path, check = rewritten
    os.truncate(path, 1 << 20)
    with pytest.raises(KpackError, match="rule 6"):
        check()


@settings(max_examples=25)
@given(
    size=st.integers(1, 20_000),
    align=st.sampled_from([16, 4096]),
    depth=st.integers(1, 40),
    linker=st.sampled_from(["bfd", "gold", "lld", "mold"]),
    kind=st.sampled_from(["pie", "exec", "lib"]),
)
def test_any_size_of_code_and_marker(build, tmp_path_factory, size, align, depth, linker, kind):
    stage = Stage(build, tmp_path_factory.mktemp("layout"))
    unit = build.raw_unit(forge.sample(1, "gfx90a", size=size), align=align)
    fat = build.link([unit], kind, linker)
    stage.add(fat, "folder/" * depth + fat.name)
    stage.succeeds()


@pytest.mark.parametrize(
    ("section", "field", "words"),
    [
        (".text", 0, "sections were lost or added"),
        (".text", 9, "has another header"),
        (".symtab", 40, "has another header"),
        (".data", 16, "changed address"),
        (".bss", 32, "has other contents"),
        (".dynstr", 32, "has other contents"),
        (".rocm_kpack_ref", 24, "rule 5"),
    ],
)
def test_a_wrong_section_header(rewritten, section, field, words):
    path, check = rewritten
    elf = oracle.Elf(path)
    header = elf.file["e_shoff"] + 64 * (elf.sections.index(elf.named[section]) + 1)
    forge.overwrite(path, header + field, bytes([elf.data[header + field] ^ 1]))
    with pytest.raises(KpackError, match=words):
        check()


def test_a_wrong_entry_point(rewritten):
    path, check = rewritten
    forge.flip(path, 24)
    with pytest.raises(KpackError, match="the ELF header changed"):
        check()


def test_a_build_id_that_left_the_first_page(rewritten):
    path, check = rewritten
    elf = oracle.Elf(path)
    header = elf.file["e_shoff"] + 64 * (elf.sections.index(elf.named[".note.gnu.build-id"]) + 1)
    forge.overwrite(path, header + 17, b"\x10")
    with pytest.raises(KpackError, match="left the first page"):
        check()


def test_an_interpreter_that_is_cut_short(rewritten):
    path, check = rewritten
    number = [segment.p_type for segment in oracle.Elf(path).segments].index("PT_INTERP")
    forge.overwrite(path, 64 + 56 * number + 32, b"\x08")
    with pytest.raises(KpackError, match="its interpreter changed"):
        check()


def test_a_symbol_of_another_size(rewritten):
    path, check = rewritten
    table = oracle.Elf(path).named[".symtab"]
    number = [symbol.name for symbol in table.iter_symbols()].index("main")
    forge.flip(path, table["sh_offset"] + 24 * number + 16)
    with pytest.raises(KpackError, match=r"'\.symtab' has other contents"):
        check()


def test_a_table_that_grew_by_other_bytes(build, tmp_path):
    image, path = Image.parse(open_region(build.link())), tmp_path / "out"
    path.touch()
    rewrite = plan_offload(image, Marker(("a",), "b").encode(), find_wrappers(image), attach=True)
    rewrite.write(image, str(path))
    forge.flip(path, path.read_bytes().index(b"libhipkpack.so"))
    with pytest.raises(KpackError, match=r"'\.dynstr' has other contents"):
        check_rewrite(image, open_region(path), rewrite.edits)
