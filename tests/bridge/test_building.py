"""The bridge's Makefile, what it yields, and its fuzzers."""

import re
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.support import hip, oracle
from tests.support.stage import QEMU
from tests.support.tools import ROOT, run, which


def test_it_exports_one_symbol_and_needs_only_libc_and_libzstd(rig):
    exports = run("nm", "--dynamic", "--defined-only", rig.bridge()).stdout
    assert exports.split()[1:] == ["T", "hipkpack_register"]
    dynamic = run("readelf", "--dynamic", rig.bridge()).stdout
    assert re.findall(r"\[(.*)\]", dynamic) == ["libzstd.so.1", "libc.so.6", hip.BRIDGE]
    assert "NODELETE" in dynamic


def test_it_uses_no_signal_handler_and_never_ends_the_program(rig):
    imports = run("nm", "--dynamic", "--undefined-only", rig.bridge()).stdout
    names = set(re.findall(r" (\w+)@", imports))
    assert "mmap" in names
    assert not names & {"signal", "sigaction", "abort", "exit", "pthread_create"}


def test_no_files_depend_on_each_other_in_a_circle():
    """A source file and its header count as one. The sorter raises at a circle, and names it."""
    includes = defaultdict(set)
    for path in (ROOT / "bridge").glob("*.[ch]"):
        headers = re.findall(r'^#include "(\w+)\.h"', path.read_text(), re.M)
        includes[path.stem] |= set(headers) - {path.stem}
    order = list(TopologicalSorter(includes).static_order())
    assert order.index("registry") < order.index("comgr") < order.index("register")


def test_install_honours_the_usual_settings(tmp_path):
    flags = ["CPPFLAGS=-D_FORTIFY_SOURCE=2", "CFLAGS=-O2 -Werror", "LDFLAGS=-Wl,-rpath,/mark"]
    settings = [f"CC={which('clang')}", *flags, f"DESTDIR={tmp_path}/root", "PREFIX=/opt"]
    hip.make_bridge(tmp_path / "build", *settings, "install")
    hip.make_bridge(tmp_path / "build", *settings, "LIBDIR=/usr/lib64", "install")
    files = sorted(path for path in (tmp_path / "root").rglob("*") if path.is_file())
    assert files == [tmp_path / "root" / folder / hip.BRIDGE for folder in ("opt/lib", "usr/lib64")]
    elf = oracle.Elf(files[0])
    assert b"/mark" in elf.data and b"_chk" in elf.data and b"clang" in elf.named[".comment"].data()
    assert ".debug_info" not in elf.named
    hip.make_bridge(tmp_path / "build", "clean")
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize("host", QEMU)
def test_it_works_on_other_hosts(rig, site, build, host, tmp_path):
    """Debian has no cross build of libzstd, so this one is hollow, and the archive is plain."""
    cross = [f"--target={host}-linux-gnu", "-fuse-ld=lld"]
    shared = [*cross, "-shared", "-fPIC", "-Wl,-z,now"]
    hollow = "".join(
        f"void ZSTD_{name}DCtx(void) {{}}\n" for name in ("create", "free", "decompress")
    )
    zstd = rig.link("libzstd.so", *shared, build.compile(hollow, host=host))
    compiler = f"CC={which('clang')} {cross[0]}"
    flags = (
        f"LDFLAGS={cross[1]} -L{zstd.parent}",
        "CFLAGS=-Werror",
        "CPPFLAGS=-idirafter /usr/include",
    )
    bridge = hip.make_bridge(tmp_path / "build", compiler, *flags)
    below = rig.mock_hsa(*cross), rig.mock_comgr(*cross)
    runtime = rig.mock(False, *shared, "-DWITH_HSA", below[0])
    site.mark(None, *shared, runtime=runtime, bridge=bridge)
    site.install("gfx90a", scheme="none")
    client = rig.link("client", *cross, *rig.client_objects())
    path = ":".join(str(library.parent) for library in (bridge, zstd, runtime.library, *below))
    emulator = [QEMU[host], "-L", f"/usr/{host}-linux-gnu", "-E", f"LD_LIBRARY_PATH={path}"]
    env = {"STAND_IN_GPUS": "gfx90a,gfx906", "KPACK_DEBUG": "1"}
    done = run(*emulator, client, f"open={site.library}", "use", "close", env=env)
    assert done.stdout.splitlines() == site.loads("gfx90a") + site.fails(1)
    assert "loaded when it is first used" in done.stderr and "released" in done.stderr


def test_a_short_seeded_fuzzing(tmp_path):
    settings = [f"BUILD={tmp_path}", f"CLANG={which('clang')}", f"PYTHON={sys.executable}"]
    done = run("make", "-C", ROOT / "bridge", "fuzz", *settings, "FUZZ_FLAGS=-seed=1 -runs=2000")
    assert done.output.count("Done 2000 runs") == 3
