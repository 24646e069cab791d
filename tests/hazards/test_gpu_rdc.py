"""With -fgpu-rdc, several wrappers share one bundle through symbolic relocations."""

import pytest

from tests.support import oracle

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["lib", "pie"])
@pytest.mark.parametrize("mixed", [False, True])
def test_shared_bundle(stage, build, kind, mixed):
    targets = ("gfx90a", "gfx1100")
    units = [build.unit(name, targets, "-fgpu-rdc") for name in ("one", "two")]
    flags = ["--hip-link", "-fgpu-rdc", "-no-hip-rt", "-nogpulib"]
    flags += [f"--offload-arch={target}" for target in targets]
    fat = build.link([*units, *([build.unit("three")] * mixed)], kind, "bfd", *flags)
    code = oracle.fat_code(fat)
    assert code[0] == code[1] and len(code) == 2 + mixed
    thin = stage.add(fat)
    stage.succeeds()
    assert len(oracle.Archive(stage.archive("gfx90a")).frames) == 1 + mixed
    elf = oracle.Elf(thin)
    names = [s for s in elf.named[".symtab"].iter_symbols() if s.name.startswith("__hip_fatbin_")]
    shared = {s["st_value"] for s in names if "wrapper" not in s.name}
    assert shared == {elf.named[".rocm_kpack_ref"]["sh_addr"]}


def test_new_offload_driver(stage, build):
    flags = ["-fgpu-rdc", "--offload-new-driver"]
    units = [build.unit(name, ("gfx90a", "gfx1100"), *flags) for name in ("one", "two")]
    fat = build.link(units, "pie", "lld", *flags, "--offload-link", "-nogpulib", "-no-hip-rt")
    assert b"hip-amdgcn-amd-amdhsa--gfx90a" in fat.read_bytes()
    stage.add(fat)
    stage.succeeds()
