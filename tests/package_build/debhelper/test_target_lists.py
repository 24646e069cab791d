"""One Debian source, built for other lists of targets from one build to the next."""

import pytest

from tests.support import forge, oracle
from tests.support.debian import KERNELS, LIBDIR, LIBRARY, Source, inside, stanza
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow


def library(build, targets):
    return build.link([build.raw_unit(forge.sample(targets, *targets.split()))], "lib")


def test_the_recipe_for_many_lists(tmp_path, installed, build):
    """As docs/debian.md gives it. Each build starts from what the one before left behind."""
    architecture = run("dpkg", "--print-architecture").stdout.strip()
    source = Source(tmp_path, installed)
    source.edit("(= 13)", f"(= 13), dh-sequence-kpack [{architecture}]")
    source.rules(addon="")
    source.write("debian/libwork1.kpack", "Skip-Empty: yes\nUndeclared: all\n")
    source.declare("gfx90a gfx1030")
    control = (source.folder / "debian/control").read_text()
    for targets, suffixes in {
        "gfx90a gfx1030 gfx1201": "gfx-all gfx90a gfx1030",
        "gfx1030": "gfx-all gfx1030",
        "gfx1100": "gfx-all",
    }.items():
        fat = library(build, targets)
        source.ship(LIBRARY, fat)
        source.run("kpack-pkg", "control", "--check", ROCM_TARGET_ARCH_FIXED=targets)
        debs = source.build()
        assert set(debs) == {"libwork1", *(f"libwork1-{suffix}" for suffix in suffixes.split())}
        roots = [debs.pop("libwork1").unpack(), *(deb.unpack() for deb in debs.values())]
        oracle.assert_same_code(fat, LIBRARY, *roots, gpus=targets.split())
        kpack("verify", source.changes)
    assert (source.folder / "debian/control").read_text() == control

    # Where the source does not depend on us, there are no device packages to ship empty.
    source.edit(f"kpack [{architecture}]", "kpack [s390x]")
    source.declare("gfx90a gfx1030")
    assert set(source.build()) == {"libwork1"}


@pytest.mark.parametrize("words", [["gfx1100"], ["gfx90a,gfx1100", "--group=both=gfx90a,gfx1100"]])
def test_the_folder_of_a_package_that_is_no_longer_declared(source, build, words):
    source.declare()
    source.run("dh", "install", "--with=kpack")
    source.run("dh_kpack")
    assert (source.folder / f"debian/libwork1-gfx90a/{LIBDIR}/kpack").is_dir()
    (source.folder / "files/libwork1" / LIBRARY).unlink()
    fat = library(build, words[0].replace(",", " "))
    source.ship(f"{LIBRARY}.1", fat)
    with inside(source.folder):
        kpack("control", "-p", "libwork1", "--arches", *words)
    debs = source.build()
    assert "libwork1-gfx90a" not in debs
    roots = [debs.pop("libwork1").unpack(), *(deb.unpack() for deb in debs.values())]
    oracle.assert_same_code(fat, f"{LIBRARY}.1", *roots)


def test_losses_between_the_packages_of_one_build_are_named(tmp_path, installed, build):
    """The library is in one package and its kernel files in another, which names no shard."""
    source, path = Source(tmp_path, installed), f"{LIBDIR}/librocblas.so.4"
    source.append(stanza("work-data"))
    source.ship(path, build.link([build.unit("one", ("gfx90a",))], "lib"))
    source.ship(f"{KERNELS}/table_gfx90a.dat", b"x", "work-data")
    source.write(f"shard/{path}", build.link([build.unit("one", ("gfx1100",))], "lib").read_bytes())
    source.write("debian/libwork1.kpack", "Shard: shard\n")
    source.run("dh_install")
    assert "librocblas.so.4 has code for gfx1100, but" in source.run("dh_kpack", "--no-act").stderr
    source.write(f"shard/{KERNELS}/table_gfx1100.dat", b"y")
    said = source.run("dh_kpack", "--no-act").stderr
    assert f"no package takes {KERNELS}/table_gfx1100.dat" in said
    source.write("debian/work-data.kpack", "Shard: shard\n")
    said = source.run("dh_kpack", "--no-act").stderr
    assert "no package takes" not in said and "only for other GPUs" not in said
