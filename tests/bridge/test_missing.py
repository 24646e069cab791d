"""GPUs without code, and what the user is told."""

import shutil

import pytest

from tests.support import hip

BUILT = ("gfx90a", "gfx1100", "gfx11-generic")


@pytest.mark.parametrize("built", [(), BUILT], ids=["bare", "digests"])
@pytest.mark.parametrize("missing", ["gfx1100", "gfx1101"])
def test_a_gpu_without_its_package_does_not_stop_another(site, hsa, built, missing):
    if built:
        site.build_for(*built)
    site.install("gfx90a")
    done = site.run(f"{missing},gfx90a", hsa=hsa)
    assert done.lines == site.fails(0) + site.loads("gfx90a")


def test_a_stub_does_not_hide_a_generic(site, hsa):
    site.build_for(*BUILT)
    site.install("gfx11-generic")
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
    site.put_in_place()
    site.build_for(*BUILT)
    site.install("gfx90a:xnack-")
    done = site.run(gpus)
    assert (done.lines[:2], done.errors) == (site.fails(), site.says_at_start(advice))
    if "pkg-" in advice:
        gpu, processor = gpus.split(",")[-1], advice.rpartition("pkg-")[2]
        site.install(processor)
        assert site.run(gpus).lines[-2:] == site.loads(gpu, processor)


VERSIONED = "../.kpack/my_pkg_1.0-1_@GFXARCH@.kpack"


@pytest.mark.parametrize(
    ("host_has_archives", "advice"),
    [
        (
            False,
            "the code of my_pkg-gfx11-generic is not installed; run 'kpack-pkg select' with "
            "gfx1101 among the GPUs, or 'kpack-pkg doctor' to find out why",
        ),
        (True, "reinstall the package my_pkg"),
    ],
)
def test_a_marker_that_names_its_package(site, host_has_archives, advice):
    site.put_in_place()
    fields = {"host_package": "my_pkg", "host_has_archives": host_has_archives}
    site.build_for(*BUILT, kpack_search_paths=[VERSIONED], **fields)
    assert site.run("gfx1101").errors == site.says_at_start(f"for gfx1101, {advice}")
    site.install("gfx11-generic", path=".kpack/my_pkg_1.0-1_gfx11-generic.kpack")
    assert site.run("gfx1101").lines == site.loads("gfx1101", "gfx11-generic")


@pytest.mark.parametrize(
    ("gpu", "hip_version", "was_left_out"),
    [
        ("gfx90a:xnack-", "7.2", True),
        ("gfx90a:xnack+", "7.2", False),
        ("gfx1101", "7.2", True),
        ("gfx1101", "patched", False),  # that runtime runs no generic code
        ("gfx1031", "patched", True),
        ("gfx1031", "7.2", False),
    ],
)
def test_code_that_a_repack_left_out(rig, site, gpu, hip_version, was_left_out):
    site.build_for("gfx906", left_out=["gfx1030", "gfx11-generic", "gfx90a:xnack-"])
    site.install("gfx906")
    runtime = rig.patched_mock() if hip_version == "patched" else rig.mock()
    words = f"it was not built for {gpu}"
    if was_left_out:
        words = (
            f"its code for {gpu} was left out by 'kpack-pkg repack --gpu'; "
            "install the original package, or repack that with this GPU too"
        )
    assert site.run(gpu, runtime=runtime).errors == site.says_at_start(words)


@pytest.mark.parametrize("version", ["7.2", "7.14"], ids=["stubs", "code"])
def test_beside_a_gpu_with_code_the_line_waits_until_the_other_is_used(rig, site, version):
    site.put_in_place()
    site.build_for(*BUILT)
    site.install("gfx90a")
    runtime, opening = rig.mock(version=version), f"open={site.library}"
    assert not site.run("gfx1100,gfx90a,gfx1036", opening, "use=1", runtime=runtime).errors
    done = site.run("gfx1100,gfx90a,gfx1036", opening, "use=0", "use=0", runtime=runtime)
    assert done.errors == site.says_at_use("for gfx1100, install the package pkg-gfx1100")


def test_a_wrapper_that_was_not_built_for_the_gpu(site):
    site.build_for(*BUILT)
    site.install("gfx1100", wrappers=[0])
    done = site.run("gfx1100")
    assert done.lines == [site.loads("gfx1100")[0], site.fails()[1]]
    assert done.errors == site.says_at_use("not all of it was built for gfx1100")


def test_generic_code_is_not_advised_to_a_runtime_that_cannot_run_it(rig, site):
    site.put_in_place()
    site.build_for(*BUILT)
    words = "for gfx1101 it has only generic code, which this HIP runtime cannot run"
    assert site.run("gfx1101", runtime=rig.mock(version="5.6")).errors == site.says_at_start(words)


def test_a_package_that_is_installed_is_not_advised(site):
    site.put_in_place()
    site.build_for("gfx90a", kpack_search_paths=["../no/pkg_@GFXARCH@.kpack", hip.SEARCH_PATH])
    archive = site.install("gfx90a", digest="newer")
    assert site.run("gfx90a").errors == [
        f"libhipkpack: {site.library}: not using {archive}: it is from another build",
        *site.says_at_start(f"for gfx90a, {archive} cannot be used"),
    ]


def test_nor_is_one_whose_file_cannot_be_reached(site):
    site.put_in_place()
    site.build_for("gfx90a")
    (site.tree / ".kpack").symlink_to(".kpack")
    cause = "cannot be opened: Too many levels of symbolic links"
    words = f"for gfx90a, {site.tree}/.kpack/pkg_gfx90a.kpack {cause}"
    assert site.run("gfx90a").errors == site.says_at_start(words)


def test_a_hard_link_is_in_its_place_too(site):
    site.put_in_place()
    site.build_for("gfx90a")
    link = site.library.with_name("link.so")
    link.hardlink_to(site.library)
    assert "install the package pkg-gfx90a" in site.run("gfx90a", f"open={link}", "use").stderr


@pytest.mark.parametrize("cure", ["put", "name"])
def test_a_copied_library_is_told_which_file_it_lacks(site, tmp_path, cure):
    site.put_in_place()
    site.build_for("gfx90a")
    archive = site.install("gfx90a")
    (tmp_path / "app/libs").mkdir(parents=True)
    site.library = shutil.copy(site.library, tmp_path / "app/libs")
    sought = tmp_path / "app/.kpack/pkg_gfx90a.kpack"
    advice = f"there is no {sought}; put the archive there, or name it in ROCM_KPACK_PATH_PREFIX"
    assert site.run("gfx90a").errors == site.says_at_start(f"for gfx90a, {advice}")
    if cure == "put":
        shutil.copytree(archive.parent, sought.parent)
    done = site.run(
        "gfx90a", env={"ROCM_KPACK_PATH_PREFIX": str(archive)} if cure == "name" else {}
    )
    assert (done.lines, done.errors) == (site.loads("gfx90a"), [])


def test_advice_from_a_marker_that_says_less(site):
    site.put_in_place()
    site.mark()
    words = "for gfx906:xnack-, install the package pkg-gfx906, if there is one"
    assert site.run("gfx906:xnack-").errors == site.says_at_start(words)
    site.mark(kpack_search_paths=["all.kpack"])
    assert f"for gfx906, there is no {site.tree}/lib/all.kpack;" in site.run("gfx906").stderr
    site.mark(kpack_search_paths=["x" * 5000])
    assert "name the archive for gfx906 in ROCM_KPACK_PATH_PREFIX" in site.run("gfx906").stderr
    env = {"ROCM_KPACK_PATH_PREFIX": str(site.install("gfx906"))}
    assert site.run("gfx906", env=env).lines == site.loads("gfx906")


def test_the_variables_count_as_they_were_when_hip_started(site, other_site):
    site.install("gfx90a")
    other_site.install("gfx90a")
    steps = (
        f"open={site.library}",
        "start",
        "set=HIP_VISIBLE_DEVICES=1",
        f"open={other_site.library}",
    )
    assert not site.run("gfx90a,gfx1100", *steps).errors


def test_a_hidden_gpu_still_gets_its_code(site):
    """The mock ignores the variable, as a runtime might that reads it in another way."""
    site.install("gfx90a")
    done = site.run("gfx90a,gfx1100", env={"HIP_VISIBLE_DEVICES": "1"})
    assert done.lines == site.loads("gfx90a") + site.fails(1)


def test_a_process_that_never_uses_hip_prints_nothing(site, hsa):
    assert not site.run("gfx90a", f"open={site.library}", "close", hsa=hsa).output


def test_nor_does_it_read_an_archive(site):
    site.install("gfx90a").write_bytes(b"damaged")
    assert not site.run("gfx90a", f"open={site.library}").output


def test_a_machine_without_gpus_is_told_nothing(site):
    assert not site.run("").output


def test_names_are_printed_as_plain_text(site, tmp_path):
    site.mark(kpack_search_paths=["\x1b[2J%s\u202e_@GFXARCH@"])
    library = shutil.copy(site.library, tmp_path / "new\nline.so")
    (line,) = site.run("gfx90a", f"open={library}", "use").errors
    assert r"new\x0aline.so" in line and r"\x1b[2J%s\xe2\x80\xae_gfx90a" in line
