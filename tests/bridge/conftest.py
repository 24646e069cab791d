import pytest

from tests.support import forge, hip


class Site:
    """A tree with one attached library of two wrappers, run on the mock under ASan and UBSan."""

    def __init__(self, rig, tree):
        self.rig, self.tree = rig, tree
        self.library = rig.marked(tree / hip.LIBRARY)

    def mark(self, *args, **fields):
        self.rig.marked(self.library, *args, **fields)

    def code(self, target, wrapper):
        return forge.payload((self.tree.name, target, wrapper), 300)

    def install(self, *targets, path=None, **options):
        """Add the archive of the first target's processor, with code for both wrappers."""
        code = [{target: self.code(target, wrapper) for target in targets} for wrapper in (0, 1)]
        place = self.tree / (path or f".kpack/pkg_{targets[0].partition(':')[0]}.kpack")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(hip.archive(code, **options))
        return place

    def run(self, gpus, *steps, hsa=True, sanitizer="address", **options):
        steps = steps or (f"open={self.library}", "use")
        return self.rig.drive(self.rig.mock(hsa), gpus, *steps, sanitizer=sanitizer, **options)

    def run_with_fault(self, gpus, *steps, status=0, **faults):
        env = {"LD_PRELOAD": str(self.rig.faults()), **faults}
        return self.run(gpus, *steps, sanitizer=None, env=env, status=status)

    def loads(self, gpu, target=None):
        """What the mock prints when `gpu` gets the code that was installed for `target`."""
        return [hip.logged(gpu, self.code(target or gpu, wrapper)) for wrapper in (0, 1)]

    def fails(self, device=0):
        """What the driver prints when that GPU, and no other, is refused its code."""
        return [f"error 218 from wrapper {wrapper} on device {device}" for wrapper in (0, 1)]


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
