"""Binaries whose program headers were moved to the end of the file."""

import os

import pytest

from tests.support import forge, oracle
from tests.support.postprocess import debugedit_and_eu_strip, dwz_and_dh_strip, process
from tests.support.stage import assert_runs_offloaded, execute
from tests.support.tools import kpack, run, snapshot


def split_by_another_tool(stage, kind="pie", linker="bfd"):
    fat = stage.build.link(None, kind, linker)
    path = stage.put(f"bin/{fat.name}", fat)
    forge.Tamperer(path).split_like_others(f"bin/{fat.name}", ["../other_@GFXARCH@.kpack"]).save()
    for target, code in oracle.fat_code(fat)[0].items():
        stage.put(f"other_{target}.kpack", forge.archive({f"bin/{fat.name}#0": {target: code}}))
    return fat, path


@pytest.mark.parametrize("kind", ["pie", "exec"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_repair(stage, build, kind, linker):
    fat, path = split_by_another_tool(stage, kind, linker)
    assert_runs_offloaded(build, path)
    execute(build, path, under=build.old_kernel(), status="fail")
    assert "Allocatable section" in run("dwz", path, status=1).stderr
    assert "rule 2" in kpack("verify", stage.tree, status=1).stdout

    before = snapshot(stage.tree)
    report = kpack("repair", "--check", stage.tree, status=1).stdout
    assert all(f"rule {number}" in report for number in (1, 2, 3))
    assert snapshot(stage.tree) == before

    assert "repaired" in kpack("repair", path).stdout
    oracle.assert_rewritten(fat, path)
    oracle.assert_same_code(fat, "bin/program", stage.tree)
    kpack("verify", stage.tree)
    for chain in (dwz_and_dh_strip, debugedit_and_eu_strip):
        for now, said in process(chain, path, stage.folder / chain.__name__):
            assert said == (0, "")
            assert_runs_offloaded(build, now, under=build.old_kernel())


@pytest.mark.parametrize("kind", ["lib", "pie"])
def test_offload_repairs_what_arrives_offloaded(stage, build, kind):
    fat, path = split_by_another_tool(stage, kind)
    assert f"bin/{fat.name}: repaired" in stage.offload().stdout
    oracle.assert_sound(path)
    oracle.assert_same_code(fat, f"bin/{fat.name}", stage.tree)
    assert_runs_offloaded(build, path)
    stage.leaves_alone()


@pytest.mark.parametrize("kind", ["pie", "exec", "static"])
def test_offload_gives_any_executable_the_old_kernel_fix(stage, build, kind):
    path = stage.put("bin/tool", build.link((), kind))
    library = stage.put("lib/libwork.so.1", build.link((), "lib"))
    forge.Tamperer(path).save()
    forge.Tamperer(library).save()
    moved = library.read_bytes()
    execute(build, path, under=build.old_kernel(), status="fail")
    stage.offload()
    oracle.assert_sound(path)
    run("strip", path)
    execute(build, path, under=build.old_kernel())
    assert library.read_bytes() == moved


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_an_appended_section_keeps_its_address(stage, build, linker):
    path = stage.put("tool", build.link((), "pie", linker))
    os.link(path, stage.tree / "twin")
    tamperer = forge.Tamperer(path)
    address = tamperer.append_section(".late", b"late data")
    tamperer.save()
    kpack("repair", stage.tree)
    oracle.assert_sound(path)
    assert path.samefile(stage.tree / "twin")
    for now, said in process(dwz_and_dh_strip, path, stage.folder / "strip"):
        assert said == (0, "")
        assert oracle.Elf(now).at(address).startswith(b"late data")
        execute(build, now, under=build.old_kernel())


def test_segments_that_share_a_page(stage, build):
    path = stage.put("tool", build.link((), "pie", "lld"))
    tamperer = forge.Tamperer(path)
    first = next(row for row in tamperer.segments if row[0] == 1)
    cut = tamperer.sections[tamperer.names.index(".rodata")][3]
    rest = first[5] - cut
    tamperer.segments.insert(
        tamperer.segments.index(first) + 1, [1, 4, cut, cut, cut, rest, rest, 4096]
    )
    first[5:7] = cut, cut
    tamperer.save()
    assert "shares a page" in kpack("repair", path).stdout
    oracle.assert_sound(path)
    execute(build, path)


def test_sound_files_stay_as_they_are(stage, build):
    for linker in ("bfd", "gold", "lld", "mold"):
        for kind in ("pie", "exec", "lib"):
            stage.put(f"{linker}-{kind}", build.link(None, kind, linker))
    run("eu-strip", "-f", stage.tree / "kept.debug", stage.tree / "bfd-pie")
    stage.put("unit.o", build.unit())
    before = snapshot(stage.tree)
    assert kpack("repair", stage.tree).stdout == "nothing to repair\n"
    assert snapshot(stage.tree) == before
