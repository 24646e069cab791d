"""What we can tell of a HIP runtime from its file."""

import pytest

from kpack_pkg.elf.image import Image
from kpack_pkg.elf.libraries import links_of
from kpack_pkg.fs.region import open_region
from kpack_pkg.hip.runtime import Runtimes


@pytest.mark.parametrize(
    ("symbols", "version", "runs_generic_code"),
    [("6.2", (6, 2), False), ("6.4", (6, 4), True), ("6.5", (7, 0), True), ("7.1", (7, 1), True)],
)
def test_the_version_is_that_of_the_newest_symbols(
    rig, library, monkeypatch, symbols, version, runs_generic_code
):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rig.mock(False, version=symbols).library.parent))
    links = links_of(Image.parse(open_region(str(library))))
    abilities = Runtimes(["/"]).abilities("libwork.so.1", links, is_split=False)
    assert (abilities.version, abilities.generics) == (version, runs_generic_code)
