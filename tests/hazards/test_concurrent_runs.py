"""Several runs, and several processes of one run, on one tree."""

import json
import subprocess
import sys

import pytest

from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.fs.transaction import session
from kpack_pkg.split.job import Job
from kpack_pkg.split.request import Request
from tests.support import forge
from tests.support.stage import Stage
from tests.support.tools import KPACK, ROOT, kpack, run, snapshot


def test_one_waits_for_the_other(stage):
    for number in range(12):
        stage.add(stage.forged(forge.sample(number % 3, size=100_000)), f"bin/{number}")
    command = [*KPACK, "offload", stage.tree, "--name", "pkg", "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) for _ in range(3)]
    counts = [len(json.loads(process.communicate()[0])["binaries"]) for process in runs]
    assert sorted(counts) == [0, 0, 12]
    stage.check()


@pytest.mark.parametrize("exists", [False, True])
def test_another_tree_that_shares_the_device_trees_waits(stage, build, exists):
    other = Stage(build, stage.folder / "other")
    other.out = stage.out
    other.add(path="theirs")
    stage.add(path="ours")
    if exists:
        stage.out.mkdir()
    request = Request(str(stage.tree), "pkg", device_prefix=f"{stage.out}/").checked()
    command = [*KPACK, "offload", other.tree, "--name", "pkg", "-d", stage.out]
    with session(request.tree, [request.device_prefix], Reporter()) as transaction:
        job = Job(request, WarningLog(Reporter()))
        second = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT)
        assert f"waiting for another run on {stage.out}" in second.stderr.readline()
        job.stage(transaction)
    second.communicate()
    assert second.returncode == 0
    stage.check()
    other.check()


def test_workers_do_not_outlive_a_kill(stage):
    for number in range(12):
        stage.add(path=f"bin/{number}")
    options = ["offload", stage.tree, "--name", "pkg", "-j2"]
    dies = "import os; os.register_at_fork(after_in_parent=lambda: os.kill(os.getpid(), 9))"
    run(sys.executable, "-c", f"{dies}; import kpack_pkg.__main__", *options, status=-9, timeout=60)
    run(*KPACK, *options, timeout=60)  # a worker that lived on would hold the lock
    assert "ok: 12 offloaded" in kpack("verify", stage.tree).stdout


def test_an_error_in_a_worker_is_the_runs_error(stage, build):
    for number in range(12):
        stage.add(path=f"bin/{number:02}")
    for name in ("bin/05", "bin/08"):
        stage.put(name, build.link().read_bytes()[:5000])
    before = snapshot(stage.tree)
    done = run(*KPACK, "offload", stage.tree, "--name", "pkg", "-j2", status=1)
    assert "bin/05: truncated" in done.stderr and snapshot(stage.tree) == before
