"""Packages of real builds, through dnf. test_histories.py has many more ways."""

import shutil

import pytest

from tests.support import forge, oracle
from tests.support.rpm import ALONE, KERNELS, LIBRARY, Dnf, Project, rpmbuild
from tests.support.sharing import shared_fixture
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow

# version -> processors. 1 and 5 are fat, 3 is in the generated form, and 6 has a group.
VERSIONS = {
    "1": ("gfx906", "gfx90a", "gfx1100"),
    "2": ("gfx906", "gfx90a", "gfx1100"),
    "3": ("gfx906", "gfx90a", "gfx1100"),
    "4": ("gfx90a", "gfx1100"),
    "5": ("gfx90a", "gfx1100"),
    "6": ("gfx90a", "gfx1100"),
}


@shared_fixture
def releases(tmp_path_factory, installed, build):
    """version -> its repository and its fat library."""
    found = {}
    for version, processors in VERSIONS.items():
        library = build.link([build.raw_unit(forge.sample(version, *processors))], "lib")
        program = rpmbuild("new" if version == "3" else "system")
        project = Project(tmp_path_factory.mktemp("rpm"), installed, program, library)
        for name in processors:
            project.ship(f"{KERNELS}/table_{name}.dat", version.encode())
        project.fields.update(
            version=version,
            files="%{_libdir}/lib*\n%{_libdir}/rocblas",
            globals=f"%global kpack_arches {' '.join(processors)}\n",
        )
        project.fields.update(ALONE if version == "3" else {})
        if version == "6":
            project.defines.update(kpack_groups="both=gfx90a,gfx1100")
        rpms = project.build(*["--without", "kpack"] * (version in "15"))
        repository = tmp_path_factory.mktemp(f"release{version}")
        for rpm in rpms.values():
            shutil.copy(rpm.path, repository)
        run("createrepo_c", "--quiet", repository)
        found[version] = repository, library
    return found


@pytest.fixture
def dnf(tmp_path, releases):
    """Run dnf against one release, and check that it leaves that one, for these processors."""
    machine = Dnf(tmp_path)

    def step(version, command, processors=None):
        repository, library = releases[version]
        processors = VERSIONS[version] if processors is None else processors
        machine(repository, *command.split())
        packages = {name: v for name, v in machine.installed.items() if name.startswith("work")}
        assert set(packages.values()) == {version}, packages
        tables = {path.name: path.read_text() for path in (machine.root / KERNELS).glob("*")}
        assert tables == {f"table_{name}.dat": version for name in processors}
        if version in "15":
            assert list(packages) == ["work"]
            assert oracle.fat_code(machine.root / LIBRARY) == oracle.fat_code(library)
        else:
            if processors:
                oracle.assert_same_code(library, LIBRARY, machine.root, gpus=processors)
            assert len(list(machine.root.glob("usr/lib64/kpack/*"))) == len(processors)

    return step


@pytest.mark.parametrize("version", ["2", "3"])
@pytest.mark.parametrize("option", ["", "--setopt=install_weak_deps=False"])
def test_default_install(dnf, version, option):
    dnf(version, f"install work {option}")


def test_an_exclude_of_one_gpu_is_refused(tmp_path, releases):
    machine = Dnf(tmp_path)
    machine(releases["2"][0], "install", "work", "--exclude=*-gfx906", status=1)
    assert not machine.installed


def test_a_group_takes_over_from_its_members(dnf):
    dnf("4", "install work")
    dnf("6", "upgrade")


def test_every_gpu_from_fat_to_split_and_back(dnf):
    dnf("1", "install work")
    for version in "2345":
        dnf(version, "upgrade")


def test_one_gpu(dnf, tmp_path):
    kpack("select", "gfx90a", "-o", tmp_path / "choice.rpm")
    dnf("2", f"install {tmp_path}/choice.rpm work", ["gfx90a"])
    dnf("3", "upgrade", ["gfx90a"])
    dnf("4", "upgrade", ["gfx90a"])


def test_the_selected_processor_is_dropped(dnf, tmp_path):
    kpack("select", "gfx906", "-o", tmp_path / "choice.rpm")
    dnf("3", f"install {tmp_path}/choice.rpm work", ["gfx906"])
    dnf("4", "upgrade", [])
