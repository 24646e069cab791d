"""Running a command for its time and memory, in a scratch tree."""

import os
import shutil
import subprocess
import time
from typing import NamedTuple

from benchmarks import inputs
from tests.support.tools import ROOT

HOME = ROOT / ".cache/bench"
WORK = HOME / "work"
TREE = WORK / "tree"


class Run(NamedTuple):
    wall: float
    cpu: float
    rss: float  # of the largest process, in MiB
    said: str

    def __str__(self):
        return f"{self.wall:6.2f} s wall {self.cpu:6.2f} s CPU {self.rss:5.0f} MiB"


def measure(*command, before=None, repeat=3, status=0):
    """The run with the median wall time. `before` resets the input, and is not timed."""
    runs = []
    for _ in range(repeat):
        if before:
            before()
        os.sync()
        start = time.monotonic()
        # time(1) is a small parent: a child of ours would inherit our own peak memory.
        done = subprocess.run(
            ["time", "-f", "%U %S %M", *command],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        wall = time.monotonic() - start
        assert done.returncode == status, done.stderr
        user, system, rss = map(float, done.stderr.split()[-3:])
        runs.append(Run(wall, user + system, rss / 1024, done.stderr))
    return _median(runs)


def in_turns(*commands, before, repeat=5):
    """The median run of each. Taking turns spreads the machine's slow minutes over them all."""
    rounds = [[measure(*own, before=before, repeat=1) for own in commands] for _ in range(repeat)]
    return [_median(runs) for runs in zip(*rounds)]


def _median(runs):
    return sorted(runs)[len(runs) // 2]


def show(label, run, baseline=None):
    ratio = f"  {run.wall / baseline.wall:.2f}x" if baseline else ""
    print(f"  {label:44} {run}{ratio}", flush=True)
    return run


def holding(*files):
    """Return a function that makes the tree anew, with these files."""

    def reset():
        shutil.rmtree(TREE, ignore_errors=True)
        TREE.mkdir()
        for number, file in enumerate(files):
            # A link keeps one large input in the page cache; equal files must be copies.
            (os.link if len(files) == 1 else shutil.copy)(file, TREE / f"file{number}")

    return reset


def sparse():
    return inputs.debian_library(HOME, "librocsparse0")[1]
