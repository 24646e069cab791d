"""A full disk, or a kill, at each step that changes the tree."""

import os

import pytest

from tests.support import forge, oracle
from tests.support.interruption import KILLED, fill_disk, kill, kpack_until
from tests.support.stage import Stage
from tests.support.tools import KPACK, contents, run, snapshot

pytestmark = pytest.mark.slow

STEPS = ("mkdir", "link", "rename", "unlink", "rmdir", "pwrite", "chmod", "ftruncate")
LOOSE = "lib/rocblas/library/gfx90a/table.dat"


@pytest.fixture
def busy(stage):
    """A tree with an earlier run's archives, new binaries, hard links and loose files."""
    stage.add(stage.forged(forge.sample(1, "gfx90a", "gfx11-generic")), "bin/old")
    stage.offload("-d", stage.out)
    os.link(stage.add(stage.forged(forge.sample(2)), "bin/new"), stage.tree / "twin")
    stage.put(LOOSE, b"table")
    return stage


def copy_of(stage, name):
    twin = Stage(stage.build, stage.folder / name)
    run("cp", "-a", stage.tree, stage.out, twin.folder)
    twin.originals = stage.originals
    return twin


def offload_until(stage, step, mishap):
    options = ["--name=pkg", "-j1", f"-d{stage.out}"]
    return kpack_until(step, mishap, STEPS, "offload", stage.tree, *options)


def test_sigkill_at_every_step(busy):
    finished = copy_of(busy, "finished")
    finished.succeeds("-d", finished.out)
    usable = {fat.read_bytes() for fat, _ in busy.originals.values()}
    usable |= {(finished.tree / path).read_bytes() for path in busy.originals}
    for step in range(1000):
        stage = copy_of(busy, str(step))
        status = offload_until(stage, step, kill)
        if status == 0:
            break
        assert status == KILLED
        for path, original in (("bin/old", "bin/old"), ("bin/new", "bin/new"), ("twin", "bin/new")):
            fat, data = busy.originals[original][0], (stage.tree / path).read_bytes()
            assert data in usable
            if data != fat.read_bytes():
                gpus = ["gfx90a", "gfx1100", "gfx1101"]
                oracle.assert_same_code(fat, path, stage.tree, *stage.out.iterdir(), gpus=gpus)
        stage.offload("-d", stage.out)
        assert contents(stage.tree) == contents(finished.tree), step
        assert contents(stage.out) == contents(finished.out), step
        assert (stage.tree / "twin").samefile(stage.tree / "bin/new")
    assert 50 < step < 999


def test_a_full_disk_at_every_step(busy):
    before = snapshot(busy.tree), snapshot(busy.out)
    for step in range(1000):
        status = offload_until(busy, step, fill_disk)
        if status == 0:
            break  # past the commit, where only deletions are left
        assert status == 1
        assert (snapshot(busy.tree), snapshot(busy.out)) == before, step
    assert step > 50 and not list(busy.folder.glob("**/.kpack-tmp*"))
    busy.check()


def test_a_real_write_limit(stage):
    stage.add(stage.forged(forge.sample(1, size=200_000)))
    before = snapshot(stage.tree)
    done = run("prlimit", "--fsize=100000", *KPACK, "offload", stage.tree, "--name=p", status=1)
    assert ".kpack/p_gfx" in done.stderr and "File too large" in done.stderr
    assert snapshot(stage.tree) == before


def test_a_file_installed_since_the_kill_is_kept(busy):
    fat = (busy.tree / "bin/new").read_bytes()
    for step in range(1000):
        stage = copy_of(busy, str(step))
        offload_until(stage, step, kill)
        if (stage.tree / "bin/new").read_bytes() != fat:
            break
    (stage.tree / "bin/new").unlink()
    stage.put("bin/new", b"a script now")
    stage.offload("-d", stage.out)
    assert (stage.tree / "bin/new").read_bytes() == b"a script now"


def test_a_journal_cannot_reach_outside_the_tree(stage):
    (stage.folder / "precious").write_text("x")
    stage.put(".kpack-tmp-journal", b'["temp", "../precious", "", []]\n')
    stage.refuses("precious", "was not given")
    assert (stage.folder / "precious").exists()
