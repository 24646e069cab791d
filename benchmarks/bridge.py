"""What the bridge costs: Debian's librocsparse on Debian's HIP and HSA, with one made-up GPU."""

import os
import random
import shutil
import statistics
import struct
import subprocess
from typing import NamedTuple

from benchmarks import inputs
from benchmarks.timing import HOME
from kpack_pkg.formats.bundle import read_bundles
from tests.support import hip
from tests.support.tools import ROOT, run

WORK = HOME / "work/bridge"
LIBRARY = "usr/lib/librocsparse.so.0"
GPU = "gfx1030"
# Each kind of split library: its options, and the fat library that it is measured against.
SPLITS = {
    "none": (["--compression", "none"], "fat"),
    "zstd": ([], "fat"),
    "zstd, debug archive": (["--device-debug", "split"], "fat"),
    "zstd, stripped": (["--device-debug", "drop"], "fat, stripped"),
}
KINDS = ("fat", "fat, stripped", *SPLITS)


class Use(NamedTuple):
    label: str
    step: str
    libraries: int
    rounds: int


USES = (
    Use("loaded, never used", "load", 1, 201),
    Use("one call", "call", 1, 41),
    Use("four libraries, one call", "call", 4, 21),
)
COPIES = max(use.libraries for use in USES)


class Cost(NamedTuple):
    cpu: float  # milliseconds
    peak: float  # MiB, including the pages of files that other processes share
    private: float  # MiB at the end, without those


def _cost(command, env):
    """time(1) gives the peak, but its clock is too coarse."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    child = subprocess.Popen(["time", "-f", "%M", *command], env=env, **pipes)
    said = child.stdout.read()
    _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0, said
    _, private, _, peak = said.split()
    return Cost((usage.ru_utime + usage.ru_stime) * 1000, int(peak) / 1024, int(private) / 1024)


def _copy_stripped(library, copy):
    """The fat library as if the GPU's code had been compiled without debug information."""
    code, scratch = inputs.device_code(library), WORK / "object"
    with open(shutil.copy(library, copy), "r+b") as file:
        for bundle in read_bundles(code):
            (entry,) = (entry for entry in bundle.entries if entry.id.endswith(GPU))
            scratch.write_bytes(code.read(bundle.offset + entry.offset, entry.size))
            run("llvm-objcopy", "--strip-debug", "--discard-all", scratch)
            table = code.read(bundle.offset, 4096)
            place = table.index(struct.pack("<QQ", entry.offset, entry.size))
            numbers = struct.pack("<QQ", entry.offset, scratch.stat().st_size)
            os.pwrite(file.fileno(), numbers, code.start + bundle.offset + place)
            os.pwrite(
                file.fileno(), scratch.read_bytes(), code.start + bundle.offset + entry.offset
            )


def _make_trees(library):
    """For each kind, some trees that hold one copy of the library each."""
    for kind in KINDS:
        tree = WORK / kind / "0"
        (tree / LIBRARY).parent.mkdir(parents=True)
        if kind == "fat, stripped":
            _copy_stripped(library, tree / LIBRARY)
        else:
            os.link(library, tree / LIBRARY)
        if kind in SPLITS:
            run("kpack-pkg", "offload", tree, "--name=bench", "--bridge", *SPLITS[kind][0])
        for number in range(1, COPIES):
            copy = shutil.copytree(tree, tree.with_name(str(number)), copy_function=os.link)
            (copy / LIBRARY).unlink()  # the loader would take a link for the same library
            shutil.copy(tree / LIBRARY, copy / LIBRARY)


def _empty_page_cache():
    """How a file was written decides how large its pieces in the cache are, and each fault maps a
    whole piece. So let the programs read all files afresh, as they would after a boot."""
    os.sync()
    for path in WORK.rglob("*"):
        if path.is_file():
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _measure(use, program, env):
    commands = {
        kind: [program, use.step, *(WORK / kind / str(n) / LIBRARY for n in range(use.libraries))]
        for kind in KINDS
    }
    said = {kind: run(*command, env=env).stdout.splitlines() for kind, command in commands.items()}
    launches = {tuple(line for line in lines if "launch" in line) for lines in said.values()}
    assert len(launches) == 1 and any(launches) == (use.step == "call"), said

    # The kinds take turns, and each ratio is of two runs in one turn. So other load on the machine
    # falls on all alike.
    costs = {kind: [] for kind in commands}
    for turn in range(use.rounds):
        for kind in random.Random(turn).sample(list(commands), len(commands)):
            costs[kind].append(_cost(commands[kind], {**env, "STAND_IN_QUIET": "1"}))
    print(f"  {use.label}")
    for kind, runs in costs.items():
        cost = Cost(*map(statistics.median, zip(*runs)))
        line = f"{cost.cpu:6.1f} ms CPU {cost.peak:4.0f} MiB peak {cost.private:4.0f} MiB private"
        if kind in SPLITS:
            pairs = list(zip(runs, costs[SPLITS[kind][1]]))
            cpu = statistics.median(own.cpu / fat.cpu for own, fat in pairs)
            peak = statistics.median(own.peak / fat.peak for own, fat in pairs)
            line += f"  {cpu:.2f}x CPU {peak:.2f}x peak"
        print(f"    {kind:26} {line}", flush=True)


def bridge():
    shutil.rmtree(WORK, ignore_errors=True)
    _make_trees(inputs.debian_library(HOME, "librocsparse0")[1])
    program = WORK / "program"
    run("gcc", "-O1", ROOT / "benchmarks/bridge.c", "-ldl", "-o", program)
    env = {
        **os.environ,
        "LD_LIBRARY_PATH": str(hip.make_bridge(WORK / "build").parent),
        "LD_PRELOAD": str(hip.make_driver(WORK / "driver.so")),
        "STAND_IN_GPUS": GPU,
    }
    _empty_page_cache()
    for use in USES:
        _measure(use, program, env)
