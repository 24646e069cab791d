"""An archive with debug information comes first, and the stripped one stands behind it."""

import pytest

from tests.support import forge, hip

ORDINARY, DEBUG = ".kpack/pkg_gfx90a.kpack", "debug/pkg_gfx90a.kpack-1.0-1.debug"
PATHS = ["../debug/pkg_@GFXARCH@.kpack-1.0-1.debug", hip.SEARCH_PATH]


@pytest.fixture
def whole(site):
    """The code of the debug archive, which is larger than the stripped code."""
    absolute = [f"{site.tree}/lib/{path}" for path in PATHS]
    site.put_in_place()
    site.build_for("gfx90a", kpack_search_paths=PATHS + absolute)
    return [site.code("gfx90a", wrapper) + forge.payload(wrapper, 700) for wrapper in (0, 1)]


def install_debug(site, whole, scheme="zstd", digest="gfx90a"):
    place = site.tree / DEBUG
    place.parent.mkdir(exist_ok=True)
    place.write_bytes(hip.archive([{"gfx90a": code} for code in whole], scheme, digest, site.name))
    return place


def test_it_serves_if_it_is_there_and_is_not_missed(site, whole, scheme, hsa):
    site.install("gfx90a", scheme=scheme)
    done = site.run("gfx90a", hsa=hsa)
    assert (done.lines, done.errors) == (site.loads("gfx90a"), [])
    install_debug(site, whole, scheme)
    done = site.run("gfx90a", hsa=hsa)
    assert (done.lines, done.errors) == ([hip.logged("gfx90a", code) for code in whole], [])


@pytest.mark.parametrize("fault", ["it is from another build", "it is damaged"])
def test_one_that_is_stale_or_cut_short_is_named(site, whole, hsa, fault):
    site.install("gfx90a")
    archive = install_debug(site, whole, digest="newer" if "build" in fault else "gfx90a")
    if "damaged" in fault:
        archive.write_bytes(archive.read_bytes()[:-1])
    done = site.run("gfx90a", hsa=hsa)
    assert done.lines == site.loads("gfx90a")
    (line,) = done.errors
    assert f"not using {archive}: {fault}" in line


@pytest.mark.parametrize("mode", ["KPACK_NOTHING", "KPACK_VERIFY", "KPACK_EAGER"])
def test_damage_that_shows_only_in_an_object(site, whole, scheme, mode):
    site.install("gfx90a", scheme=scheme)
    archive = install_debug(site, whole, scheme)
    forge.flip(archive, 500)
    done = site.run("gfx90a", env={mode: "1"})
    assert done.lines == [site.loads("gfx90a")[0], hip.logged("gfx90a", whole[1])]
    (line,) = done.errors
    assert f"not using all of {archive}: it is damaged" in line


def test_advice_is_about_the_ordinary_archive(site, whole):
    install = site.says_at_start("for gfx90a, install the package pkg-gfx90a")
    assert site.run("gfx90a").errors == install
    install_debug(site, whole, digest="newer")
    assert site.run("gfx90a").errors[1:] == install
    site.build_for("gfx90a", kernel_name=hip.LIBRARY, kpack_search_paths=PATHS)
    assert f"there is no {site.tree / ORDINARY};" in site.run("gfx90a").errors[-1]
