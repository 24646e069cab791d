"""AddressSanitizer pads the wrappers apart."""

from tests.support import oracle


def test_padded_wrappers(stage, build):
    flags = ["-fsanitize=address", "-fno-gpu-sanitize"]
    units = [build.unit(name, ("gfx90a",), *flags) for name in ("one", "two")]
    fat = build.link(units, "pie", "bfd", "-fsanitize=address")
    first, second = oracle.wrappers(fat)
    assert second.offset - first.offset == 64
    stage.add(fat)
    stage.succeeds()
