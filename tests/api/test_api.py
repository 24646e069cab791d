"""The names that `from kpack_pkg import …` offers."""

import os
import struct

import pytest

import kpack_pkg
from kpack_pkg import (
    HIPF_MAGIC,
    HIPK_MAGIC,
    WRAPPER_SIZE,
    ElfSurgery,
    KpackError,
    NotFatBinaryError,
    PackedKernelArchive,
    add_kpack_ref_section,
    kpack_offload_binary,
    offload_tree,
    read_kpack_ref_marker,
    rewrite_hipfatbin_magic,
    verify_no_fatbin_relocations,
)
from tests.support import forge, oracle
from tests.support.stage import assert_runs_offloaded, execute
from tests.support.tools import ROOT, run

PATHS = ["../.kpack/p_@GFXARCH@.kpack", "/opt/p.kpack"]
MARKER = {"kpack_search_paths": PATHS, "kernel_name": "bin/p"}


def test_every_public_name_exists_and_is_documented():
    manual = (ROOT / "docs/python-api.md").read_text()
    assert all(getattr(kpack_pkg, name) and name in manual for name in kpack_pkg.__all__)
    assert (HIPF_MAGIC, HIPK_MAGIC, WRAPPER_SIZE) == (0x48495046, 0x4B504948, 24)


def test_one_binary_needs_no_valid_bundle(stage, build, capsys):
    fat = stage.put("fat", stage.forged(forge.payload("junk", 30_000)))
    fat.chmod(0o751)
    thin = stage.tree / "new/thin"
    result = kpack_offload_binary(fat, thin, PATHS, "bin/p")
    assert result == {
        "original_size": fat.stat().st_size,
        "new_size": thin.stat().st_size,
        "removed": fat.stat().st_size - thin.stat().st_size,
        "kpack_ref_vaddr": oracle.Elf(thin).named[".rocm_kpack_ref"]["sh_addr"],
    }
    assert thin.stat().st_mode & 0o777 == 0o751 and not capsys.readouterr().out
    assert (read_kpack_ref_marker(thin), read_kpack_ref_marker(fat)) == (MARKER, None)
    oracle.assert_rewritten(fat, thin)
    assert_runs_offloaded(build, thin)
    first = thin.read_bytes()
    again = kpack_offload_binary(thin, thin, verbose=True)
    assert thin.read_bytes() == first and again["kpack_ref_vaddr"] == result["kpack_ref_vaddr"]
    assert "thin" in capsys.readouterr().out


def test_a_host_only_file(stage, build):
    plain, output = stage.put("plain", build.link(())), stage.tree / "new/output"
    with pytest.raises(NotFatBinaryError, match=r"plain: no \.hip_fatbin section"):
        kpack_offload_binary(plain, output, PATHS, "bin/p")
    with pytest.raises(KpackError, match="give kpack_search_paths"):
        kpack_offload_binary(plain, output)
    assert os.listdir(stage.tree) == ["plain"]


@pytest.mark.parametrize("fat", [False, True])
@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_step_by_step(build, tmp_path, fat, linker):
    original = build.link([build.unit("one"), build.unit("two")] if fat else (), "pie", linker)
    surgery = ElfSurgery.load(original)
    before = {s.name: surgery.get_section_content(s) for s in surgery.iter_sections()}
    section = add_kpack_ref_section(surgery, PATHS, "bin/p")
    assert section == surgery.find_section(".rocm_kpack_ref")
    after = {s.name: surgery.get_section_content(s) for s in surgery.iter_sections()}
    assert {name for name in after if after[name] != before.get(name)} == {
        section.name,
        ".shstrtab",
    }
    surgery.save(tmp_path / "marked")
    assert read_kpack_ref_marker(tmp_path / "marked") == MARKER
    execute(build, tmp_path / "marked")

    assert rewrite_hipfatbin_magic(surgery) == 2 * fat
    assert rewrite_hipfatbin_magic(surgery) == 0
    if fat:
        header = surgery.find_section(".hipFatBinSegment").header
        offset = surgery.vaddr_to_file_offset(header.sh_addr)
        assert header.is_alloc and offset == header.sh_offset
        assert struct.unpack_from("<I12xQ", surgery.data, offset + WRAPPER_SIZE) == (HIPK_MAGIC, 1)
        code = surgery.find_section(".hip_fatbin").header
        found = verify_no_fatbin_relocations(surgery, code.sh_addr, code.sh_size)
        assert [item.address - header.sh_addr for item in found] == [8, 32]
    surgery.save(tmp_path / "marked")

    result = kpack_offload_binary(tmp_path / "marked", tmp_path / "done")
    oracle.assert_sound(tmp_path / "done")
    assert read_kpack_ref_marker(tmp_path / "done") == MARKER
    done = ElfSurgery.load(tmp_path / "done")
    assert done.vaddr_to_file_offset(result["kpack_ref_vaddr"]) and not done.find_section(
        ".hip_fatbin"
    )
    assert done.vaddr_to_file_offset(1 << 40) is None
    assert [seen[0] for seen in execute(build, tmp_path / "done")] == ["HIPK"] * 2 * fat


@pytest.mark.parametrize("host", ["x86_64", "i686", "s390x"])
def test_a_marker_goes_into_any_elf(build, tmp_path, host):
    surgery = ElfSurgery.load(build.compile("int value = 1;\n", host=host))
    add_kpack_ref_section(surgery, PATHS, "bin/p")
    surgery.save(tmp_path / "marked.o")
    assert read_kpack_ref_marker(tmp_path / "marked.o") == MARKER
    listing = run("llvm-readelf", "-Ss", tmp_path / "marked.o")
    assert ".rocm_kpack_ref" in listing.stdout and " value" in listing.stdout and not listing.stderr


def test_a_whole_tree(stage, build, capsys):
    stage.add()
    outcome = offload_tree(stage.tree, "pkg", output_dir=stage.out, compression="none")
    assert capsys.readouterr() == ("", "") and "libamdhip64" in outcome.warnings[0]
    stage.check()
    archive = PackedKernelArchive.read(outcome.archives[0].path)
    assert (
        archive.get_kernel("usr/bin/program#0", "gfx90a")
        == oracle.fat_code(build.link())[0]["gfx90a"]
    )
