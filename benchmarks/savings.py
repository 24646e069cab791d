"""What users download and install: after a build with us, after `repack`, and after `prune`."""

import os
import re
import shutil
import time

from benchmarks import inputs
from benchmarks.timing import HOME, TREE, WORK, holding, in_turns, measure, show, sparse
from kpack_pkg.formats.bundle import read_bundles
from kpack_pkg.fs.region import open_region
from tests.support.debian import LIBDIR, Deb, Source
from tests.support.tools import run

LLAMA = ("libggml0-backend-hip", "librocblas4", "librocsolver0")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
QUICK_COMPRESSION = """override_dh_builddeb-arch:
\tdh_builddeb -plibwork1
\tdh_builddeb --remaining-packages -- -Zgzip -z1"""


def _row(label, debs):
    download = sum(deb.path.stat().st_size for deb in debs) / 1e6
    installed = sum(int(deb.field("Installed-Size")) for deb in debs) * 1024 / 1e6
    figures = f"{download:7.1f} MB download {installed:7.1f} MB installed"
    print(f"  {label:44} {figures}", flush=True)


def sizes():
    deb, library = inputs.debian_library(HOME, "librocsparse0")
    _row(deb.name, [Deb(deb)])
    source = Source(WORK, {"PATH": os.environ["PATH"]})
    source.ship(f"{LIBDIR}/{library.name}", library)

    def build(label, options=""):
        start = time.monotonic()
        debs = source.build(DEB_BUILD_OPTIONS=f"parallel=2 {options}")
        print(f"  {f'dpkg-buildpackage, {label}':44} {time.monotonic() - start:7.1f} s", flush=True)
        return debs

    debs = build("split")
    _row("split, every GPU", debs.values())
    _row("split, only gfx1030", [debs["libwork1"], debs["libwork1-gfx1030"]])
    _row("gfx1030's debug package", [source.dbgsym["libwork1-gfx1030-dbgsym"]])
    _row("all debug packages", source.dbgsym.values())
    build("fat", "nokpack")
    source.declare(" ".join(re.findall(r"gfx[0-9]\w+", " ".join(debs))))
    build("declared")
    source.rules(QUICK_COMPRESSION)
    build("declared, with the override")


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
    show("repack --gpu gfx1100", done, floor)
    new = [Deb(path) for path in out.iterdir() if "-dbgsym_" not in path.name]
    _row("the result, without debug packages", new)
    run("kpack-pkg", "verify", *out.iterdir())


def prune():
    command = ["kpack-pkg", "prune", TREE, "-j2"]
    ours = [*command, "--gpu=gfx1030"]
    floor, done = in_turns(["cp", sparse(), TREE], ours, before=holding(sparse()), repeat=9)
    show("prune --gpu gfx1030", done, show("cp of librocsparse", floor))
    _print_size()
    _unpack(inputs.suite_packages(HOME, "sid", *LLAMA))
    done = measure(*command, "--gpu=gfx1100", "--device-debug=drop", repeat=1)
    show("llama.cpp's libraries, --device-debug drop", done)
    _print_size()


def rocm7():
    """A library with compressed bundles, as distributions ship them from ROCm 7."""
    (deb,), out = inputs.suite_packages(HOME, "experimental", "librocsparse1"), WORK / "out"
    _row(deb.name, [Deb(deb)])
    unpacking = _unpack([deb])
    (library,) = (p for p in TREE.glob("usr/lib/*/librocsparse.so.*") if not p.is_symlink())
    library = library.rename(WORK / "library")
    code = inputs.device_code(library)
    with open(WORK / "bundles.zst", "wb") as file:
        for bundle in read_bundles(code):
            data = code.read(bundle.offset, bundle.size)
            file.write(data[data.index(ZSTD_MAGIC, 8) :])

    on_tree = [TREE, "--device-debug=drop", "-j2"]
    floor, pruning = in_turns(
        ["sh", "-c", 'zstd -dc --long=31 "$0" | md5sum', WORK / "bundles.zst"],
        ["kpack-pkg", "prune", *on_tree, "--gpu=gfx1100"],
        before=holding(library),
    )
    show("prune --device-debug drop", pruning, show("zstd -dc | md5sum", floor))
    _print_size()
    offload = ["kpack-pkg", "offload", *on_tree, "--name=bench"]
    show("offload --device-debug drop", measure(*offload, before=holding(library), repeat=1))

    show("dpkg-deb --extract", unpacking)
    for verb, *options in (
        ("repack", "--gpu=gfx1100"),
        ("prune", "--gpu=gfx1100", "--device-debug=drop"),
        ("repack",),
    ):
        shutil.rmtree(out, ignore_errors=True)
        done = measure("kpack-pkg", verb, deb, "-d", out, *options, "-j2", repeat=1)
        show(" ".join([verb, "-d", *options]), done, unpacking)
        _row("the result", [Deb(path) for path in out.iterdir() if "-dbgsym_" not in path.name])


def _print_size():
    size = int(run("du", "--summarize", "--bytes", TREE).stdout.split()[0])
    print(f"  {'the result':44} {size / 1e6:7.1f} MB", flush=True)
