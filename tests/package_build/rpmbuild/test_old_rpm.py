"""No package offers EL8's rpm 4.14, so a newer one is given its traits."""

import os
import shutil

import pytest

from tests.support.rpm import DECLARED, LIBRARY, Project, rpmbuild

pytestmark = pytest.mark.slow

# It has neither rpm.ver nor a macro with the spec's path.
TRAITS = f"%{{lua: rpm.ver = nil}}\n%global __file_name %{{nil}}\n{DECLARED['globals']}"
# It runs the check of the whole set, but drops its status.
DEAF = '%global _build_pkgcheck_set dropped() ( %{_build_pkgcheck_set} "$@" || : ); dropped'


@pytest.fixture
def project(tmp_path, installed, library):
    project = Project(tmp_path, installed, rpmbuild("system"), library)
    project.fields.update(globals=TRAITS, offload=f"%kpack_offload\n{DEAF}")
    return project


def test_a_sound_set_builds(project):
    assert set(project.build()) == {"work", "work-gfx-all", "work-gfx90a", "work-gfx1100"}


@pytest.mark.parametrize(("flags", "status"), [((), "fail"), (("--noclean",), 0)])
def test_a_fault_of_the_whole_set_leaves_no_package(project, flags, status):
    """With --noclean no step is left that could fail."""
    offload = f"%kpack_offload\nrm %{{buildroot}}/{LIBRARY}\n{DEAF}"
    assert not project.build(*flags, status=status, offload=offload, files="")
    assert "code for binaries that no package holds" in project.log


@pytest.mark.parametrize("cpus", [1, 4])
def test_a_fault_of_one_package_removes_the_others_too(project, cpus):
    project.defines.update(_smp_build_ncpus=cpus, _smp_build_nthreads=cpus)
    more = "%package tools\nSummary: Tools\n%description tools\nTools.\n"
    files = f"/{LIBRARY}\n%files tools\n%{{_libdir}}/kpack"
    assert not project.build("--noclean", status="fail", more=more, files=files)
    assert "work-tools would take /usr/lib64/kpack/" in project.log


def test_a_conditional_that_is_off_by_default(project):
    assert set(project.build(globals=f"%bcond_with kpack\n{TRAITS}")) == {"work"}


def test_the_bridge_is_required_with_the_generators_off(project, rig, tmp_path):
    runtime = rig.mock()
    project.ship(LIBRARY, rig.fat([rig.caller()], runtime))
    for library in (runtime.library, rig.bridge()):
        shutil.copy(library, tmp_path)
    built = project.build(
        env={"LD_LIBRARY_PATH": os.fspath(tmp_path)},
        globals=f"{TRAITS}\n%global kpack_arches gfx90a gfx1030",
        requires=f"AutoReq: no\n{DECLARED['requires']}",
    )
    assert any(line.startswith("libhipkpack") for line in built["work"].query("--requires"))
