import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from test_assets.builder import Builder, MissingTool  # noqa: E402
from tests.support.hip import Rig  # noqa: E402
from tests.support.installation import install  # noqa: E402
from tests.support.sharing import shared_fixture  # noqa: E402
from tests.support.stage import Stage  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A fault of ours must fail its test, and not pass for a clean error.
os.environ["KPACK_TRACEBACK"] = "1"


# The folders and files that `make quick` leaves out: builds, matrices of tools, and fuzzing.
_SLOW = """
    packaging bridge test_bridge_edit test_gpu_rdc test_interruption test_large_loader_tables
    test_many_sections test_mutations test_other_hosts test_patchelf_input test_routing test_shards
    test_small_device_code test_things_in_use test_tool_matrix
"""


def pytest_collection_modifyitems(items):
    for item in items:
        if {item.path.parent.name, item.path.stem} & set(_SLOW.split()):
            item.add_marker(pytest.mark.slow)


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
def installed(tmp_path_factory):
    """The environment in which outside programs find us, as pip installed us under a prefix."""
    return install(tmp_path_factory.mktemp("installed"))
