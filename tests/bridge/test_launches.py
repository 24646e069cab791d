"""A launch from a split library points at the same instructions as one from the fat library.

The made-up driver shows what the real HSA has left in a GPU's memory. It runs no instruction.
"""

import io
import os
import re
import sys

import pytest
from elftools.elf.elffile import ELFFile

from test_assets.builder import HIP, SOURCES
from tests.support import forge, hip, oracle
from tests.support.tools import ROOT, run, which

MIXED = "gfx90a:sramecc+:xnack-,gfx1030"
KEY = f"{hip.LIBRARY}#0"
END_OF_PROGRAM = bytes.fromhex("000081bf")


def launches(rig, runtime, library, gpus, **options):
    """`.loads` has the lines about whole code objects, and `.lines` all the others."""
    done = rig.drive(runtime, gpus, f"open={library}", "call=look_up", "call=launch", **options)
    done.loads = [line for line in done.lines if line.startswith("load ")]
    done.lines = [line for line in done.lines if not line.startswith("load ")]
    return done


def replace_code(tree, code):
    """Put other code into the archive for gfx1030, with good checksums and the old digest."""
    path = tree / ".kpack/pkg_gfx1030.kpack"
    digest = oracle.Archive(path).table["code_digests"][hip.LIBRARY]
    path.write_bytes(hip.archive([{"gfx1030": code}], digest=digest))


def launch_line(gpu, code):
    """What the driver must print, worked out from the code object's file."""
    elf = ELFFile(io.BytesIO(code))
    symbols = elf.get_section_by_name(".symtab")
    addresses = (symbols.get_symbol_by_name(name)[0]["st_value"] for name in ("count.kd", "count"))
    descriptor, instructions = (code[next(elf.address_offsets(at)) :] for at in addresses)
    parts = descriptor[:64], instructions[: instructions.index(END_OF_PROGRAM)]
    return " ".join(["launch", gpu, "count", *(hip.hash_of(part) for part in parts)])


def test_whole_and_stripped_code_on_mixed_gpus(rig, runtime, tmp_path):
    fat = rig.fat([rig.caller()], runtime)
    wanted = launches(rig, runtime, fat, MIXED).lines
    (code,) = oracle.fat_code(fat)
    assert wanted == [
        *("code for gfx90a:xnack-", "device 0: ok", "code for gfx1030", "device 1: ok"),
        *(launch_line("gfx90a:sramecc+:xnack-", code["gfx90a:xnack-"]), "device 0: ok"),
        *(launch_line("gfx1030", code["gfx1030"]), "device 1: ok"),
    ]
    whole = [hip.logged("gfx1030", code["gfx1030"])]
    split = rig.split(tmp_path, [rig.caller()], runtime, "--device-debug", "split")
    done = launches(rig, runtime, split, MIXED)
    assert (done.lines, done.loads[1:], done.errors) == (wanted, whole, [])

    # One GPU loses its debug archive, and the other's is damaged.
    first, second = (next(tmp_path.rglob(f"*{name}*.debug")) for name in ("gfx90a", "gfx1030"))
    first.unlink()
    forge.flip(second, 1000)
    stripped = oracle.Archive(tmp_path / ".kpack/pkg_gfx1030.kpack").get(KEY, "gfx1030")
    assert len(stripped) < len(code["gfx1030"])
    done = launches(rig, runtime, split, MIXED)
    assert (done.lines, done.loads[1:]) == (wanted, [hip.logged("gfx1030", stripped)])
    (line,) = done.errors
    assert f"{second}: it is damaged" in line


@pytest.mark.one_runtime
@pytest.mark.parametrize(
    ("gpus", "env", "target"),
    [
        ("gfx90a", {"HSA_XNACK": "1"}, "gfx90a:xnack+"),
        ("gfx1032", {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, "gfx1030"),
        ("gfx900,gfx1030", {"ROCR_VISIBLE_DEVICES": "1"}, "gfx1030"),
    ],
    ids=["xnack", "override", "hidden"],
)
def test_what_hsa_is_told_counts(rig, runtime, gpus, env, target, tmp_path):
    wanted = launches(rig, runtime, rig.fat([rig.caller()], runtime), gpus, env=env).lines
    assert wanted[0] == f"code for {target}" and wanted[2].startswith("launch ")
    done = launches(rig, runtime, rig.split(tmp_path, [rig.caller()], runtime), gpus, env=env)
    assert (done.lines, done.errors) == (wanted, [])


@pytest.mark.one_runtime
def test_the_comparison_shows_other_instructions(rig, runtime, tmp_path):
    (ours,) = oracle.fat_code(rig.fat([rig.caller()], runtime))
    (theirs,) = oracle.fat_code(rig.fat([rig.caller("-DSTEP=2")], runtime))
    split = rig.split(tmp_path, [rig.caller()], runtime)
    replace_code(tmp_path, theirs["gfx1030"])
    launch = launches(rig, runtime, split, "gfx1030").lines[2]
    assert launch == launch_line("gfx1030", theirs["gfx1030"])
    assert launch != launch_line("gfx1030", ours["gfx1030"])


@pytest.mark.one_runtime
def test_neither_a_stub_nor_another_gpus_code_is_loaded(rig, runtime, tmp_path):
    """So a stub fails closed even where the bridge does not listen."""
    (code,) = oracle.fat_code(rig.fat([rig.caller()], runtime))
    split = rig.split(tmp_path, [rig.caller()], runtime)
    replace_code(tmp_path, code["gfx90a:xnack-"])
    (tmp_path / ".kpack/pkg_gfx90a.kpack").unlink()
    done = rig.drive(runtime, MIXED, f"open={split}", "use", env={"KPACK_EAGER": "1"})
    stub = ["refuse"] if runtime.version < (7, 0) else []  # HIP 7 gets one that does not build
    assert [line.split()[0] for line in done.lines] == [*stub, "error", "error"]


def test_an_archive_is_missing(rig, runtime, tmp_path):
    (code,) = oracle.fat_code(rig.fat([rig.caller()], runtime))
    split = rig.split(tmp_path, [rig.caller()], runtime)
    (tmp_path / ".kpack/pkg_gfx90a.kpack").unlink()
    crashes = runtime.version >= (7, 0)  # in a launch that has no code, from a fat binary too
    steps = f"open={split}", "call=launch", "call=launch"
    gpus = "gfx1030,gfx90a:sramecc+:xnack-"
    done = rig.drive(runtime, gpus, *steps, status=-11 if crashes else 0)
    once = [launch_line("gfx1030", code["gfx1030"]), "device 0: ok", "device 1: error"]
    assert done.lines[1:] == (once[:1] if crashes else once * 2)
    (line,) = done.errors
    assert "lacks code for a GPU in use" in line and "pkg_gfx90a.kpack" in line


def linked_by_name(runtime):
    """Flags for a program that finds the runtime with no help from its environment."""
    folder = runtime.library.parent
    flags = [runtime.library, f"-Wl,--disable-new-dtags,-rpath,{folder}"]
    for loader in runtime.launcher:  # comgr has a run path of its own, and so ignores ours
        listing = run(loader, "--library-path", folder, "--list", *folder.glob("*comgr.so.?"))
        needs = re.findall(rf"=> ({re.escape(str(folder))}/lib(?!c\.so)\S+)", listing.stdout)
        flags += [f"-Wl,-dynamic-linker,{loader}", *needs]
    return flags


@pytest.fixture
def check_on_gpu(rig, runtime, tmp_path):
    """Run the script with a hipcc of our own, whose programs run on the made-up driver."""
    player = rig.link("player.so", "-shared", "-fPIC", SOURCES / "player.c")
    compiler = [which("clang"), *HIP, "-O1", hip.V4, f"-I{SOURCES}"]
    linker = [which("clang"), "-fuse-ld=lld", "-Wl,--no-as-needed,--allow-shlib-undefined"]
    linker += [rig.driver(), player, *linked_by_name(runtime)]
    hipcc = tmp_path / "hipcc"
    hipcc.write_text(
        f'#!/bin/sh\n{" ".join(map(str, compiler))} "$1" -c "$2" -o "$4.o" &&\n'
        f'{" ".join(map(str, linker))} "$4.o" -o "$4"\n'
    )
    hipcc.chmod(0o755)

    def check(status, **env):
        env = {
            "PATH": f"{tmp_path}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
            "BRIDGE": str(rig.bridge()),
            "STAND_IN_GPUS": "gfx1030",
            "XDG_CACHE_HOME": str(rig.folder),
            **env,
        }
        script = ROOT / "scripts/check-on-gpu"
        return run(script, "--offload-arch=gfx1030", env=env, status=status)

    return check


@pytest.mark.one_runtime
def test_check_on_gpu(check_on_gpu):
    done = check_on_gpu(0)
    assert done.stdout.count("GPU 0: right results") == 3
    assert done.stdout.endswith("check-on-gpu: ok\n")


@pytest.mark.one_runtime
def test_check_on_gpu_sees_wrong_results(check_on_gpu):
    assert "FAILED with none" in check_on_gpu(1, WRONG_IN="/none/").stderr
