"""What the bridge costs: Debian's librocsparse on Debian's HIP, fat and split, with one GPU."""

import os
import shutil
import statistics
import subprocess

from benchmarks import inputs
from tests.support import hip
from tests.support.tools import ROOT, run

HOME = ROOT / ".cache/bench"
WORK = HOME / "work/bridge"
SONAME = "librocsparse.so.0"
GPU = "gfx1030"
ROUNDS = 41
GOALS = {
    ("never used", "none"): "1.25x",
    ("never used", "zstd"): "1.25x",
    ("one call", "none"): "1.1x, and the memory of fat",
    ("one call", "zstd"): "2.5x, and one GPU's code more",
}
# Given an argument, it makes one call that launches a kernel.
PROGRAM = """
int rocsparse_create_handle(void **);
int rocsparse_saxpyi(void *, int, const float *, const float *, const int *, float *, int);

int main(int count, char **words) {
    static float one = 1, x, y;
    static int index;
    void *handle;
    if (count == 1)
        return 0;
    return rocsparse_create_handle(&handle) || rocsparse_saxpyi(handle, 1, &one, &x, &index, &y, 0);
}
"""


def _cost(command, env):
    """CPU milliseconds and peak MiB. time(1) gives the memory, but its clock is too coarse."""
    child = subprocess.Popen(["time", "-f", "%M", *command], env=env, stderr=subprocess.PIPE)
    said = child.stderr.read()
    _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0, said
    return (usage.ru_utime + usage.ru_stime) * 1000, int(said) / 1024


def bridge():
    shutil.rmtree(WORK, ignore_errors=True)
    library = inputs.debian_library(HOME, "librocsparse0")[1]
    helpers = [hip.make_stand_in(WORK / "hsa", hip.real_runtime()), hip.make_bridge(WORK / "build")]
    settings = {}
    for kind in ("fat", "none", "zstd"):
        (WORK / kind).mkdir()
        os.link(library, WORK / kind / SONAME)
        if kind != "fat":
            run(
                "kpack-pkg",
                "offload",
                WORK / kind,
                "--name=bench",
                "--bridge",
                "--compression",
                kind,
            )
        path = ":".join(map(str, [WORK / kind, *(helper.parent for helper in helpers)]))
        settings[kind] = {**os.environ, "LD_LIBRARY_PATH": path, "STAND_IN_GPUS": GPU}
    program = WORK / "program"
    lenient = "-Wl,--allow-shlib-undefined"
    run("gcc", "-xc", "-", "-xnone", WORK / "fat" / SONAME, lenient, "-o", program, input=PROGRAM)

    loaded = [run(program, "call", env=env).stdout for env in settings.values()]
    assert loaded[0].startswith("load") and len(set(loaded)) == 1, loaded
    os.sync()
    for use, command in (("never used", [program]), ("one call", [program, "call"])):
        costs = {kind: [] for kind in settings}
        for _ in range(ROUNDS):  # in turns, so that other load on the machine falls on all alike
            for kind, env in settings.items():
                costs[kind].append(_cost(command, {**env, "STAND_IN_QUIET": "1"}))
        medians = {kind: list(map(statistics.median, zip(*runs))) for kind, runs in costs.items()}
        for kind, (cpu, rss) in medians.items():
            goal = GOALS.get((use, kind))
            ratio = f"  {cpu / medians['fat'][0]:.2f}x  (goal: {goal})" if goal else ""
            print(f"  {f'{use}, {kind}':44} {cpu:6.1f} ms CPU {rss:5.0f} MiB{ratio}", flush=True)
