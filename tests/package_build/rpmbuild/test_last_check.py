"""No rpmbuild ends well with a binary that has lost its code, whatever happens after the split."""

import pytest

from tests.support import oracle
from tests.support.rpm import ALONE, DECLARED, KERNELS, LIBRARY, Project, rpmbuild

pytestmark = pytest.mark.slow

SPLIT = {"work", "work-gfx-all", "work-gfx90a", "work-gfx1100"}
EXACT = "Requires: work%{?_isa} = %{epoch}:%{version}-%{release}"


def tools(requires=""):
    return f"%package tools\nSummary: Tools\n{requires}\n%description tools\nTools.\n"


@pytest.fixture
def project(tmp_path, installed, library):
    return Project(tmp_path, installed, rpmbuild("system"), library)


@pytest.mark.parametrize("requires", ["", "Requires: work", "Requires: work >= 3:1.0-1"])
def test_a_binary_in_a_subpackage_needs_the_exact_version(project, requires):
    files = "%files tools\n/usr/lib64/lib*"
    project.fails(
        "work-tools has /usr/lib64/libwork.so.1", EXACT[:14], more=tools(requires), files=files
    )
    assert set(project.build(more=tools(EXACT), files=files)) == {*SPLIT, "work-tools"}


def test_a_binary_is_known_under_a_new_name(project):
    project.fails(
        "work-tools has /usr/lib64/libother.so",
        more=tools(),
        offload="%kpack_offload\nmv %{buildroot}/usr/lib64/lib* %{buildroot}/usr/lib64/libother.so",
        files="%files tools\n/usr/lib64/lib*",
    )


def test_a_binary_is_removed_after_the_split(project):
    offload = f"%kpack_offload\nrm %{{buildroot}}/{LIBRARY}"
    project.fails("code for binaries that no package holds", offload=offload, files="")


def test_an_archive_is_swapped_after_the_split(project, stage, build):
    stage.add(build.link([build.unit("two")], "lib"), LIBRARY)
    stage.offload()
    swap = f"cp {stage.archive('gfx90a')} %{{buildroot}}/usr/lib64/kpack/work_e3-1.0-1_gfx90a.kpack"
    project.fails("libwork.so.1", "another build", offload=f"%kpack_offload\n{swap}")


def test_a_conditional_that_is_off_by_default(project):
    project.fields["globals"] = f"%bcond_with kpack\n{DECLARED['globals']}"
    assert set(project.build()) == {"work"}
    assert set(project.build("--with", "kpack")) == SPLIT


def test_a_space_in_the_top_folder(project):
    project.defines.update(_rpmdir=project.folder / "top/RPMS/a b", _rpmfilename="%%{NAME}-1-1.rpm")
    assert set(project.build()) == SPLIT


def test_the_host_keeps_the_folders_of_its_files(project, library):
    project.ship(f"{KERNELS}/gfx90a/table.dat", b"moves")
    project.ship("usr/lib64/rocm/gfx1100/README", b"stays")
    rpms = project.build(files="/usr/lib64/lib*\n/usr/lib64/rocm\n/usr/lib64/rocblas")
    assert "/usr/lib64/rocm/gfx1100" in rpms["work"].query("-l")
    assert f"/{KERNELS}/gfx90a" not in rpms["work"].query("-l")


def test_a_pattern_that_matches_nothing(project):
    assert set(project.build(offload="%kpack_offload -x /usr/bin/typo")) == SPLIT
    assert any("warning" in line and "/usr/bin/typo" in line for line in project.log.splitlines())


def test_a_borrowed_file_needs_a_group_unless_the_packages_are_generated(project, tmp_path):
    table = project.ship(f"{KERNELS}/table_gfx90a.dat", b"for both")
    table.with_name("table_gfx1100.dat").symlink_to(table.name)
    project.fails("kpack_groups NAME=gfx90a,gfx1100")
    rpms = project.build("--define=kpack_groups both=gfx90a,gfx1100")
    root = rpms["work-both"].unpack(tmp_path / "root")
    assert (root / KERNELS / "table_gfx1100.dat").read_bytes() == b"for both"
    project.program = rpmbuild("new")
    requires = project.build(**ALONE)["work-gfx1100"].query("--requires")
    assert "work-gfx90a(x86-64) >= 3:1.0-1" in requires


def test_a_second_build_keeps_nothing_of_the_first(project, build, tmp_path):
    project.program = rpmbuild("new")
    project.build("--noclean", **ALONE)
    library = build.link([build.unit("two", ("gfx1200",))], "lib")
    project.ship(LIBRARY, library)
    rpms = project.build(**ALONE)
    assert set(rpms) == {"work", "work-gfx-all", "work-gfx1200"}
    for rpm in rpms.values():
        rpm.unpack(tmp_path / "root")
    oracle.assert_same_code(library, LIBRARY, tmp_path / "root")
