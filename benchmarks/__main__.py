"""Run every row, or those named on the command line. It needs about 25 GB in .cache/bench."""

import os
import shutil
import sys

from benchmarks import inputs
from benchmarks.bridge import bridge
from benchmarks.savings import bundler, prune, repack, rocm7, sizes
from benchmarks.timing import HOME, TREE, WORK, holding, in_turns, measure, show, sparse
from test_assets.builder import Builder

OFFLOAD = ["kpack-pkg", "offload", TREE, "--name", "bench", "-j", "2"]
TARGETS = ("gfx900", "gfx90a", "gfx1030", "gfx1100")
MIB = 1 << 20


def zstd():
    with open(WORK / "code", "wb") as file:
        file.writelines(inputs.device_code(sparse()).chunks())
    choices = ("keep", "drop", "split")
    ours = ([*OFFLOAD, "--device-debug", what] for what in choices)
    plain = ["zstd", "-9", "-T2", "-f", WORK / "code"]
    floor, *runs = in_turns(plain, *ours, before=holding(sparse()))
    show("zstd -9 -T2", floor)
    for what, run in zip(choices, runs):
        show(f"offload -j 2 --device-debug {what}", run, floor)


def none():
    ours = [*OFFLOAD, "--compression", "none"]
    floor, run = in_turns(["cp", sparse(), TREE], ours, before=holding(sparse()))
    show("offload -j 2 --compression none", run, show("cp", floor))


def shards():
    """The same code as one binary, and as one binary for each of its processors."""
    whole = show("one binary", measure(*OFFLOAD, before=holding(sparse())))
    host, *others = inputs.carved(sparse(), WORK / "shards")
    for form in ("fat", "split"):
        named = [word for path in others for word in ("--shard", path.parent)]
        run = measure(*OFFLOAD, *named, before=holding(host))
        show(f"{len(others) + 1} builders, {form} shards", run, whole)
        for path in others if form == "fat" else ():
            measure("kpack-pkg", "offload", path.parent, "--name", "bench", repeat=1)


def _generated(label, bundles, *options, baseline=None, status=0):
    size = inputs.fat_program(Builder(HOME / "fixtures"), WORK / "fat", bundles)
    run = measure(*OFFLOAD, *options, before=holding(WORK / "fat"), repeat=1, status=status)
    os.unlink(WORK / "fat")
    return show(f"{label}, {size / 1e9:.2f} GB", run, baseline)


def scale():
    code = inputs.real_code(sparse())
    base = _generated("110 bundles", [inputs.plain_bundle(TARGETS, MIB, code) for _ in range(110)])
    many = [inputs.plain_bundle(TARGETS, MIB, code) for _ in range(1100)]
    _generated("1,100 bundles", many, baseline=base)
    _generated("1 bundle", [inputs.plain_bundle(TARGETS, 1100 * MIB, code)], baseline=base)
    noisy = [inputs.plain_bundle(TARGETS[:1], 4 * MIB, inputs.noise) for _ in range(1100)]
    refusal = _generated("noise for one processor", noisy, "--level", "1", status=1)
    print("   ", next(line for line in refusal.said.splitlines() if "error" in line))


def compressed():
    code, base = inputs.real_code(sparse()), None
    for count, size in ((30, 1), (300, 1), (3, 25)):
        bundles = [inputs.compressed_bundle(TARGETS, size * MIB, code) for _ in range(count)]
        run = _generated(f"{count} compressed bundles of {4 * size} MiB", bundles, baseline=base)
        base = base or run


def files():
    for number in range(50_000):
        path = TREE / f"folder{number // 100}/file{number}.h"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#define NUMBER {number}\n" * 20)
    find = ["find", TREE, "-type", "f", "-exec", "head", "-qc4", "{}", "+"]
    floor = show("find and head over 50,000 files", measure(*find, repeat=5))
    show("offload -j 2", measure(*OFFLOAD, repeat=5), floor)


def executables():
    program, base = Builder(HOME / "fixtures").link(), None
    for count in (300, 600):
        run = measure(*OFFLOAD, before=holding(*[program] * count))
        show(f"{count} fat executables, {run.cpu / run.wall:.2f} cores busy", run, base)
        base = run


def reading():
    build, code = Builder(HOME / "fixtures"), inputs.real_code(sparse())
    first = {}
    for size in (MIB // 100, MIB):
        bundles = [inputs.plain_bundle(TARGETS, MIB // 100, code)]
        bundles += (inputs.plain_bundle(TARGETS, size, code) for _ in range(250))
        total = inputs.fat_program(build, WORK / "fat", bundles)
        measure(*OFFLOAD, "--level", "1", before=holding(WORK / "fat"), repeat=1)
        archive = TREE / ".kpack/bench_gfx90a.kpack"
        for verb, *args in (
            ("list", archive),
            ("extract", archive, "file0#0", "gfx90a", "-o", WORK / "object"),
            ("scan", WORK / "fat"),
        ):
            run = measure("kpack-pkg", verb, *args, repeat=5)
            show(f"{verb}, from {total / 1e6:.0f} MB of code", run, first.get(verb))
            first[verb] = run
        os.unlink(WORK / "fat")


SPEED = (zstd, none, shards, scale, compressed, files, executables, reading, bridge)
ROWS = {row.__name__: row for row in (*SPEED, bundler, sizes, repack, prune, rocm7)}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(ROWS):
        sys.exit(f"the rows are: {' '.join(ROWS)}")
    for name in sys.argv[1:] or ROWS:
        print(name, flush=True)
        shutil.rmtree(WORK, ignore_errors=True)
        WORK.mkdir(parents=True)
        ROWS[name]()
    shutil.rmtree(WORK)
