"""The last check goes by what each finished package holds, whatever debian/rules did."""

import pytest

from tests.support import oracle
from tests.support.debian import KERNELS, LIBDIR, LIBRARY, Deb, stanza
from tests.support.tools import kpack, snapshot

pytestmark = pytest.mark.slow

ARCHIVE = f"{LIBDIR}/kpack/libwork1_1.0-1_gfx90a.kpack"


def after_the_split(source, *commands):
    source.rules("execute_after_dh_kpack:\n" + "".join(f"\t{line}\n" for line in commands))


@pytest.mark.parametrize("fault", ["undeclared code", "damaged binary"])
def test_several_hosts_change_all_or_none(source, build, fault):
    source.append(stanza("work-tests", more=""))
    source.ship("usr/bin/program", build.link(), "work-tests")
    source.declare()
    source.declare("gfx90a" if fault == "undeclared code" else "gfx90a gfx1100", "work-tests")
    source.run("dh_install")
    if fault == "damaged binary":
        path = source.folder / "debian/work-tests/usr/bin/program"
        path.write_bytes(path.read_bytes().replace(b"__CLANG_OFFLOAD", b"__OTHER_OFFLOAD"))
    before = snapshot(source.folder)
    (error,) = (
        line for line in source.run("dh_kpack", status=1).stderr.splitlines() if "error: " in line
    )
    assert "work-tests" in error and "usr/bin/program" in error
    assert snapshot(source.folder) == before


def test_a_split_binary_that_moves_to_another_package(source, build):
    source.append(stanza("work-tools", more=""))
    source.ship("usr/bin/program", build.link())
    source.declare()
    after_the_split(
        source,
        "mkdir -p debian/work-tools/usr",
        "mv debian/libwork1/usr/bin debian/work-tools/usr",
    )
    head = "Package: work-tools\nArchitecture: any\nDepends: "
    source.edit(head, f"{head}libwork1 (>= ${{binary:Version}}), ")
    source.fails("work-tools has /usr/bin/program", "libwork1 (= ${binary:Version})")
    source.edit("libwork1 (>= ", "libwork1 (= ")
    assert "usr/bin/program" in source.build()["work-tools"].files
    kpack("verify", source.changes)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"rm debian/libwork1-gfx90a/{ARCHIVE}", f"/{ARCHIVE} is missing from libwork1-gfx90a"),
        ("cp -a debian/libwork1-gfx90a/usr/lib debian/libwork1/usr", "libwork1 would take"),
        (f"rm debian/libwork1/{LIBRARY}", "has code for binaries that no package holds"),
    ],
    ids=["archive removed", "archive copied", "binary removed"],
)
def test_files_that_change_after_the_split(source, command, words):
    source.declare()
    after_the_split(source, command)
    source.fails(words)


def test_a_package_with_code_that_is_left_out_with_n(source):
    source.declare()
    source.rules(addon="--with kpack -Nlibwork1-gfx90a")
    source.fails("no package libwork1-gfx90a was built", "-N")


def test_code_objects_that_are_never_put_back(source, code_object):
    source.ship("usr/share/work/kernel.hsaco", code_object)
    source.rules("override_dh_kpack_restore:")
    source.fails("libwork1 lack their loose code objects", "call dh_kpack_restore")


def test_a_udeb_stays_fat(source, library):
    source.append(stanza("libwork1-udeb", more="Package-Type: udeb\n"))
    source.ship(LIBRARY, library, "libwork1-udeb")
    debs = source.build()
    assert "libwork1-udeb stays fat" in source.log
    assert "libwork1-gfx90a" in debs and not [name for name in debs if "udeb" in name]
    (udeb,) = map(Deb, source.folder.parent.glob("*.udeb"))
    assert udeb.field("Depends") == ""
    assert oracle.fat_code(udeb.unpack() / LIBRARY) == oracle.fat_code(library)


def test_the_runtime_of_another_soname_is_no_answer(source):
    source.declare()
    source.run("dh_install")
    source.write("debian/libwork1.kpack", "Runtime-Depends: libamdhip64-6 (>= 6.4)\n")
    said = source.run("dh_kpack", status=1).stderr
    assert "libwork1: its binaries load libamdhip64.so.7" in said and "libamdhip64-6" in said
    relation = "libamdhip64-6 (>= 6.4) [i386] | libamdhip64-7 (>= 7.13) [amd64]"
    source.write("debian/libwork1.kpack", f"Runtime-Depends: {relation}\n")
    depends = source.build()["libwork1"].field("Depends")
    assert "libamdhip64-7 (>= 7.13)" in depends.split(", ")


def test_excludes_that_match_nothing_or_everything(source, build):
    source.append(stanza("work-tests", more=""))
    source.ship("usr/bin/program", build.link(), "work-tests")
    source.ship(f"{KERNELS}/spare_gfx900.dat", b"spare")
    source.write("debian/libwork1.kpack", "Exclude: mistyped\nLoose-Pattern: opt/*\n")
    source.write("debian/work-tests.kpack", "Exclude: usr/\n")
    source.run("dh_install")
    said = source.run("dh_kpack", "--no-act", "-Xspare_", DH_ALWAYS_EXCLUDE=".git").stderr
    assert "exclude 'mistyped' matches no file" in said
    assert "pattern 'opt/*' matches no file" in said
    assert "work-tests: the exclude 'usr/' matches every file" in said
    # An option serves every package, and DH_ALWAYS_EXCLUDE every source.
    assert "spare_" not in said and ".git" not in said
