"""Every linker and kind of binary survives every tool that a distribution runs on it."""

import pytest

from tests.support import oracle
from tests.support.postprocess import CHAINS, process
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["pie", "exec", "lib"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_output_runs_after_each_tool(stage, linker, kind):
    build = stage.build
    fat = build.link([build.unit("one"), build.unit("two")], kind, linker)
    thin = stage.add(fat)
    stage.succeeds()
    assert_runs_offloaded(build, thin, under="qemu-x86_64")
    assert_runs_offloaded(build, thin, under=build.old_kernel())
    assert run("readelf", "-aW", thin).stderr == run("readelf", "-aW", fat).stderr
    for chain in CHAINS:
        folder = stage.folder / chain.__name__
        steps = zip(process(chain, fat, folder / "fat"), process(chain, thin, folder / "thin"))
        for (fat_now, fat_said), (thin_now, thin_said) in steps:
            assert thin_said in (fat_said, (0, "")), chain.__name__
            assert_runs_offloaded(build, thin_now)
            fat_growth = fat_now.stat().st_size - fat.stat().st_size
            growth = thin_now.stat().st_size - thin.stat().st_size
            assert growth <= max(fat_growth, 0) + 4096, chain.__name__  # tools pad to a page
        assert_runs_offloaded(build, thin_now, under="qemu-x86_64")
        if "patchelf" not in chain.__name__:
            oracle.assert_sound(thin_now)
            assert_runs_offloaded(build, thin_now, under=build.old_kernel())
