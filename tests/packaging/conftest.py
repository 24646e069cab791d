import pytest

from tests.support import oracle
from tests.support.debian import Source
from tests.support.installation import copy_project
from tests.support.rpm import rpms_in
from tests.support.sets import sound_set  # noqa: F401
from tests.support.sharing import shared_fixture
from tests.support.tools import run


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
def own_rpms(tmp_path_factory):
    source = copy_project(tmp_path_factory.mktemp("own") / "source")
    (source / ".rpmmacros").write_text("%_libdir /usr/lib64\n%__requires_exclude ^(lib|ld-|rtld)\n")
    run("make", "rpm", cwd=source, env={"HOME": str(source), "MAKEFLAGS": ""})
    return rpms_in(source / "dist")
