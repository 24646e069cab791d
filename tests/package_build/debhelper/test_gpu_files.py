"""Each device package, with what it depends on, holds all that its GPU opens."""

import os

import pytest

from tests.support import oracle
from tests.support.debian import KERNELS, LIBDIR, Source
from tests.support.sharing import shared_fixture
from tests.support.tools import run

pytestmark = pytest.mark.slow

PLUGIN = f"{LIBDIR}/libMIOpenCKGroupedConv_gfx942.so"
STRAY = "usr/share/work/kernel.hsaco"


@shared_fixture(params=["declared", "undeclared"])
def built(request, tmp_path_factory, installed, build, code_object):
    source = Source(tmp_path_factory.mktemp("gpu-files"), installed)
    plugin = source.folder / "plugin.so"
    calls_libc = build.compile('int puts(const char *);\nint greet(void) { return puts(""); }\n')
    run("cc", "-shared", "-Wl,--build-id", calls_libc, "-o", plugin)
    source.ship(PLUGIN, plugin)
    source.ship(STRAY, code_object)
    source.ship(f"{KERNELS}/gfx90a/kernel.hsaco", code_object)
    source.ship(f"{KERNELS}/table_gfx1010.dat", b"for gfx1010")
    source.ship(f"{KERNELS}/fallback.dat", b"for all")
    lent = source.ship(f"{KERNELS}/lent_gfx1030.dat", b"for gfx1030")
    for borrower in ("gfx1010", "gfx1031"):
        lent.with_name(f"lent_{borrower}.dat").symlink_to(lent.name)
    source.ship("usr/share/miopen/db/gfx90a68.db.txt", b"tuning")
    source.write("debian/libwork1.dirs", "usr/share/work/empty\n")
    source.edit(
        "Depends: ${misc", "XB-Processors: ${kpack:Processors}\nDepends: ${shlibs:Depends}, ${misc"
    )
    source.edit("override_dh_shlibdeps:\n", "", "debian/rules")
    if request.param == "declared":
        source.declare("gfx90a gfx942 gfx1010 gfx1030")
    source.debs = source.build()
    return source


def test_a_link_that_lends_another_gpus_file(built, tmp_path):
    borrower, lender = built.debs["libwork1-gfx1010"], built.debs["libwork1-gfx1030"]
    assert borrower.field("Depends") == "libwork1-gfx1030 (>= 1.0-1)"
    # A processor with no package of its own asks for the lender under its own name.
    assert "libwork1-gfx1031 (= 1.0-1)" in lender.field("Provides").split(", ")
    lender.unpack(tmp_path)
    for name in ("gfx1010", "gfx1031"):
        assert (tmp_path / KERNELS / f"lent_{name}.dat").read_bytes() == b"for gfx1030"


def test_a_host_library_for_one_gpu_is_treated_like_any_other(built):
    host, device = built.debs["libwork1"], built.debs["libwork1-gfx942"]
    assert PLUGIN in device.files and PLUGIN not in host.files
    assert ".debug_info" in oracle.Elf(built.folder / "plugin.so").named
    sections = oracle.Elf(device.unpack() / PLUGIN).named
    assert ".debug_info" not in sections and ".gnu_debuglink" in sections
    assert any(path.endswith(".debug") for path in built.dbgsym["libwork1-dbgsym"].files)
    assert "libc6" in host.field("Depends")


def test_device_code_is_never_stripped(built, code_object):
    assert (built.debs["libwork1"].unpack() / STRAY).read_bytes() == code_object
    moved = built.debs["libwork1-gfx90a"].unpack() / KERNELS / "gfx90a/kernel.hsaco"
    assert moved.read_bytes() == code_object


def test_the_host_keeps_its_folders(built):
    root = built.debs["libwork1"].unpack()
    assert os.listdir(root / KERNELS) == ["fallback.dat"]
    assert (root / "usr/share/work/empty").is_dir()


def test_the_substvar_of_processors(built):
    assert built.debs["libwork1"].field("Processors") == "gfx90a gfx942 gfx1010 gfx1030"


def test_processors_have_no_features(source, build):
    targets = ("gfx90a:xnack+", "gfx90a:xnack-", "gfx1100")
    source.ship("usr/bin/program", build.link([build.unit("one", targets)]))
    source.declare()
    source.run("dh_install")
    source.run("dh_kpack")
    lines = (source.folder / "debian/libwork1.substvars").read_text().splitlines()
    assert "kpack:Processors?=gfx90a gfx1100" in lines
    assert "kpack:Targets?=gfx90a gfx90a:xnack+ gfx90a:xnack- gfx1100" in lines
