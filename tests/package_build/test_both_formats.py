"""Groups, undeclared targets, a private prefix and the bridge, through dh and through rpmbuild."""

import shutil

import pytest

from tests.support import debian, forge, oracle, rpm
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow

PRIVATE = "opt/rocm-7.2"


@pytest.fixture(params=["declared", "generated"])
def project(request, tmp_path, installed, library):
    is_declared = request.param == "declared"
    found = rpm.Project(
        tmp_path, installed, rpm.rpmbuild("system" if is_declared else "new"), library
    )
    found.fields.update({} if is_declared else rpm.ALONE)
    return found


@pytest.fixture(scope="module")
def wide(build):
    unit = build.raw_unit(forge.sample("wide", "gfx90a", "gfx1100", "gfx1101", "gfx1200"))
    return build.link([unit], "lib")


@pytest.fixture
def old_runtime(build):
    """A build machine whose runtime cannot load archives, and that has the bridge."""
    return {"LD_LIBRARY_PATH": f"{build.runtime().parent}:{build.passing_bridge().parent}"}


def unpack(packages, root):
    for package in packages:
        package.unpack(root)
    return root


def test_a_debian_group(source, wide, tmp_path):
    image = f"{debian.LIBDIR}/aotriton.images/amd-gfx11xx/flash/attn.aks2"
    source.ship(debian.LIBRARY, wide)
    source.ship(image, b"for the family")
    with debian.inside(source.folder):
        kpack(
            "control",
            "-p",
            "libwork1",
            "--arches=gfx90a,gfx1100,gfx1101,gfx1200",
            "--group=gfx11xx",
        )
    debs = source.build()
    assert set(debs) == {"libwork1", *(f"libwork1-gfx{s}" for s in ("-all", "90a", "11xx", "1200"))}
    group = debs["libwork1-gfx11xx"]
    assert all(f"libwork1-gfx110{n} (= 1.0-1)" in group.field("Provides") for n in "01")
    assert image in group.files - debs["libwork1"].files
    root = unpack([debs["libwork1"], group], tmp_path / "root")
    oracle.assert_same_code(wide, debian.LIBRARY, root, gpus=["gfx1100", "gfx1101"])


def test_an_rpm_group(project, wide, tmp_path):
    project.ship(rpm.LIBRARY, wide)
    project.fields["globals"] = project.fields["globals"].replace(
        "GFX1100", "gfx1100 gfx1101 gfx1200"
    )
    rpms = project.build("--define=kpack_groups families")
    assert set(rpms) == {"work", "work-gfx-all", "work-gfx90x", "work-gfx110x", "work-gfx120x"}
    assert "work-gfx1101(x86-64) = 3:1.0-1" in rpms["work-gfx110x"].query("--provides")
    root = unpack([rpms["work"], rpms["work-gfx110x"]], tmp_path / "root")
    oracle.assert_same_code(wide, rpm.LIBRARY, root, gpus=["gfx1100", "gfx1101"])


def test_debian_targets_that_nobody_declared(source, wide, tmp_path):
    source.declare()
    source.ship(debian.LIBRARY, wide)
    source.fails("has code for gfx1101")
    source.write("debian/libwork1.kpack", "Undeclared: all\n")
    debs = source.build()
    assert set(debs) == {"libwork1", "libwork1-gfx-all", "libwork1-gfx90a", "libwork1-gfx1100"}
    needs = "libwork1-gfx-all (= 1.0-1) | kpack-skip-gfx1200"
    assert needs in debs["libwork1"].field("Depends")
    root = unpack([debs["libwork1"], debs["libwork1-gfx-all"]], tmp_path / "root")
    oracle.assert_same_code(wide, debian.LIBRARY, root, gpus=["gfx1101", "gfx1200"])
    assert "ok: 1 offloaded" in kpack("verify", source.changes).stdout


def test_rpm_targets_that_nobody_declared(tmp_path, installed, wide):
    project = rpm.Project(tmp_path, installed, rpm.rpmbuild("system"), wide)
    project.fails("has code for gfx1101")
    rpms = project.build("--define=kpack_undeclared all")
    assert set(rpms) == {"work", "work-gfx-all", "work-gfx90a", "work-gfx1100"}
    needs = "(work-gfx-all(x86-64) = 3:1.0-1 or kpack-skip-gfx1200)"
    assert needs in rpms["work"].query("--requires")
    root = unpack([rpms["work"], rpms["work-gfx-all"]], tmp_path / "root")
    oracle.assert_same_code(wide, rpm.LIBRARY, root, gpus=["gfx1101", "gfx1200"])


def assert_stays_inside(prefix, library):
    (wrapper,) = oracle.wrappers(prefix / "lib/libwork.so.1")
    assert oracle.read_marker(wrapper)["kpack_search_paths"][1:] == []
    oracle.assert_same_code(library, "lib/libwork.so.1", prefix)


def test_a_private_prefix_on_debian_can_be_copied(source, library, tmp_path):
    (source.folder / "files/libwork1" / debian.LIBRARY).unlink()
    source.ship(f"{PRIVATE}/lib/libwork.so.1", library)
    source.write("debian/kpack", f"Archive-Dir: /{PRIVATE}/lib/kpack/\n")
    root = unpack(source.build().values(), tmp_path / "root")
    assert not list((root / "usr").rglob("*.kpack"))
    assert_stays_inside(shutil.copytree(root / PRIVATE, tmp_path / "copy"), library)


def test_a_private_prefix_follows_rpm_prefix(project, library, tmp_path):
    shutil.rmtree(project.folder / "files")
    project.ship(f"{PRIVATE}/lib/libwork.so.1", library).chmod(0o755)
    rpms = project.build(
        requires=f"Prefix: /{PRIVATE}\n{project.fields['requires']}",
        offload=f"%kpack_offload --archive-dir /{PRIVATE}/lib/kpack",
        files=f"/{PRIVATE}/lib/libwork.so.1",
    )
    prefix = tmp_path / "elsewhere"
    paths = [package.path for name, package in rpms.items() if name != "work-gfx-all"]
    options = [f"--dbpath={tmp_path}/db", f"--prefix={prefix}", "--install"]
    run(*rpm.AS_ROOT, "rpm", *options, *paths, env={"HOME": str(tmp_path)})
    assert_stays_inside(prefix, library)


def test_dh_attaches_the_bridge_where_the_runtime_needs_it(source, build, old_runtime, tmp_path):
    debs = source.build(**old_runtime)
    depends = debs["libwork1"].field("Depends")
    assert "libhipkpack1" in depends
    root = unpack(debs.values(), tmp_path / "root")
    assert_runs_offloaded(build, root / debian.LIBRARY, bridged=True)

    source.write("debian/kpack", "Runtime-Depends: none\n")  # which built before there was a bridge
    host = source.build(**old_runtime)["libwork1"]
    assert "libhipkpack" not in host.field("Depends")
    assert_runs_offloaded(build, host.unpack() / debian.LIBRARY)

    source.write("debian/kpack", "Runtime-Depends: none\nBridge: yes\n")
    depends = source.build(**old_runtime)["libwork1"].field("Depends")
    assert "libhipkpack1" in depends


def test_dh_says_how_to_get_the_bridge(source, build, old_runtime):
    source.fails("install libhipkpack1", LD_LIBRARY_PATH=str(build.runtime().parent))
    source.write("debian/kpack", "Bridge: no\n")
    source.fails("cannot load kpack archives", **old_runtime)


def test_a_runtime_that_is_built_in_stops_the_build(source, build):
    source.ship("usr/bin/static", build.link(None, "static"))
    source.fails("usr/bin/static has its HIP runtime built in", "dh_kpack -X")
    source.rules("override_dh_kpack:\n\tdh_kpack -Xstatic")
    assert "libwork1-gfx90a" in source.build()


@pytest.mark.parametrize(
    ("generators", "is_found"),
    [("on", True), ("off", True), ("filtered", True), ("on", False), ("filtered", False)],
)
def test_rpm_attaches_the_bridge_unless_the_runtime_is_known_to_do_without(
    project, build, old_runtime, generators, is_found, tmp_path
):
    if not is_found:  # as in a private prefix
        old_runtime = {"LD_LIBRARY_PATH": str(build.passing_bridge().parent)}
    if generators != "filtered":
        del project.defines["__requires_exclude"]
    if generators == "off":
        project.fails("kpack_requires", "preamble", requires="AutoReq: no", env=old_runtime)
        project.fields.update(
            globals=rpm.DECLARED["globals"], requires="AutoReq: no\n%kpack_requires"
        )
    rpms = project.build(env=old_runtime)
    always = [line for line in rpms["work"].query("--requires") if " if " not in line]
    assert any("libhipkpack" in line for line in always)
    root = unpack(rpms.values(), tmp_path / "root")
    assert_runs_offloaded(build, root / rpm.LIBRARY, bridged=True)


def test_rpm_is_told_about_the_bridge(project, old_runtime):
    project.fails(
        "cannot load kpack archives",
        globals=f"%global kpack_bridge no\n{project.fields['globals']}",
        env=old_runtime,
    )
    flags = "--define=kpack_bridge yes", "--define=kpack_runtime_requires none"
    rpms = project.build(*flags, env=old_runtime)
    assert "libhipkpack(x86-64) >= 0.3.0" in "".join(rpms["work"].query("--requires"))
