"""The table in the program headers' way is larger than the device code."""

import pytest

from tests.support.postprocess import dwz_and_dh_strip, process
from tests.support.stage import assert_runs_offloaded

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_a_smaller_table_moves_instead(stage, build, linker):
    exports = build.compile("".join(f"int exported_{n} = {n};\n" for n in range(9000)))
    thin = stage.add(build.link([build.unit(), exports], "lib", linker))
    stage.succeeds()
    for path, said in process(dwz_and_dh_strip, thin, stage.folder / "strip"):
        assert said == (0, "")
        assert_runs_offloaded(build, path)
