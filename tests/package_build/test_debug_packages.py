"""Package builds do for device code's debug information what they do for host code's."""

import re
import shutil

import pytest

from test_assets.builder import DEVICE_DEBUG
from tests.support import debian, oracle, rpm
from tests.support.device_code import assert_stripped_code
from tests.support.machines import AptMachine, DnfMachine, index_debs
from tests.support.sharing import shared_fixture
from tests.support.tools import ROOT, kpack, run

pytestmark = pytest.mark.slow

TARGETS = ("gfx90a", "gfx1100", "gfx1101")
GROUP = "rdna3=gfx1100,gfx1101"
SUFFIXES = ("gfx90a", "rdna3")


def fat_library(build, version="1"):
    return build.link([build.unit(f"v{version}", TARGETS, DEVICE_DEBUG)], "lib")


def compressor(deb):
    return run("ar", "t", deb.path).stdout.split()[-1].rpartition(".")[2]


def documented_override():
    """The lines that docs/debian.md gives for a quick compression of declared packages."""
    page = (ROOT / "docs/debian.md").read_text()
    return re.search(r"override_dh_builddeb-arch:\n(\t.*\n)+", page)[0].replace("foo", "work")


def deb_source(folder, installed, build, version="1", declared=False):
    source = debian.Source(folder, installed, fat_library(build, version), f"1:{version}-1")
    source.edit("Test.", "Test. (Closes: #123456)", "debian/changelog")
    source.write("debian/libwork1.kpack", f"Group: {GROUP}\n")
    if declared:
        source.declare(" ".join(TARGETS))
        source.rules(documented_override())
    return source


@shared_fixture
def debs(tmp_path_factory, installed, build):
    """Version 1 is not declared, and version 2 is."""
    sources = {}
    for version in "12":
        source = deb_source(
            tmp_path_factory.mktemp("deb"), installed, build, version, version == "2"
        )
        source.debs = source.build()
        sources[version] = source
    return sources


@pytest.mark.parametrize("version", "12")
def test_each_device_package_gets_a_dbgsym_package(debs, version):
    source = debs[version]
    assert set(source.dbgsym) == {f"libwork1{s}-dbgsym" for s in ("", "-gfx90a", "-rdna3")}
    for name in (f"libwork1-{suffix}" for suffix in SUFFIXES):
        debug = source.dbgsym[f"{name}-dbgsym"]
        keys = ["Depends", "Section", "Auto-Built-Package", "Multi-Arch", "Provides", "Breaks"]
        wanted = [f"{name} (= 1:{version}-1)", "debug", "debug-symbols", "same", "", ""]
        assert list(map(debug.field, keys)) == wanted
        assert debug.path.name in source.changes.read_text()
        assert compressor(debug) == compressor(source.debs[name]) == "gz"
    assert compressor(source.debs["libwork1"]) == "xz"
    plain = [deb.path for deb in source.debs.values()]
    assert "in 3 archives" in kpack("verify", *plain).stdout
    assert (
        "in 6 archives" in kpack("verify", *plain, *(d.path for d in source.dbgsym.values())).stdout
    )


def test_lintian_finds_nothing_in_them(debs):
    paths = [debs["1"].dbgsym["libwork1-gfx90a-dbgsym"], debs["2"].dbgsym["libwork1-rdna3-dbgsym"]]
    paths += [debs["1"].debs["libwork1-gfx90a"], debs["2"].debs["libwork1"]]
    command = ["lintian", "--allow-root", *(deb.path for deb in paths)]
    report = debs["1"].run(*command, status=None).stdout
    report = re.sub(r".*bogus-mail-host.*", "", report)
    # What it says of the host, which has no ${shlibs:Depends}, shows that it looked.
    assert set(re.findall(r"^[EW]: ([^:]*):", report, re.M)) == {"libwork1"}, report


def test_apt_installs_upgrades_and_removes_them(debs, build, tmp_path):
    pool = tmp_path / "pool"
    pool.mkdir()
    for source in debs.values():
        for deb in (*source.debs.values(), *source.dbgsym.values()):
            shutil.copy(deb.path, pool)
    (pool / "Packages").write_text(run("dpkg-scanpackages", "-m", ".", cwd=pool).stdout)
    apt = debian.Apt(tmp_path / "root", pool)
    apt("install", *(f"{name}=1:1-1" for name in debs["1"].debs))
    assert_stripped_code(fat_library(build), debian.LIBRARY, apt.root)
    apt("install", "libwork1-rdna3-dbgsym=1:1-1")
    oracle.assert_same_code(fat_library(build), debian.LIBRARY, apt.root, gpus=TARGETS[1:])
    apt("dist-upgrade")
    assert set(apt.installed.values()) == {"1:2-1"} and "libwork1-rdna3-dbgsym" in apt.installed
    oracle.assert_same_code(fat_library(build, "2"), debian.LIBRARY, apt.root, gpus=TARGETS[1:])
    assert_stripped_code(fat_library(build, "2"), debian.LIBRARY, apt.root, gpus=TARGETS[:1])
    apt("remove", "libwork1-rdna3-dbgsym")
    assert_stripped_code(fat_library(build, "2"), debian.LIBRARY, apt.root)


@pytest.mark.parametrize("version", "12")
def test_rebuilds_are_reproducible_and_follow_the_switches(debs, build, tmp_path, version):
    source = debian.Source(tmp_path, debs[version].env)
    shutil.rmtree(source.folder)
    shutil.copytree(debs[version].folder, source.folder, symlinks=True)
    fat = fat_library(build, version)

    def rebuild(**env):
        """With no clean-up but dh_prep's, so that what the last build left is in the way."""
        (source.folder / "debian/debhelper-build-stamp").touch()
        listed = (source.folder / "debian/files").read_text()
        source.write("debian/files", re.sub(r"(?m)^libwork1-dbgsym_.*\n", "", listed))
        built = source.build("-b", "-nc", **env)
        roots = [built["libwork1"].unpack(), *(built[f"libwork1-{s}"].unpack() for s in SUFFIXES)]
        return built, roots

    built, _ = rebuild()
    for name, deb in {**debs[version].debs, **debs[version].dbgsym}.items():
        is_same = {**built, **source.dbgsym}[name].path.read_bytes() == deb.path.read_bytes()
        assert is_same or name == "libwork1-dbgsym"  # dh_strip lists its build ID once more

    option, check = ("noautodbgsym", assert_stripped_code)
    if version == "2":
        option, check = ("nostrip", oracle.assert_same_code)
    source.rules("override_dh_kpack_builddeb:\n\tdh_kpack_builddeb -- -Z xz -z1")
    built, roots = rebuild(DEB_BUILD_OPTIONS=option)
    check(fat, debian.LIBRARY, *roots)
    assert not [name for name in source.dbgsym if name != "libwork1-dbgsym"]
    assert set(map(compressor, built.values())) == {"xz"}


@pytest.mark.parametrize("cause", ["loose files", "none"])
def test_what_is_not_compressed_yet_still_is(source, cause):
    if cause == "none":
        source.write("debian/libwork1.kpack", "Compression: none\n")
    else:
        source.ship(f"{debian.KERNELS}/table_gfx90a.dat", b"for gfx90a")
    built = source.build()
    found = [compressor(built[f"libwork1-{gpu}"]) for gpu in ("gfx90a", "gfx1100")]
    assert found == ["xz", "xz" if cause == "none" else "gz"]


def rpm_project(folder, installed, build, version, age="system", **defines):
    """A new rpm gets the generated form."""
    project = rpm.Project(folder, installed, rpm.rpmbuild(age), fat_library(build, version))
    project.defines.update(kpack_groups=GROUP, kpack_arches=" ".join(TARGETS), **defines)
    automatic = "rpm-debuginfo.specpart" in run(project.program, "--showrc").stdout
    wanted = defines.get("_enable_debug_packages") == "1"
    project.fields.update(rpm.ALONE if age == "new" else {"globals": ""}, version=version)
    project.fields["more"] = "%debug_package" if wanted and not automatic else ""
    return project


DEBUGINFO = {"_enable_debug_packages": "1", "_find_debuginfo_dwz_opts": "--run-dwz"}


@shared_fixture
def rpms(tmp_path_factory, installed, build):
    """As Fedora builds. Version 1 is in the declared form, and version 2 in the generated one."""
    found = {}
    for version, age in (("1", "system"), ("2", "new")):
        folder = tmp_path_factory.mktemp("rpm")
        project = rpm_project(
            folder, installed, build, version, age, **DEBUGINFO, _debuginfo_subpackages="1"
        )
        found[version] = project.build()
        run("createrepo_c", "--quiet", folder / "top/RPMS")
        shutil.copytree(folder / "top/RPMS", folder / f"release{version}")
    return found


def test_dnf_installs_upgrades_and_removes_them(rpms, build, tmp_path):
    dnf, debug = rpm.Dnf(tmp_path), "work-rdna3-debuginfo"
    first, second = (rpms[v]["work"].path.parents[3] / f"release{v}" for v in "12")
    for built in rpms.values():
        wanted = {"work-debuginfo", "work-gfx90a-debuginfo", debug}
        assert {name for name in built if "debug" in name} == wanted
        assert "in 6 archives" in kpack("verify", *(item.path for item in built.values())).stdout
    dnf(first, "install", "work")
    assert_stripped_code(fat_library(build), rpm.LIBRARY, dnf.root)
    dnf(first, "install", debug)
    oracle.assert_same_code(fat_library(build), rpm.LIBRARY, dnf.root, gpus=TARGETS[1:])
    dnf(second, "upgrade")
    assert set(dnf.installed.values()) == {"2"}
    oracle.assert_same_code(fat_library(build, "2"), rpm.LIBRARY, dnf.root, gpus=TARGETS[1:])
    dnf(second, "remove", debug)
    assert_stripped_code(fat_library(build, "2"), rpm.LIBRARY, dnf.root)


def test_rpmlint_finds_no_error_that_the_hosts_debuginfo_lacks(rpms):
    paths = [rpms["1"][name].path for name in ("work-debuginfo", "work-gfx90a-debuginfo")]
    command = ["rpmlint", "-r", ROOT / "rpm-macros/kpack.rpmlintrc", *paths]
    report = run(*command, env={"PYTHONPATH": ""}, status=None).stdout
    assert "2 packages and 0 specfiles checked" in report
    host, device = (
        set(re.findall(rf"^{name}\.\S+: [EW]: (\S+)", report, re.M))
        for name in ("work-debuginfo", "work-gfx90a-debuginfo")
    )
    assert device <= host, report


@pytest.mark.parametrize(
    ("age", "defines", "result"),
    [
        ("system", DEBUGINFO, "split"),  # into the one debuginfo package
        ("system", {}, "drop"),
        ("new", {**DEBUGINFO, "debug_package": "%{nil}"}, "drop"),
        ("system", {"kpack_device_debug": "split"}, "drop"),
        ("system", {"kpack_device_debug": "keep"}, "keep"),
        ("system", {"__strip": "/bin/true"}, "keep"),
        ("new", {"__os_install_post": "%{nil}"}, "keep"),
    ],
)
def test_a_spec_follows_its_own_switches(tmp_path, installed, build, age, defines, result):
    built = rpm_project(tmp_path, installed, build, "1", age, **defines).build()
    debug = built.pop("work-debuginfo", None)
    for package in built.values():
        root = package.unpack(tmp_path / "root")
    check = oracle.assert_same_code if result == "keep" else assert_stripped_code
    check(fat_library(build), rpm.LIBRARY, root)
    assert bool(debug) == (result == "split")
    if debug:
        oracle.assert_same_code(fat_library(build), rpm.LIBRARY, debug.unpack(root))


@pytest.mark.parametrize("kind", [AptMachine, DnfMachine])
def test_select_and_doctor_know_a_debug_package(request, tmp_path, kind):
    """Both hosts have a group."""
    pool = tmp_path / "pool"
    pool.mkdir()
    if kind is AptMachine:
        source = request.getfixturevalue("debs")["1"]
        built, host, ending = {**source.debs, **source.dbgsym}, "libwork1", "dbgsym"
    else:
        built, host, ending = request.getfixturevalue("rpms")["1"], "work", "debuginfo"
    for package in built.values():
        shutil.copy(package.path, pool)
    index_debs(pool) if kind is AptMachine else run("createrepo_c", "--quiet", pool)
    (tmp_path / "machine").mkdir()
    machine = kind(tmp_path / "machine", {"1": (pool, {})})
    machine.run(
        "install",
        host,
        *(f"{host}-{suffix}{end}" for suffix in SUFFIXES for end in ("", f"-{ending}")),
    )
    (archive,) = machine.root.rglob("*_gfx90a.kpack*.debug")
    archive.write_bytes(b"KPAK")
    report = machine.doctor("gfx90a")
    found = [(item["status"], item["path"] == str(archive)) for item in report["results"]]
    assert found == [("ok", False), ("damaged", True)]
    assert re.fullmatch(rf"\D* {host}-gfx90a-{ending}\S*", *report["commands"])
    assert report["removable_bytes"] == report["other_gpus_bytes"]
    machine.follow_advice("gfx90a")
    machine.select("-y", "gfx90a")
    left = {name for name in machine.installed if name.startswith((f"{host}-gfx", f"{host}-rdna"))}
    assert left == {f"{host}-gfx90a", f"{host}-gfx90a-{ending}"} and machine.doctor("gfx90a")["ok"]
