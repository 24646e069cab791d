"""Something other than a wrapper uses the device code's section."""

import pytest

from tests.support import forge


@pytest.mark.parametrize("kind", ["pie", "exec", "lib"])
@pytest.mark.parametrize(
    "extra",
    ["const char *kept = code + 8;", "const char *address(void) { return code; }"],
    ids=["data", "instruction"],
)
def test_a_reference_is_an_error(stage, kind, extra):
    stage.add(stage.forged(forge.sample(1), kind=kind, extra=extra))
    stage.refuses("points into the device code", "not a wrapper's")


def test_a_packed_relocation_too(stage, build):
    unit = build.raw_unit(forge.sample(1), extra="const char *kept = code + 5000;")
    stage.add(build.link([unit], "pie", "bfd", "-Wl,-z,pack-relative-relocs"))
    stage.refuses("points into the device code")


def test_data_that_is_no_bundle_is_not_thrown_away(stage):
    stage.add(stage.forged(forge.sample(1), b"someone's table", pointers=[0]))
    stage.refuses("not a bundle")


def test_a_wrapper_that_points_into_a_bundle(stage, build):
    stage.add(build.link([build.raw_unit(forge.sample(1), [64])]))
    stage.refuses("where no bundle starts")
