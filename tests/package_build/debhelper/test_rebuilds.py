"""Nothing is left from an earlier build or an earlier name, and nothing of the packager's goes."""

import pytest

from tests.support import oracle
from tests.support.debian import KERNELS, LIBRARY
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow


def test_a_second_build_in_an_unclean_tree(source, build):
    source.ship(f"{KERNELS}/old_gfx1100.dat", b"old")
    assert "libwork1-gfx90a" in source.build()
    (source.folder / f"files/libwork1/{KERNELS}/old_gfx1100.dat").unlink()
    newer = build.link([build.unit("newer", ("gfx1100",))], "lib")
    source.ship(LIBRARY, newer)
    # Not source.build(), which would clear away the first build's packages.
    source.run("dpkg-buildpackage", "-us", "-uc", "-d", "-b", "-nc")
    assert "gfx90a" not in source.changes.read_text()
    assert not list(source.folder.parent.glob("*gfx90a*"))
    root = source.folder.parent / "root"
    for path in source.folder.parent.glob("*.deb"):
        run("dpkg-deb", "--extract", path, root)
    assert not list(root.rglob("old_*")) and not list(root.rglob("*gfx90a*"))
    oracle.assert_same_code(newer, LIBRARY, root)


def test_a_renamed_host(source, library):
    source.declare()
    source.edit(
        "Package: libwork1\n",
        "Package: libwork1t64\nReplaces: libwork1\nBreaks: libwork1 (<< 1.0)\n",
    )
    (source.folder / "debian/libwork1.install").unlink()
    source.ship(LIBRARY, library, "libwork1t64")
    source.ship(f"{KERNELS}/table_gfx90a.dat", b"own", "libwork1t64")
    source.run("dh_install")
    said = source.run("dh_kpack", status=1).stderr
    assert "no longer its host libwork1" in said and "control --package libwork1 --remove" in said

    source.declare(package="libwork1t64")
    debs = source.build()
    assert set(debs) == {f"libwork1t64{s}" for s in ("", "-gfx-all", "-gfx90a", "-gfx1100")}
    # The old name's device package has the same loose file.
    for key in ("Conflicts", "Replaces"):
        assert "libwork1-gfx-any (<< 1.0)" in debs["libwork1t64-gfx90a"].field(key).split(", ")
        assert debs["libwork1t64-gfx1100"].field(key) == ""


@pytest.mark.parametrize("how", ["nokpack", "skip-empty"])
def test_a_package_with_the_packagers_own_files_is_not_discarded(source, how):
    source.declare("gfx90a gfx1100 gfx1200 gfx1201")
    source.ship("usr/share/work/tuning", b"mine", "libwork1-gfx1200")
    source.write("debian/libwork1.kpack", "Skip-Empty: yes\n")
    debs = source.build(DEB_BUILD_OPTIONS="nokpack" * (how == "nokpack"))
    assert "usr/share/work/tuning" in debs["libwork1-gfx1200"].files
    listed = source.changes.read_text()
    assert "libwork1-gfx1200_" in listed and "libwork1-gfx1201" not in listed
    assert "libwork1-gfx1201" not in debs


@pytest.mark.parametrize("declared", [False, True])
def test_the_hosts_compression_and_built_using_are_followed(source, declared):
    if declared:
        source.declare()
    source.edit("Multi-Arch: same\n", "Multi-Arch: same\nBuilt-Using: ${work:Using}\n")
    source.rules(
        "override_dh_gencontrol:\n"
        "\techo 'work:Using=rocm-device-libs (= 6.4-1)' >> debian/libwork1.substvars\n"
        "\tdh_gencontrol\n"
        "override_dh_builddeb:\n\tdh_builddeb -- -Zgzip"
    )
    debs = source.build()
    assert len(debs) == 4
    for name, deb in debs.items():
        assert run("ar", "t", deb.path).stdout.split()[-1] == "data.tar.gz", name
        assert deb.field("Built-Using") == "rocm-device-libs (= 6.4-1)", name
    kpack("verify", source.changes)
