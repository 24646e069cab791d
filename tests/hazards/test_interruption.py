"""A full disk, or a kill, at each step that changes the tree."""

import os
import signal

import pytest

from kpack_pkg.cli.main import main
from tests.support import forge, oracle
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


def offload_until(stage, step, stop):
    """Offload in a child that calls `stop` at its `step`th change, and return its wait status."""
    child = os.fork()
    if child:
        return os.waitpid(child, 0)[1]
    count = iter(range(10**6))

    def counted(call):
        return lambda *args, **named: (next(count) == step and stop()) or call(*args, **named)

    try:
        for name in STEPS:
            setattr(os, name, counted(getattr(os, name)))
        os._exit(main(["offload", str(stage.tree), "--name=pkg", "-j1", f"-d{stage.out}"]))
    finally:
        os._exit(99)


def test_sigkill_at_every_step(busy):
    finished = copy_of(busy, "finished")
    finished.succeeds("-d", finished.out)
    usable = {fat.read_bytes() for fat, _ in busy.originals.values()}
    usable |= {(finished.tree / path).read_bytes() for path in busy.originals}
    for step in range(1000):
        stage = copy_of(busy, str(step))
        status = offload_until(stage, step, lambda: os.kill(os.getpid(), signal.SIGKILL))
        if status == 0:
            break
        assert os.WTERMSIG(status) == signal.SIGKILL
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
    def full():
        raise OSError(28, "No space left on device")

    before = snapshot(busy.tree), snapshot(busy.out)
    for step in range(1000):
        status = os.WEXITSTATUS(offload_until(busy, step, full))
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
        offload_until(stage, step, lambda: os.kill(os.getpid(), signal.SIGKILL))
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
