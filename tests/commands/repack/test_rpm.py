"""`repack` of .rpm files that a real rpmbuild made, with real dnf and rpm on a scratch root."""

import json
import os
import re
import shlex
import shutil
from types import SimpleNamespace

import pytest

from kpack_pkg import __version__
from kpack_pkg.package_files.rpm import write
from tests.support import debian, hip, oracle, rpm
from tests.support.device_code import assert_stripped_code
from tests.support.machines import DnfMachine, make_rpms
from tests.support.rpm import AS_ROOT, KERNELS, LIBRARY, rpms_in
from tests.support.sharing import shared_fixture
from tests.support.tools import KPACK, ROOT, bytes_in, contents, kpack, run

pytestmark = pytest.mark.slow

RELEASE_3 = ROOT / "test_assets/prebuilt/release-3"
GPUS = ["gfx90a:sramecc+:xnack-", "gfx1030"]
LOOSE = {f"{KERNELS}/TensileLibrary_lazy_{gpu}.dat": gpu.encode() for gpu in ("gfx90a", "gfx1030")}
CONFIG, TOOL = "etc/work.conf", "usr/libexec/a tool é"
NOTE = 'local f = io.open("/ran", "a"); f:write("{}\\n"); f:close()'
MORE = f"""\
%package devel
Summary: Headers
Requires: work%{{?_isa}} = %{{epoch}}:%{{version}}-%{{release}}
%description devel
Headers.
%files devel
/usr/include/work.h
%post -p <lua>
{NOTE.format("post")}
%postun -p <lua>
{NOTE.format("postun")}
%triggerin -p <lua> -- other > 2
{NOTE.format("trigger")}
%filetriggerin -p <lua> -- /usr/share/work
{NOTE.format("file trigger")}
"""
FILES = f"""\
/{LIBRARY}
/usr/lib64/rocblas/
%config(noreplace) %attr(640, root, root) /{CONFIG}
%verify(not user group) %attr(2755, root, video) "/{TOOL}"
%verify(not user group) %attr(2755, root, video) /usr/libexec/twin
%ghost %attr(644, root, root) /var/log/work.log
%license /usr/share/licenses/work/
%doc %lang(de) /usr/share/doc/work/LIESMICH
"""
PER_FILE = "filemodes filemtimes fileflags fileusername filegroupname filelinktos fileverifyflags"
PER_FILE += " filelangs filedigests longfilesizes filenlinks filecolors"


@shared_fixture
def made(tmp_path_factory, installed, rig):
    """An ordinary build, what repack makes of it for all GPUs and for one, and the next build."""
    top = tmp_path_factory.mktemp("repack")
    fat = rig.fat([rig.caller()], hip.real_runtime())
    project = rpm.Project(top, installed, rpm.rpmbuild("system"), fat)
    others = ["usr/include/work.h", "usr/share/licenses/work/MIT", "usr/share/doc/work/LIESMICH"]
    for path, content in {**LOOSE, **dict.fromkeys([CONFIG, TOOL, *others], b"text\n")}.items():
        project.ship(path, content)
    os.link(top / "files" / TOOL, top / "files/usr/libexec/twin")
    (top / "files" / KERNELS / "default.dat").symlink_to(os.path.basename(min(LOOSE)))
    project.fields.update(rpm.ALONE, offload="", more=MORE, files=FILES)
    for name, version in (("next", "1.1"), ("old", "1.0")):
        project.build(version=version)
        shutil.move(top / "top/RPMS", top / name)
    built, reports = rpms_in(top / "old"), {}
    for name, options in (("all", []), ("one", ["--gpu", "gfx1031"])):
        paths = (package.path for package in built.values())
        reports[name] = json.loads(
            kpack("repack", *paths, "-d", top / name, "--json", *options).stdout
        )
    ours = {"libhipkpack": f"Version: {__version__}"}
    ours["setup"] = "Provides: group(video)"  # which a new rpmbuild makes the host require
    make_rpms(top / "ours", ours)
    for name in ("old", "next", "all", "ours"):
        run("createrepo_c", "--quiet", top / name)
    return SimpleNamespace(top=top, fat=fat, built=built, reports=reports)


def release_in(folder):
    (release,) = rpms_in(folder)["work"].query("--qf", "%{version}-%{release}")
    return release


def add_accounts(root):
    """From 4.20, rpm complains of a root that lacks these files. Tests can own nothing but 0."""
    (root / "etc").mkdir(parents=True)
    (root / "etc/passwd").write_text("root:x:0:0::/:\n")
    (root / "etc/group").write_text("root:x:0:\nvideo:x:0:\n")


def file_facts(package):
    form = "\t".join(f"%{{{tag}}}" for tag in ["filenames", *PER_FILE.split()])
    rows = (row.split("\t") for row in package.query("--qf", f"[{form}\n]"))
    return {path[1:]: facts for path, *facts in rows}


def test_it_gives_the_set_of_a_build(made):
    report, rpms = made.reports["all"], rpms_in(made.top / "all")
    devices = [f"work-{gpu}{end}" for gpu in ("gfx90a", "gfx1030") for end in ("", "-debuginfo")]
    assert set(rpms) == {"work", "work-gfx-all", *devices}
    assert [item["reason"] for item in report["skipped"]] == ["it has no device code"]
    assert report["also_needed"] == ["libhipkpack"]
    release = release_in(made.top / "all")
    assert re.fullmatch(r"1\.0-1\.kpack1\.[0-9a-f]{8}", release)
    for new in report["repacked"][0]["packages"]:
        facts = rpms[new["name"]].query("--qf", "%{evr} %{longsize}")
        assert facts == [f"3:{release} {new['installed_size']}"]
    paths = [package.path for package in rpms.values()]
    assert kpack("verify", *paths).stdout.endswith("in 4 archives\n")
    for program in ("rpmkeys", os.path.join(os.path.dirname(rpm.rpmbuild("new")), "rpmkeys")):
        said = run(program, "--checksig", "--define=_pkgverify_level digest", *paths).stdout
        assert said.count("digests OK") == len(paths)


def test_all_else_survives(made):
    old, new = made.built["work"], rpms_in(made.top / "all")["work"]
    before, after = file_facts(old), file_facts(new)
    assert before[TOOL][4] == "video" and before[TOOL][10] == "2"
    assert {path for path in before if after[path] != before[path]} == {LIBRARY}
    assert after[LIBRARY][:8] == before[LIBRARY][:8]
    for option in ("--scripts", "--triggers", "--filetriggers", "--changelog"):
        assert new.query(option) == old.query(option) != []
    for option in ("--provides", "--requires"):
        assert set(old.query(option)) - set(new.query(option)) <= {
            line for line in old.query(option) if line.startswith("rpmlib(")
        }
    form = "%{summary} %{description} %{license} %{url} %{buildtime} %{sourcerpm}"
    assert new.query("--qf", form) == old.query("--qf", form)


def test_it_is_reproducible_and_needs_no_root(made, tmp_path):
    other_user = ["unshare", "--map-user=4321", "--map-group=4321"]
    words = [*KPACK, "repack", made.built["work"].path, "-d", tmp_path, "-j1"]
    run(*other_user, *words, env={"TZ": "Asia/Tokyo"}, umask=0o77)
    assert bytes_in(tmp_path, "*") == bytes_in(made.top / "all", "*.rpm")


@pytest.fixture
def machine(made, tmp_path, rig):
    """It has the original, with its -devel package."""
    machine = DnfMachine(tmp_path, {"1.0": (made.top / "old", {})})
    add_accounts(machine.root)
    machine.offer(made.top / "old", made.top / "ours")
    machine.run("install", "work-devel")
    shutil.copy(rig.bridge(), machine.root / rpm.LIBDIR)  # its package here is an empty one
    return machine


def releases(machine):
    said = run("rpm", "-qa", "--qf", "%{name} %{version}-%{release}\n", env=machine.env).stdout
    return dict(map(str.split, said.splitlines()))


def assert_whole(machine, loose=LOOSE):
    assert run(*AS_ROOT, "rpm", "-Va", env=machine.env).output == ""
    for path in LOOSE:
        place = machine.root / path
        assert (place.read_bytes() if os.path.lexists(place) else None) == loose.get(path)


def test_over_the_original_and_back_again(made, machine, rig):
    before = contents(machine.root / "usr/lib64")
    machine.offer(made.top / "old", made.top / "ours", made.top / "all")
    machine.run("upgrade")
    found = releases(machine)
    assert {found[f"work{end}"] for end in ("", "-gfx1030", "-gfx90a")} == {
        release_in(made.top / "all")
    }
    assert found["work-devel"] == "1.0-1"
    assert (machine.root / "ran").read_text().split() == ["post", "post", "postun"]
    assert_whole(machine)
    assert_stripped_code(made.fat, LIBRARY, machine.root)
    assert machine.doctor("gfx90a", "gfx1030")["ok"]

    machine.run("install", "work-gfx90a-debuginfo", "work-gfx1030-debuginfo")
    fat, split = (
        rig.drive(hip.real_runtime(), ",".join(GPUS), f"open={path}", "call=look_up", "call=launch")
        for path in (made.fat, machine.root / LIBRARY)
    )
    assert (split.lines, split.errors) == (fat.lines, []) and fat.stdout.count("launch ") == 2

    machine.run("downgrade", "work")
    assert releases(machine)["work"] == "1.0-1"
    assert_whole(machine)
    machine.run("remove", "work-gfx*")
    assert contents(machine.root / "usr/lib64") == before and "work-devel" in machine.installed


def repack_and_install(machine, package, folder, *options):
    """Run each command that repack prints."""
    with debian.inside(folder):
        said = kpack("repack", package, "-d", "new rpms", *options).stdout
        for command in re.findall(r"(?m)^  dnf (.*)", said):
            machine.run(*shlex.split(command))
    assert releases(machine)["work"] == release_in(folder / "new rpms") and "unsigned" in said


@pytest.mark.parametrize("kind", ["all", "one"])
def test_the_printed_command_and_then_the_next_official_version(made, machine, kind, tmp_path):
    before = set(contents(machine.root / "usr/lib64"))
    options = ["--gpu=gfx1031"] if kind == "one" else []
    repack_and_install(machine, made.built["work"].path, tmp_path, *options)
    assert_whole(machine, LOOSE if kind == "all" else {min(LOOSE): b"gfx1030"})
    machine.offer(made.top / "next", made.top / "ours")
    machine.run("upgrade")
    assert machine.installed["work"] == machine.installed["work-devel"] == "1.1"
    assert_whole(machine)
    assert oracle.fat_code(machine.root / LIBRARY) == oracle.fat_code(made.fat)
    if kind == "all":
        machine.run("autoremove")
    assert set(contents(machine.root / "usr/lib64")) == before


def test_the_printed_command_replaces_any_earlier_repack(made, tmp_path, rig):
    """It starts from what release 0.2 made, and the versions then go both up and down."""
    machine = DnfMachine(tmp_path, {"1.0": (made.top / "ours", {})})
    add_accounts(machine.root)
    machine.run("install", *(RELEASE_3 / "repacked-gfx1100").glob("*.rpm"))
    shutil.copy(rig.bridge(), machine.root / rpm.LIBDIR)
    (fat,) = (RELEASE_3 / "fat").glob("*.rpm")
    for gpu in ("gfx906", None, "gfx906"):
        repack_and_install(machine, fat, tmp_path, *([f"--gpu={gpu}"] if gpu else []))
        assert machine.doctor(gpu or "gfx1030")["ok"]
    machine.run("autoremove")
    assert len(list(machine.root.glob("usr/lib64/kpack/*"))) == 1


def test_the_rpm_that_built_the_original_installs_it_too(made, tmp_path):
    """Under `make newest-rpm` that is not the rpm which dnf uses."""
    command = [*AS_ROOT, "rpm", "--root", tmp_path, "--nodeps", "--nosignature"]
    add_accounts(tmp_path)
    run(*command, "--install", made.built["work"].path)
    run(*command, "--upgrade", *(made.top / "all").glob("*.rpm"))
    assert run(*command, "--verify", "--all").stdout == ""
    oracle.assert_same_code(made.fat, LIBRARY, tmp_path)


def test_select_leaves_the_loose_files_in_the_host(made, machine):
    machine.offer(made.top / "old", made.top / "ours", made.top / "all")
    machine.run("upgrade")
    machine.select("-y", "gfx1030")
    assert_whole(machine)
    assert machine.doctor("gfx1030")["ok"] and "work-gfx90a" not in machine.installed


def test_the_form_for_files_of_four_gib(made, machine, tmp_path, monkeypatch):
    monkeypatch.setattr(write, "_LARGE", 1000)
    kpack("repack", made.built["work"].path, "-d", tmp_path / "out")
    rpms = rpms_in(tmp_path / "out")
    assert any("LargeFiles" in line for line in rpms["work"].query("--requires"))
    machine.run("install", *(package.path for package in rpms.values()))
    assert_whole(machine)


def test_split_and_damaged_packages(made, tmp_path):
    out = tmp_path / "out"
    done = kpack("repack", *(made.top / "one").glob("*.rpm"), "-d", out)
    assert done.stderr.count("it is split already") == 1 and "a debug package" in done.stderr
    data = made.built["work"].path.read_bytes()
    for damaged in (data[:-300], data[:200], data[:-300] + bytes(100) + data[-200:]):
        (tmp_path / "bad.rpm").write_bytes(damaged)
        assert "bad.rpm: " in kpack("repack", tmp_path / "bad.rpm", "-d", out, status=1).stderr
    assert not list(out.glob("*"))
