import os
import re

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from test_assets.builder import Builder, MissingTool  # noqa: E402
from tests.support import oracle  # noqa: E402
from tests.support.debian import Source  # noqa: E402
from tests.support.hip import Rig  # noqa: E402
from tests.support.installation import copy_project, install  # noqa: E402
from tests.support.rpm import rpms_in  # noqa: E402
from tests.support.sets import sound_set  # noqa: E402, F401
from tests.support.sharing import shared_fixture  # noqa: E402
from tests.support.stage import Stage  # noqa: E402
from tests.support.tools import run  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Variables by which a developer steers builds, GPU runtimes or kpack-pkg. No test may see them.
STEERING = re.compile(
    r"(DEB|DH|DPKG|RPM|APT|DNF5?|HSA|HIP|ROCR|ROCM|CUDA|GPU|GIT|XDG)_.*"
    r"|KPACK_(DEBUG|DEVICES|EAGER|KFD_.*|OUTPUT_.*|PATH.*|VERIFY)"
    r"|LD_LIBRARY_PATH|PERL5LIB|MAKEFLAGS|MAKELEVEL|SOURCE_DATE_EPOCH|WSL_DISTRO_NAME|COLUMNS"
)
for variable in list(filter(STEERING.fullmatch, os.environ)):
    del os.environ[variable]
# A fault of ours must fail its test, and not pass for a clean error.
os.environ["KPACK_TRACEBACK"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "bridge":
            item.add_marker(pytest.mark.slow)
    if not os.environ.get("KPACK_MORE_MANAGERS"):
        items[:] = [item for item in items if not item.get_closest_marker("more_managers")]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """A missing tool skips a test on a developer's machine, and fails it in CI."""
    report = (yield).get_result()
    if call.excinfo and call.excinfo.errisinstance(MissingTool) and not os.environ.get("CI"):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), 0, f"needs {call.excinfo.value}")


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="session", autouse=True)
def bytecode(shared_folder):
    """Hundreds of subprocesses would otherwise compile our modules again, each for itself."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(shared_folder / "bytecode")


@pytest.fixture(scope="session", autouse=True)
def empty_home(tmp_path_factory):
    """The developer's own settings for rpm, dpkg, lintian and git must not reach a test."""
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def build(shared_folder):
    # `make mutants` starts pytest many times, and compiles each fixture once.
    return Builder(os.environ.get("KPACK_TEST_FIXTURES", shared_folder / "fixtures"))


@pytest.fixture(scope="session")
def rig(build, shared_folder):
    return Rig(build, shared_folder / "bridge")


@pytest.fixture
def stage(build, tmp_path):
    return Stage(build, tmp_path)


@shared_fixture
def installed(tmp_path_factory, build):
    """The environment in which outside programs find us, as pip installed us under a prefix.

    Its HIP runtime can load archives, so a build attaches the bridge only if a test wants that.
    """
    runtime = {"LD_LIBRARY_PATH": str(build.runtime(capable=True).parent)}
    return {**install(tmp_path_factory.mktemp("installed")), **runtime}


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
