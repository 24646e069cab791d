"""The runtime never asks an archive for SPIR-V."""

from tests.support import forge

SPIRV = {"hip-spirv64-amd-amdhsa--amdgcnspirv": b"\x03\x02\x23\x07" + bytes(60)}


def test_it_stays_fat_unless_dropped(stage):
    stage.add(stage.forged(forge.bundle({**SPIRV, "gfx90a": forge.payload(1)})))
    said = stage.leaves_alone().stderr
    assert "warning: usr/bin/program" in said and "--drop-spirv" in said
    assert "SPIR-V is dropped" in stage.succeeds("--drop-spirv").stderr


def test_no_wrapper_is_left_without_code(stage):
    stage.add(stage.forged(forge.sample(1), forge.bundle(SPIRV)))
    stage.refuses("wrapper 1 has only SPIR-V", args=["--drop-spirv"])
