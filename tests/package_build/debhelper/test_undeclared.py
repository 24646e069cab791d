"""dpkg-buildpackage with `--with kpack` and nothing else."""

import re

import pytest

from tests.support import oracle
from tests.support.debian import KERNELS, LIBRARY, Source, stanza
from tests.support.tools import run

pytestmark = pytest.mark.slow


def test_each_package_with_code_is_split(source, build, library):
    source.append(stanza("work-tests", more="") + stanza("work-tools", more=""))
    source.ship("usr/bin/program", build.link([build.unit("one", ("gfx1200",))]), "work-tests")
    source.ship("usr/bin/tool", build.link(()), "work-tools")
    source.rules("override_dh_gencontrol:\n\tdh_gencontrol -- -v2:1.0-1+local")
    control = (source.folder / "debian/control").read_bytes()
    first = {name: deb.path.read_bytes() for name, deb in source.build().items()}
    debs = source.build("-b", "--no-pre-clean", DEB_BUILD_OPTIONS="")
    assert {name: deb.path.read_bytes() for name, deb in source.build().items()} == first
    generated = {
        *("libwork1-gfx-all", "libwork1-gfx90a", "libwork1-gfx1100"),
        *("work-tests-gfx-all", "work-tests-gfx1200"),
    }
    assert set(first) == {"libwork1", "work-tests", "work-tools", *generated}
    assert (source.folder / "debian/control").read_bytes() == control
    assert source.log.count("an official archive needs them") == 1
    assert "kpack-pkg control --package work-tests --arches gfx1200" in source.log
    assert not re.search("dpkg-.*warning", source.log)
    for name in generated:
        deb = debs[name]
        assert deb.path.name in source.changes.read_text()
        assert deb.field("Version") == "2:1.0-1+local"
        docs = {f"usr/share/doc/{name}/{file}" for file in ("copyright", "changelog.Debian.gz")}
        assert docs <= deb.files
        sums = run("dpkg-deb", "--info", deb.path, "md5sums").stdout
        assert len(run("md5sum", "-c", input=sums, cwd=deb.unpack()).stdout.splitlines()) == len(
            deb.files
        )
    assert debs["work-tools"].field("Depends") == ""
    roots = [debs[name].unpack() for name in sorted(debs)]
    oracle.assert_same_code(library, LIBRARY, *roots)


def test_a_host_with_only_loose_files(tmp_path, installed, code_object):
    source = Source(tmp_path, installed)
    source.ship_loose_files(code_object)
    source.ship("usr/share/own/gfx1200/blob", b"own")
    source.ship(f"{KERNELS}/keep_gfx803.dat", b"kept")
    source.write("debian/libwork1.kpack", "Loose-Pattern: usr/share/own\nExclude: keep_\n")
    debs = source.build()
    assert sorted(debs) == [
        f"libwork1{s}" for s in ("", "-gfx-all", "-gfx1100", "-gfx1200", "-gfx90a")
    ]
    assert "usr/share/own/gfx1200/blob" in debs["libwork1-gfx1200"].files
    assert f"{KERNELS}/keep_gfx803.dat" in debs["libwork1"].files
    assert (
        debs["libwork1-gfx90a"].unpack() / KERNELS / "alias_gfx90a.hsaco"
    ).read_bytes() == code_object


def test_without_the_add_on(source):
    source.rules("execute_before_dh_dwz:\n\tdh_kpack", addon="")
    assert "libwork1-gfx90a" in source.build()


@pytest.mark.parametrize("declared", [False, True])
def test_lintian_finds_nothing_in_the_generated_packages(source, code_object, declared):
    source.ship_loose_files(code_object)
    source.edit("Test.", "Test. (Closes: #123456)", "debian/changelog")
    if declared:
        source.declare()
    source.build()
    report = source.run("lintian", "--allow-root", source.changes, status=None).stdout
    found = set(re.findall(r"^[EW]: (libwork1[^:]*): (\S+)", report, re.M))
    # What it says of the host, which has no ${shlibs:Depends}, shows that it looked.
    assert {package for package, _ in found} == {"libwork1"}, report
