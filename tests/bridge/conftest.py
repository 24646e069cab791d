import pytest

from tests.support import forge, hip


class Site:
    """A tree with one attached library of two wrappers, run on the mock under ASan and UBSan."""

    def __init__(self, rig, tree):
        self.rig, self.tree = rig, tree
        self.name = hip.LIBRARY
        self.library = rig.marked(tree / hip.LIBRARY)

    def mark(self, *args, **fields):
        self.rig.marked(self.library, *args, **{"kernel_name": self.name, **fields})

    def build_for(self, *processors, **fields):
        """List these processors in the marker. Each one's digest is its own name."""
        self.mark(code_digests={processor: processor for processor in processors}, **fields)

    def put_in_place(self):
        """From the next marker on, the library lies where its package would have put it."""
        self.name = str(self.library.relative_to("/"))

    def code(self, target, wrapper):
        return forge.payload((self.tree.name, target, wrapper), 300)

    def install(self, *targets, path=None, wrappers=(0, 1), **options):
        """Add the archive of the first target's processor, with code for these wrappers."""
        processor = targets[0].partition(":")[0]
        code = [{t: self.code(t, n) for t in targets if n in wrappers} for n in (0, 1)]
        place = self.tree / (path or f".kpack/pkg_{processor}.kpack")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(hip.archive(code, **{"digest": processor, "name": self.name, **options}))
        return place

    def run(self, gpus, *steps, hsa=True, runtime=None, sanitizer="address", **options):
        steps = steps or (f"open={self.library}", "use")
        runtime = runtime or self.rig.mock(hsa)
        return self.rig.drive(runtime, gpus, *steps, sanitizer=sanitizer, **options)

    def run_with_fault(self, gpus, *steps, status=0, hsa=True, **faults):
        env = {"LD_PRELOAD": str(self.rig.faults()), **faults}
        return self.run(gpus, *steps, hsa=hsa, sanitizer=None, env=env, status=status)

    def loads(self, gpu, target=None):
        """What the mock prints when `gpu` gets the code that was installed for `target`."""
        return [hip.logged(gpu, self.code(target or gpu, wrapper)) for wrapper in (0, 1)]

    def fails(self, device=0):
        """What the client prints when that GPU, and no other, is refused its code."""
        return [f"error 218 from wrapper {wrapper} on device {device}" for wrapper in (0, 1)]

    def says_at_start(self, words):
        return [f"libhipkpack: {self.library} has no code for any GPU here: {words}"]

    def says_at_use(self, words):
        return [f"libhipkpack: {self.library} lacks code for a GPU in use: {words}"]


@pytest.fixture
def site(rig, tmp_path):
    return Site(rig, tmp_path / "site")


@pytest.fixture
def other_site(rig, tmp_path):
    return Site(rig, tmp_path / "else")


@pytest.fixture(params=[True, False], ids=["watched", "at-once"])
def hsa(request):
    """Whether the mock stands on HSA, so that the bridge learns which GPUs there are."""
    return request.param


@pytest.fixture(params=["zstd", "none"])
def scheme(request):
    return request.param


def pytest_configure(config):
    config.addinivalue_line("markers", "real_runtime: `make runtimes` runs it on every runtime")
    config.addinivalue_line("markers", "one_runtime: `make check` runs it on only one")


def pytest_generate_tests(metafunc):
    if "runtime" in metafunc.fixturenames:
        names = hip.runtime_names()
        if metafunc.definition.get_closest_marker("one_runtime") and not hip.has_more_runtimes():
            names = ["hip-6.3"]
        cases = [pytest.param(name, marks=pytest.mark.real_runtime) for name in names]
        metafunc.parametrize("runtime", cases, indirect=True)


@pytest.fixture
def runtime(request):
    return hip.real_runtime(request.param)
