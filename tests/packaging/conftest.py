import pytest

from tests.support import oracle
from tests.support.debian import Source


@pytest.fixture(scope="session")
def library(build):
    return build.link(None, "lib")


@pytest.fixture(scope="session")
def code_object(library):
    return oracle.fat_code(library)[0]["gfx90a"]


@pytest.fixture
def source(tmp_path, installed, library):
    return Source(tmp_path, installed, library)
