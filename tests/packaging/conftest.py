import pytest

from kpack_pkg import __version__
from tests.support import oracle
from tests.support.debian import Source
from tests.support.installation import copy_project
from tests.support.rpm import Project, rpmbuild
from tests.support.sets import sound_set  # noqa: F401
from tests.support.sharing import shared_fixture
from tests.support.tools import ROOT, run


@pytest.fixture(scope="session")
def library(build):
    return build.link(None, "lib")


@pytest.fixture(scope="session")
def code_object(library):
    return oracle.fat_code(library)[0]["gfx90a"]


@pytest.fixture
def source(tmp_path, installed, library):
    return Source(tmp_path, installed, library)


@shared_fixture
def own_rpms(tmp_path_factory, installed):
    project = Project(tmp_path_factory.mktemp("own"), installed, rpmbuild("system"))
    folder = f"kpack-pkg-{__version__}"
    copy_project(project.folder / folder)
    run("tar", "czf", f"{folder}.tar.gz", folder, cwd=project.folder)
    project.defines["_sourcedir"] = project.folder
    return project.build(spec=ROOT / "rpm-macros/kpack-pkg.spec")
