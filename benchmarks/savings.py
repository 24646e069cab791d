"""What users download and install: after a build with us, after `repack`, and after `prune`."""

import os
import shutil
import time

from benchmarks import inputs
from benchmarks.timing import HOME, TREE, WORK, holding, in_turns, measure, show, sparse
from kpack_pkg.formats.bundle import read_bundles
from kpack_pkg.fs.region import open_region
from tests.support.debian import LIBDIR, Deb, Source
from tests.support.tools import run

LLAMA = ("libggml0-backend-hip", "librocblas4", "librocsolver0")


def _row(label, debs, goal=""):
    download = sum(deb.path.stat().st_size for deb in debs) / 1e6
    installed = sum(int(deb.field("Installed-Size")) for deb in debs) * 1024 / 1e6
    figures = f"{download:7.1f} MB download {installed:7.1f} MB installed"
    print(f"  {label:44} {figures}{goal and f'  (goal: {goal})'}", flush=True)


def sizes():
    deb, library = inputs.debian_library(HOME, "librocsparse0")
    _row(deb.name, [Deb(deb)])
    source = Source(WORK, {"PATH": os.environ["PATH"]})
    source.ship(f"{LIBDIR}/{library.name}", library)
    start = time.monotonic()
    debs = source.build(DEB_BUILD_OPTIONS="parallel=2")
    split = time.monotonic() - start
    _row("split, every GPU", debs.values(), "38, 52 MB")
    _row("split, only gfx1030", [debs["libwork1"], debs["libwork1-gfx1030"]], "7, 20 MB")
    _row("gfx1030's debug package", [source.dbgsym["libwork1-gfx1030-dbgsym"]])
    _row("all debug packages", source.dbgsym.values())
    start = time.monotonic()
    source.build(DEB_BUILD_OPTIONS="parallel=2 nokpack")
    fat = time.monotonic() - start
    print(f"  {'dpkg-buildpackage, fat':44} {fat:7.1f} s wall")
    print(
        f"  {'dpkg-buildpackage, split':44} {split:7.1f} s wall  {split / fat:.2f}x  (goal: 0.2x)"
    )


def bundler():
    """What compiler flags alone would give: each bundle as clang's own bundler compresses it."""
    code, whole = inputs.device_code(sparse()), open_region(sparse())
    for label, strips in (("compressed bundles", False), ("and no debug information", True)):
        with open(WORK / "packed", "wb") as file:
            file.writelines(whole.sub(0, code.start).chunks())
            file.writelines(whole.sub(code.start + code.size).chunks())
            for bundle in read_bundles(code):
                file.write(inputs.compressed_by_clang(code, bundle, WORK, strips))
        run("xz", "--keep", "--force", WORK / "packed")
        installed, download = (
            (WORK / name).stat().st_size / 1e6 for name in ("packed", "packed.xz")
        )
        print(f"  {label:44} {download:7.1f} MB download {installed:7.1f} MB installed", flush=True)


def _unpack(debs):
    script = 'tree=$1; shift; for deb; do dpkg-deb --extract "$deb" "$tree"; done'
    return measure("sh", "-ec", script, "sh", TREE, *debs, before=holding(), repeat=1)


def repack():
    debs, out = inputs.suite_packages(HOME, "sid", *LLAMA), WORK / "out"
    _row("llama.cpp's libraries from Debian unstable", list(map(Deb, debs)))
    floor = show("dpkg-deb --extract", _unpack(debs))
    shutil.rmtree(TREE)
    done = measure("kpack-pkg", "repack", *debs, "-d", out, "--gpu=gfx1100", "-j2", repeat=1)
    show("repack --gpu gfx1100", done, floor, "2.5x, 256 MiB")
    new = [Deb(path) for path in out.iterdir() if "-dbgsym_" not in path.name]
    _row("the result, without debug packages", new, "430 MB installed")
    run("kpack-pkg", "verify", *out.iterdir())


def prune():
    command = ["kpack-pkg", "prune", TREE, "-j2"]
    ours = [*command, "--gpu=gfx1030"]
    floor, done = in_turns(["cp", sparse(), TREE], ours, before=holding(sparse()), repeat=9)
    show("prune --gpu gfx1030", done, show("cp of librocsparse", floor), "1.5x")
    _print_size()
    _unpack(inputs.suite_packages(HOME, "sid", *LLAMA))
    done = measure(*command, "--gpu=gfx1100", "--device-debug=drop", repeat=1)
    show("llama.cpp's libraries, --device-debug drop", done, goal="256 MiB")
    _print_size("  (goal: 700 MB)")


def _print_size(goal=""):
    size = int(run("du", "--summarize", "--bytes", TREE).stdout.split()[0])
    print(f"  {'the result':44} {size / 1e6:7.1f} MB{goal}", flush=True)
