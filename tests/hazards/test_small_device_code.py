"""Device code of about a page: nothing to cut, and hardly room for the marker."""

import pytest

from tests.support import forge, oracle
from tests.support.postprocess import debugedit_and_eu_strip, dwz_and_dh_strip, llvm_strip, process
from tests.support.stage import assert_runs_offloaded

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("size", [200, 4095, 4096, 4097, 4200, 8192])
def test_the_file_barely_grows(stage, linker, size):
    bundle = forge.sample(1, "gfx90a", size=size - len(forge.sample(1, "gfx90a", size=0)))
    fat = stage.forged(bundle, linker=linker)
    assert oracle.Elf(fat).named[".hip_fatbin"]["sh_size"] == size
    thin = stage.add(fat)
    stage.succeeds()
    assert thin.stat().st_size <= fat.stat().st_size + 64
    assert bundle[-50:] not in thin.read_bytes()


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("kind", ["pie", "exec", "lib"])
def test_a_marker_larger_than_the_device_code(stage, linker, kind):
    fat = stage.forged(forge.sample(1, "gfx90a", size=8), kind=kind, linker=linker)
    thin = stage.add(fat, f"{'long' * 50}/{fat.name}")
    stage.succeeds()
    for chain in (dwz_and_dh_strip, debugedit_and_eu_strip, llvm_strip):
        for path, said in process(chain, thin, stage.folder / chain.__name__):
            assert said == (0, "")
            assert_runs_offloaded(stage.build, path, under=stage.build.old_kernel())
