"""Past 65,279 sections, their numbers no longer fit the usual fields."""

import struct

import pytest

from tests.support.stage import assert_runs_offloaded
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow


def test_extended_numbering(stage, build):
    source = "".join(
        f'__asm__(".section s{n},\\"aw\\"\\nv{n}: .byte {n % 251}\\n.previous");\n'
        for n in range(65400)
    )
    fat = build.link([build.unit(), build.compile(source)], "exec", "lld")
    thin = stage.put("program", fat)
    stage.offload()
    assert struct.unpack_from("<HH", thin.read_bytes(), 60) == (0, 0xFFFF)
    assert_runs_offloaded(build, thin)
    before, after = (run("llvm-objdump", "-t", path).stdout.splitlines() for path in (fat, thin))
    ours = [[line for line in lines if " v" in line] for lines in (before, after)]
    assert ours[0] == ours[1] and len(ours[0]) >= 65400
    assert "ok: 1 offloaded" in kpack("verify", stage.tree).stdout
