"""Compat 14 applies substvars by itself, and runs the commands in another order."""

import re

import pytest

from test_assets.builder import DEVICE_DEBUG
from tests.support.debian import KERNELS, LIBRARY, Source, with_compat_14
from tests.support.device_code import assert_stripped_code
from tests.support.tools import kpack

pytestmark = pytest.mark.slow


def warnings(log):
    """Without the remark that the test's library is too small to be worth a split."""
    return {line for line in re.findall(".*warning.*", log) if "leaving it fat" not in line}


def test_a_source_with_one_package(tmp_path, installed, build):
    fat = build.link([build.unit("v1", ("gfx90a", "gfx1100"), DEVICE_DEBUG)], "lib")
    source = Source(tmp_path, with_compat_14(installed, tmp_path / "debhelper"), fat)
    source.edit("(= 13)", "(= 14), dh-sequence-single-binary")
    source.edit("Depends: ${misc:Depends}\n", "Built-Using: ${work:Using}\n")
    (source.folder / "debian/libwork1.install").unlink()
    source.write("Makefile", "all:\ninstall:\n\tcp -a files/libwork1/. $(DESTDIR)\n")
    source.write("debian/dirs", "usr/share/work\n")
    for gpu in ("gfx90a", "gfx1100"):
        source.write(f"files/libwork1/{KERNELS}/table_{gpu}.dat", gpu)
    using = (
        "execute_before_dh_gencontrol:\n\techo 'work:Using=a (= 1)' >> debian/libwork1.substvars\n"
    )
    source.rules(using)
    source.build(DEB_BUILD_OPTIONS="nokpack")
    usual = warnings(source.log)

    def assert_builds_cleanly():
        debs = source.build()
        assert warnings(source.log) <= usual
        assert len(debs) == 4 and "libwork1-gfx90a-dbgsym" in source.dbgsym
        assert debs["libwork1-gfx90a"].field("Built-Using") == "a (= 1)"
        roots = [debs.pop("libwork1").unpack(), *(deb.unpack() for deb in debs.values())]
        assert_stripped_code(fat, LIBRARY, *roots)
        kpack("verify", source.changes)

    assert_builds_cleanly()

    # Declare the packages, and follow the advice.
    said = source.run("kpack-pkg", "control", "-plibwork1", "--arches=gfx90a,gfx1100").stderr
    assert said.count("warning") == 2
    source.run("sh", "-c", re.search("mv .*", said)[0])
    destdir = re.search("--destdir=[^,]*", said)[0]
    source.rules(f"{using}override_dh_auto_install:\n\tdh_auto_install {destdir}")
    assert_builds_cleanly()
