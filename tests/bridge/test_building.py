"""The bridge's Makefile, what it yields, and its fuzzers."""

import re
import sys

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


def test_it_uses_no_signal_handler_and_no_plain_getenv(rig):
    imports = run("nm", "--dynamic", "--undefined-only", rig.bridge()).stdout
    names = set(re.findall(r" (\w+)@", imports))
    assert "secure_getenv" in names
    assert not names & {"getenv", "signal", "sigaction", "abort", "exit", "pthread_create"}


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
    sources, cross = ROOT / "test_assets/sources", [f"--target={host}-linux-gnu", "-fuse-ld=lld"]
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
    parts = [ROOT / "test_assets/hsa" / name for name in ("agents.c", "code.c")]
    hsa = rig.link("hsa.so", *shared, "-idirafter", "/usr/include", *parts)
    mock = [sources / "loading_runtime.c", '-DNAME="mock"', "-DWITH_HSA", hsa]
    runtime = hip.Runtime(rig.link("libamdhip64.so.7", *shared, *mock))
    site.mark(None, *shared, runtime=runtime, bridge=bridge)
    site.install("gfx90a", scheme="none")
    driver = rig.link("driver", *cross, *rig.driver_objects())
    path = f"LD_LIBRARY_PATH={bridge.parent}:{zstd.parent}"
    emulator = [QEMU[host], "-L", f"/usr/{host}-linux-gnu", "-E", path]
    env = {"STAND_IN_GPUS": "gfx90a,gfx906", "KPACK_DEBUG": "1"}
    done = run(*emulator, driver, f"open={site.library}", "use", "close", env=env)
    assert done.stdout.splitlines() == site.loads("gfx90a") + site.fails(1)
    assert "code is loaded when it starts" in done.stderr and "released" in done.stderr


def test_a_short_seeded_fuzzing(tmp_path):
    settings = [f"BUILD={tmp_path}", f"CLANG={which('clang')}", f"PYTHON={sys.executable}"]
    done = run("make", "-C", ROOT / "bridge", "fuzz", *settings, "FUZZ_FLAGS=-seed=1 -runs=15000")
    assert done.output.count("Done 15000 runs") == 2
