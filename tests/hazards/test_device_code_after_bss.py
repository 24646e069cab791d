"""RCCL's linker script puts the device code behind everything else."""

import pytest

from tests.support import oracle
from tests.support.postprocess import dwz_and_dh_strip, process
from tests.support.stage import assert_runs_offloaded


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("kind", ["lib", "pie"])
def test_linker_script(stage, build, linker, kind):
    script = stage.folder / "late.ld"
    script.write_text("SECTIONS { .hip_fatbin : { *(.hip_fatbin) } } INSERT AFTER .bss")
    fat = build.link(None, kind, linker, f"-Wl,-T,{script}")
    named = oracle.Elf(fat).named
    assert named[".hip_fatbin"]["sh_addr"] > named[".bss"]["sh_addr"]
    thin = stage.add(fat)
    stage.succeeds()
    for path, said in process(dwz_and_dh_strip, thin, stage.folder / "strip"):
        assert said == (0, "")
        assert_runs_offloaded(build, path)
