"""kpack-pkg verify finds each kind of damage."""

import os
import shutil

import pytest

from tests.support import forge, oracle
from tests.support.tools import kpack


@pytest.fixture
def done(stage):
    bundles = forge.sample(1, "gfx90a", "gfx1100"), forge.sample(2, "gfx90a:xnack-", "gfx1100")
    stage.add(stage.forged(*bundles), "program")
    stage.offload()
    return stage


def findings(stage):
    return kpack("verify", stage.tree, status=1).stdout


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_a_flipped_byte_of_code(stage, compression):
    stage.add(stage.forged(forge.sample(1)))  # which does not compress: only a checksum can tell
    stage.succeeds("--compression", compression)
    forge.flip(stage.archive("gfx90a"), 1000)
    assert "checksum" in findings(stage)


def test_a_truncated_archive(done):
    os.truncate(done.archive("gfx1100"), 500)
    assert "pkg_gfx1100.kpack: truncated" in findings(done)


def test_no_archives(done):
    shutil.rmtree(done.tree / ".kpack")
    assert "no archive is at .kpack/pkg_@GFXARCH@.kpack" in findings(done)


def test_an_archive_under_another_processors_name(done):
    done.archive("gfx1100").rename(done.archive("gfx1030"))
    assert "no GPU looks for gfx1100 code" in findings(done)


def test_a_wrapper_with_no_code(done):
    for name in ("gfx90a", "gfx1100"):
        forge.edit_toc(done.archive(name), lambda table: table["toc"].pop("program#1"))
    assert findings(done) == "program: no archive has code for program#1\n"


def test_a_target_that_hides_code(done):
    forge.edit_toc(done.archive("gfx90a"), lambda t: t["toc"]["program#0"].pop("gfx90a:xnack-"))
    assert "on gfx90a:xnack-" in findings(done)


@pytest.mark.parametrize(
    ("at", "data", "words"), [(0, b"FPIH", "does not point"), (16, b"\0", "has the index 0")]
)
def test_a_damaged_wrapper(done, at, data, words):
    forge.overwrite(
        done.tree / "program", oracle.wrappers(done.tree / "program")[1].offset + at, data
    )
    assert words in findings(done)


def test_a_damaged_marker(done):
    offset = oracle.Elf(done.tree / "program").named[".rocm_kpack_ref"]["sh_offset"]
    forge.overwrite(done.tree / "program", offset, b"\xc1")
    assert "the marker is not valid" in findings(done)


def test_device_trees_one_by_one_or_together(stage):
    stage.add()
    stage.offload("-d", stage.out)
    assert "name the device trees" in findings(stage)
    assert "in 1 archive" in kpack("verify", stage.tree, stage.out / "gfx90a").stdout
    assert "in 2 archives" in kpack("verify", stage.tree, stage.out).stdout


def test_a_binary_that_breaks_a_layout_rule(done):
    tamperer = forge.Tamperer(done.tree / "program")
    tamperer.append_section(".late", b"behind the debug sections")
    tamperer.save()
    assert "rule 1" in findings(done)


def test_a_hard_link_from_which_no_archive_is_in_reach(done):
    (done.tree / "sub").mkdir()
    os.link(done.tree / "program", done.tree / "sub/twin")
    assert "sub/twin: no archive is at" in findings(done)
