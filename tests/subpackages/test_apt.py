"""Packages of real builds, through apt. test_histories.py has many more ways."""

import shutil

import pytest

from tests.support import forge, oracle
from tests.support.debian import KERNELS, LIBRARY, Apt, Source
from tests.support.machines import index_debs
from tests.support.sharing import shared_fixture
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow

FAT, SPLIT, LATER, FAT_AGAIN = "1.0-1", "2.0-1", "3.0-1", "4.0-1"
LOOSE = {"gfx90a": "alias_gfx90a.hsaco", "gfx1100": "TensileLibrary_lazy_gfx1100.dat"}
BOTH = tuple(LOOSE)


@shared_fixture
def repository(tmp_path_factory, installed, build, code_object):
    """Four versions with different code; one split is declared, and one is not."""
    pool = tmp_path_factory.mktemp("pool")
    libraries = {}
    for version in (FAT, SPLIT, LATER, FAT_AGAIN):
        libraries[version] = build.link([build.raw_unit(forge.sample(version))], "lib")
        source = Source(tmp_path_factory.mktemp("deb"), installed, libraries[version], version)
        source.ship_loose_files(code_object)
        if version == LATER:
            source.declare()
        if version in (FAT, FAT_AGAIN):
            source.rules("override_dh_strip:\noverride_dh_dwz:", addon="")
        if version == FAT_AGAIN:  # as docs/debian.md tells packagers to
            source.edit("Depends: $", "Conflicts: libwork1-gfx-any\nDepends: $")
        for deb in source.build().values():
            shutil.copy(deb.path, pool)
    index = run("dpkg-scanpackages", "--multiversion", ".", cwd=pool).stdout
    (pool / "Packages").write_text(index)
    return pool, libraries


class Machine(Apt):
    def __init__(self, folder, pool, libraries):
        super().__init__(folder, pool)
        self.libraries = libraries

    def offer(self, version, priority=990):
        pin = f"Package: libwork1*\nPin: version {version}\nPin-Priority: {priority}\n"
        (self.root / "etc/apt/preferences.d/offer").write_text(pin)

    def has(self, version, processors):
        packages = {name: v for name, v in self.installed.items() if name.startswith("libwork")}
        assert set(packages.values()) == {version}, packages
        assert {gpu for gpu, name in LOOSE.items() if (self.root / KERNELS / name).exists()} == set(
            processors
        )
        if version in (FAT, FAT_AGAIN):
            assert list(packages) == ["libwork1"]
            assert oracle.fat_code(self.root / LIBRARY) == oracle.fat_code(self.libraries[version])
        else:
            oracle.assert_same_code(self.libraries[version], LIBRARY, self.root, gpus=processors)
            assert len(list(self.root.glob("usr/lib/*/kpack/*"))) == len(processors)


@pytest.fixture
def apt(tmp_path, repository):
    return Machine(tmp_path, *repository)


@pytest.mark.parametrize("version", [SPLIT, LATER])
@pytest.mark.parametrize("flags", [[], ["--no-install-recommends"]], ids=str)
def test_default_install(apt, version, flags):
    apt.offer(version)
    apt("install", *flags, "libwork1")
    apt.has(version, BOTH)


def test_one_gpu_across_an_upgrade_and_a_downgrade(apt, tmp_path):
    apt.offer(SPLIT)
    kpack("select", "gfx1100", "-o", tmp_path / "choice.deb")
    apt("install", "libwork1", tmp_path / "choice.deb")
    apt.has(SPLIT, ["gfx1100"])
    apt.offer(LATER)
    apt("dist-upgrade")
    apt("autoremove")
    apt.has(LATER, ["gfx1100"])
    apt.offer(SPLIT, 1001)
    apt("dist-upgrade", "--allow-downgrades")
    apt.has(SPLIT, ["gfx1100"])


@pytest.mark.parametrize("version", [SPLIT, LATER])
def test_fat_to_split(apt, version):
    apt.offer(FAT)
    apt("install", "libwork1")
    apt.offer(version)
    apt("upgrade", "--with-new-pkgs")
    apt.has(version, BOTH)


@pytest.mark.parametrize("version", [FAT, FAT_AGAIN])
def test_split_to_fat(apt, version):
    apt.offer(SPLIT)
    apt("install", "libwork1")
    apt("install", "--allow-downgrades", f"libwork1={version}")
    apt.has(version, BOTH)


def test_a_build_with_nokpack_takes_the_loose_files_back(tmp_path, repository, installed):
    pool, libraries = shutil.copytree(repository[0], tmp_path / "pool"), repository[1]
    source = Source(tmp_path, installed, libraries[FAT_AGAIN], "3.1-1")
    for name in LOOSE.values():
        source.ship(f"{KERNELS}/{name}", b"fat")
    source.ship(f"{KERNELS}/Kernels.so-000-gfx90a-xnack+.hsaco", b"fat")
    shutil.copy(source.build(DEB_BUILD_OPTIONS="nokpack")["libwork1"].path, pool)
    apt = Machine(tmp_path / "root", index_debs(pool), libraries)
    apt.offer(LATER)
    apt("install", "libwork1")
    apt.offer("3.1-1")
    apt("upgrade", "--with-new-pkgs")
    apt("autoremove")
    assert apt.installed == {"libwork1": "3.1-1"}
    assert {path.read_bytes() for path in (apt.root / KERNELS).iterdir()} == {b"fat"}


def test_a_renamed_host_takes_over_its_loose_files(tmp_path, repository, installed, code_object):
    pool, libraries = shutil.copytree(repository[0], tmp_path / "pool"), repository[1]
    source = Source(tmp_path, installed, version="5.0-1")
    renamed = "Package: libwork1t64\nReplaces: libwork1\nBreaks: libwork1 (<< 5)\n"
    source.edit("Package: libwork1\n", renamed)
    source.ship(LIBRARY, libraries[FAT], "libwork1t64")
    source.ship(f"{KERNELS}/{LOOSE['gfx1100']}", b"renamed", "libwork1t64")
    for deb in source.build().values():
        shutil.copy(deb.path, pool)
    (pool / "Packages").write_text(run("dpkg-scanpackages", "-m", ".", cwd=pool).stdout)
    apt = Machine(tmp_path / "root", pool, libraries)
    apt.offer(LATER)
    apt("install", "libwork1")
    apt("install", "libwork1t64")
    assert apt.installed["libwork1t64"] == "5.0-1" and "libwork1" not in apt.installed
    assert (apt.root / KERNELS / LOOSE["gfx1100"]).read_bytes() == b"renamed"
    oracle.assert_same_code(libraries[FAT], LIBRARY, apt.root)
