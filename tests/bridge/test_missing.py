"""GPUs without code, and what the user is told."""

import shutil

import pytest

DIGESTS = {"gfx90a": "a" * 32, "gfx1100": "b" * 32, "gfx11-generic": "c" * 32}


@pytest.mark.parametrize("digests", [{}, {"code_digests": DIGESTS}], ids=["bare", "digests"])
@pytest.mark.parametrize("missing", ["gfx1100", "gfx1101"])
def test_a_gpu_without_its_package_does_not_stop_another(site, hsa, digests, missing):
    site.mark(**digests)
    site.install("gfx90a", digest=DIGESTS["gfx90a"])
    done = site.run(f"{missing},gfx90a", hsa=hsa)
    assert (done.lines, done.errors) == (site.fails(0) + site.loads("gfx90a"), [])


def test_a_placeholder_does_not_hide_a_generic(site, hsa):
    site.mark(code_digests=DIGESTS)
    site.install("gfx11-generic", digest=DIGESTS["gfx11-generic"])
    done = site.run("gfx1100,gfx90a", hsa=hsa)
    assert done.lines == site.loads("gfx1100", "gfx11-generic") + site.fails(1)


@pytest.mark.parametrize(
    ("gpus", "advice"),
    [
        ("gfx1100", "for gfx1100, install the package pkg-gfx1100"),
        ("gfx1101,gfx1101", "for gfx1101, install the package pkg-gfx11-generic"),
        ("gfx1030", "it was not built for gfx1030"),
        ("gfx90a:xnack+", "it was not built for gfx90a:xnack+"),
        (
            "gfx1399,gfx1100",
            "it was not built for gfx1399; for gfx1100, install the package pkg-gfx1100",
        ),
    ],
)
def test_one_line_says_what_to_install(site, gpus, advice):
    site.mark(code_digests=DIGESTS)
    site.install("gfx90a:xnack-", digest=DIGESTS["gfx90a"])
    done = site.run(gpus)
    assert done.errors == [f"libhipkpack: {site.library} has no code for any GPU here: {advice}"]
    assert done.lines[:2] == site.fails()


def test_advice_from_a_marker_that_says_less(site):
    assert "for gfx906:xnack-, install the package pkg-gfx906\n" in site.run("gfx906:xnack-").stderr
    site.mark(kpack_search_paths=["all.kpack"])
    assert "for gfx906, install the archive for gfx906\n" in site.run("gfx906").stderr


@pytest.mark.parametrize(("visible", "lines"), [("1", 1), ("1,0", 0), ("GPU-0123", 0)])
def test_a_gpu_that_hip_hides_is_not_one_left_to_use(site, visible, lines):
    site.install("gfx90a")
    done = site.run("gfx90a,gfx1100", env={"HIP_VISIBLE_DEVICES": visible})
    assert len(done.errors) == done.stderr.count("pkg-gfx1100") == lines


def test_a_process_that_never_uses_hip_prints_nothing(site, hsa):
    assert not site.run("gfx90a", f"open={site.library}", "close", hsa=hsa).output


def test_nor_does_it_open_an_archive(site):
    site.install("gfx90a").write_bytes(b"damaged")
    done = site.run("gfx90a", f"open={site.library}", env={"KPACK_DEBUG": "1"})
    assert "code is loaded when it starts" in done.stderr and ".kpack" not in done.stderr


def test_a_machine_without_gpus_is_told_nothing(site):
    assert not site.run("").output


def test_names_are_printed_as_plain_text(site, tmp_path):
    site.mark(kpack_search_paths=["\x1b[2J%s\u202e_@GFXARCH@"])
    library = shutil.copy(site.library, tmp_path / "new\nline.so")
    (line,) = site.run("gfx90a", f"open={library}", "use").errors
    assert r"new\x0aline.so" in line and line.endswith(r"\x1b[2J%s\xe2\x80\xae-gfx90a")
