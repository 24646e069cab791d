"""No way through dnf ends without GPU code, or with versions that differ."""

import shutil

import pytest

from kpack_pkg.gpu.table import SELECTABLE
from tests.support import forge, oracle
from tests.support.rpm import ALONE, KERNELS, LIBRARY, Dnf, Project, rpmbuild
from tests.support.sharing import shared_fixture
from tests.support.tools import run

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


def test_our_own_spec(own_rpms, tmp_path):
    assert {f"kpack-{name}" for name in SELECTABLE} < set(own_rpms)
    assert not own_rpms["kpack-gfx90a"].files
    assert "usr/lib/rpm/macros.d/macros.kpack" in own_rpms["kpack-rpm-macros"].files
    assert not own_rpms["kpack-gfx-none"].files
    assert "usr/lib64/libhipkpack.so.1" in own_rpms["libhipkpack"].files
    assert "libhipkpack.so.1()(64bit)" in own_rpms["libhipkpack"].query("--provides")
    root = own_rpms["kpack-pkg"].unpack(tmp_path)
    (site,) = root.glob("usr/lib/python3*/site-packages")
    done = run(root / "usr/bin/kpack-pkg", "--version", env={"PYTHONPATH": str(site)})
    assert done.stdout.split() == ["kpack-pkg", *own_rpms["kpack-pkg"].query("--qf=%{version}")]


@shared_fixture
def releases(tmp_path_factory, installed, build, own_rpms):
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
            globals=f"%global kpack_arches {' '.join(processors)}\n"
            + "%global kpack_obsolete_arches gfx906" * (version > "3"),
        )
        project.fields.update(ALONE if version == "3" else {})
        if version == "6":
            project.defines.update(kpack_groups="both=gfx90a,gfx1100")
        rpms = project.build(*["--without", "kpack"] * (version in "15"))
        repository = tmp_path_factory.mktemp(f"release{version}")
        for rpm in (*rpms.values(), own_rpms["kpack-gfx90a"], own_rpms["kpack-gfx906"]):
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
        processors = processors or VERSIONS[version]
        machine(repository, *command.split())
        packages = {name: v for name, v in machine.installed.items() if name.startswith("work")}
        assert set(packages.values()) == {version}, packages
        tables = {path.name: path.read_text() for path in (machine.root / KERNELS).iterdir()}
        assert tables == {f"table_{name}.dat": version for name in processors}
        if version in "15":
            assert list(packages) == ["work"]
            assert oracle.fat_code(machine.root / LIBRARY) == oracle.fat_code(library)
        else:
            oracle.assert_same_code(library, LIBRARY, machine.root, gpus=processors)
            assert len(list(machine.root.glob("usr/lib64/kpack/*"))) == len(processors)

    return step


@pytest.mark.parametrize("version", ["2", "3"])
@pytest.mark.parametrize("option", ["", "--setopt=install_weak_deps=False"])
def test_default_install(dnf, version, option):
    dnf(version, f"install work {option}")


def test_the_package_for_every_gpu_is_excluded(dnf):
    dnf("2", "install work --exclude=work-gfx-all")


def test_a_group_takes_over_from_its_members(dnf):
    dnf("4", "install work")
    dnf("6", "upgrade")


def test_every_gpu_from_fat_to_split_and_back(dnf):
    dnf("1", "install work")
    for version in "2345":
        dnf(version, "upgrade")


def test_one_gpu_by_selector(dnf):
    dnf("2", "install kpack-gfx90a work", ["gfx90a"])
    dnf("3", "upgrade", ["gfx90a"])
    dnf("4", "upgrade", ["gfx90a"])


def test_the_selected_processor_is_dropped(dnf):
    dnf("3", "install kpack-gfx906 work", ["gfx906"])
    dnf("4", "upgrade")
