"""`repack` of .deb files that a real build made, with real apt and dpkg on a scratch root."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import pytest

from kpack_pkg import KpackError, __version__, repack_packages
from kpack_pkg.package_files import names
from kpack_pkg.package_files.deb import original
from tests.support import debian, hip, oracle
from tests.support.debian import KERNELS, LIBRARY, Deb
from tests.support.device_code import assert_stripped_code
from tests.support.machines import AptMachine, index_debs, make_deb
from tests.support.sharing import shared_fixture
from tests.support.tools import KPACK, ROOT, bytes_in, contents, kpack, run

pytestmark = pytest.mark.slow

OLD = "1:1.0-1"
RELEASE_3 = ROOT / "test_assets/prebuilt/release-3"
GPUS = ["gfx90a:sramecc+:xnack-", "gfx1030"]
LOOSE = {f"{KERNELS}/TensileLibrary_lazy_{gpu}.dat": gpu.encode() for gpu in ("gfx90a", "gfx1030")}
CONFFILE, TOOL = "etc/work/tuning.conf", "usr/libexec/work/a 'tool' é"
POSTINST = '#!/bin/sh\nset -e\necho "$1" >> "${DPKG_ROOT:?}/ran"\n'
RULES = """\
override_dh_fixperms:
\tdh_fixperms
\tchgrp 44 debian/libwork1/usr/libexec/work/*
\tchmod 2755 debian/libwork1/usr/libexec/work/*
\tln debian/libwork1/usr/libexec/work/* debian/libwork1/usr/libexec/work/twin
override_dh_makeshlibs:
\tdh_makeshlibs -n
override_dh_builddeb:
\tdh_builddeb -- -z1
"""


def debs_in(folder):
    return {path.name.split("_")[0]: Deb(path) for path in sorted(folder.glob("*.deb"))}


def version_in(folder):
    return debs_in(folder)["libwork1"].field("Version")


def follow(machine, said):
    """Run each command that repack printed."""
    commands = re.findall(r"(?m)^  (apt(?:-mark)? .*)", said)
    assert commands and "unsigned" in said
    for program, *words in map(shlex.split, commands):
        run(program, *(["-y"] if program == "apt" else []), *words, env=machine.env)


def with_control(deb, folder, old, new):
    """A copy of the package with this text of its control file replaced."""
    folder.mkdir(exist_ok=True)
    script = 'dpkg-deb -R "$1" t && sed -i "s/$2/$3/" t/DEBIAN/control && dpkg-deb -z1 -b t .'
    run("fakeroot", "sh", "-c", f"{script} && rm -r t", "sh", deb.path, old, new, cwd=folder)
    return debs_in(folder)[deb.field("Package")]


@shared_fixture
def made(tmp_path_factory, installed, rig):
    """An ordinary build, what repack makes of it for all GPUs and for one, and the next build."""
    top = tmp_path_factory.mktemp("repack")
    runtime = hip.real_runtime()
    fat = rig.fat([rig.caller()], runtime, ("-shared", "-Wl,-soname,libwork.so.1,--build-id"))
    source = debian.Source(top, installed, fat, OLD)
    source.edit("Rules-Requires-Root: no", "Rules-Requires-Root: binary-targets")
    source.append(debian.stanza("libwork-dev").replace("${misc:Depends}", f"libwork1 (= {OLD})"))
    source.ship("usr/include/work.h", b"int work();\n", "libwork-dev")
    for path, content in {**LOOSE, CONFFILE: b"speed = 1\n", TOOL: b"#!/bin/sh\n"}.items():
        source.ship(path, content)
    source.write("debian/libwork1.links", f"{min(LOOSE)} {KERNELS}/default.dat\n")
    source.write("debian/libwork1.postinst", POSTINST)
    source.write("debian/libwork1.triggers", "activate-noawait ldconfig\n")
    source.write("debian/libwork1.symbols", "libwork.so.1 libwork1 #MINVER#\n launch@Base 1.0\n")
    source.rules(RULES, addon="")
    built = {**source.build(), **source.dbgsym}
    reports = {}
    for name, options in (("all", []), ("one", ["--gpu", "gfx1031"])):
        said = kpack("repack", source.changes, "-d", top / name, "--json", *options).stdout
        reports[name] = json.loads(said)
    for name in ("libwork1", "libwork-dev"):
        with_control(built[name], top / "next", OLD, f"{OLD}+b1")
    (top / "ours").mkdir()
    make_deb(top / "ours", "libhipkpack1", __version__, Architecture="amd64")
    make_deb(top / "ours", "kpack-gfx-default", Multi_Arch="foreign")  # for what 0.2 repacked
    for folder in (top, *(top / name for name in ("all", "one", "next", "ours"))):
        index_debs(folder)
    return SimpleNamespace(top=top, fat=fat, built=built, changes=source.changes, reports=reports)


def members(deb, part):
    data = subprocess.check_output(["dpkg-deb", f"--{part}-tarfile", deb.path])
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {
            member.name[2:]: (
                *(member.type, member.mode, member.mtime, member.linkname),
                *(member.uid, member.gid, member.uname, member.gname),
                tar.extractfile(member).read() if member.isfile() else None,
            )
            for member in tar
        }


def test_it_gives_the_set_of_a_build_and_names_what_it_leaves_out(made):
    report, debs = made.reports["all"], debs_in(made.top / "all")
    devices = [f"libwork1-{gpu}{end}" for gpu in ("gfx90a", "gfx1030") for end in ("", "-dbgsym")]
    assert set(debs) == {"libwork1", "libwork1-gfx-all", *devices}
    assert {os.path.basename(i["path"]).split("_")[0]: i["reason"] for i in report["skipped"]} == {
        "libwork-dev": "it has no device code",
        "libwork1-dbgsym": "it is a debug package",
    }
    assert report["also_needed"] == ["libhipkpack1"]
    assert report["loose_saving"] == len("gfx90a")  # for the user of a gfx1030
    version = version_in(made.top / "all")
    assert re.fullmatch(rf"{OLD}\+0kpack1\.[0-9a-f]{{8}}", version)
    for new in report["repacked"][0]["packages"]:
        deb = debs[new["name"]]
        assert (new["size"], deb.field("Version")) == (deb.path.stat().st_size, version)
        assert new["installed_size"] == 1024 * int(deb.field("Installed-Size"))
    said = kpack("verify", *(deb.path for deb in debs.values())).stdout
    assert said.endswith("in 4 archives\n")


def test_all_else_survives(made):
    old, new = made.built["libwork1"], debs_in(made.top / "all")["libwork1"]
    before, after = members(old, "fsys"), members(new, "fsys")
    assert before[TOOL][1] == 0o2755 and before[TOOL][5] == 44
    assert {path for path in before if after[path] != before[path]} == {LIBRARY}
    assert after[LIBRARY][:-1] == before[LIBRARY][:-1]
    before, after = members(old, "ctrl"), members(new, "ctrl")
    assert {"conffiles", "postinst", "triggers", "symbols", "shlibs"} < set(before) == set(after)
    assert {name for name in before if after[name] != before[name]} == {"control", "md5sums"}
    for key in ("Description", "Multi-Arch", "Maintainer", "Section"):
        assert new.field(key) == old.field(key)


def test_each_new_package_has_the_originals_papers(made):
    papers = members(made.built["libwork1"], "fsys")
    for name in ("libwork1-gfx-all", "libwork1-gfx90a"):
        found = members(debs_in(made.top / "all")[name], "fsys")
        for file in ("copyright", "changelog.Debian.gz"):
            assert found[f"usr/share/doc/{name}/{file}"] == papers[f"usr/share/doc/libwork1/{file}"]


def test_the_size_is_what_dpkg_would_have_written(made, tmp_path):
    new = debs_in(made.top / "all")["libwork1"]
    source = made.top / "work"
    options = ["-plibwork1", f"-P{new.unpack(tmp_path / 'tree')}", "-O"]
    said = run("dpkg-gencontrol", *options, cwd=source).stdout
    assert f"Installed-Size: {new.field('Installed-Size')}\n" in said


def test_it_is_reproducible_and_needs_no_root(made, tmp_path):
    """Another user, with another mask, time zone and number of workers."""
    other_user = ["unshare", "--map-user=4321", "--map-group=4321"]
    words = [*KPACK, "repack", made.built["libwork1"].path, "-d", tmp_path / "a b", "-j1"]
    said = run(*other_user, *words, env={"TZ": "Asia/Tokyo"}, umask=0o77).stdout
    assert bytes_in(tmp_path / "a b", "*") == bytes_in(made.top / "all", "*.deb")
    assert "after, without debug packages" in said and "make deb" in said
    assert "With --gpu, at least 6 B of them would go" in said


@pytest.fixture
def machine(made, tmp_path, rig):
    """It has the original, with its -dev and debug packages."""
    machine = AptMachine(tmp_path / "root", {OLD: (made.top, {})})
    machine.configure('DPkg::Options {"--force-script-chrootless";};')
    machine.offer(made.top, made.top / "ours")
    machine("install", *made.built)
    shutil.copy(rig.bridge(), machine.root / debian.LIBDIR)  # its package here is an empty one
    return machine


def assert_whole(machine, loose=LOOSE):
    assert machine.dpkg("--verify").output == ""
    for path in LOOSE:
        place = machine.root / path
        assert (place.read_bytes() if os.path.lexists(place) else None) == loose.get(path)


def test_over_the_original_and_back_again(made, machine, rig):
    before = contents(machine.root / "usr")
    (machine.root / CONFFILE).write_text("speed = 2\n")
    machine.offer(made.top, made.top / "ours", made.top / "all")
    machine("upgrade", "--with-new-pkgs")
    installed = machine.installed
    assert {installed[name] for name in ("libwork-dev", "libwork1-dbgsym")} == {OLD}
    assert {installed[f"libwork1{end}"] for end in ("", "-gfx90a")} == {
        version_in(made.top / "all")
    }
    assert (machine.root / "ran").read_text() == "configure\n" * 2
    assert (machine.root / CONFFILE).read_text() == "speed = 2\n"
    (machine.root / CONFFILE).write_text("speed = 1\n")
    assert_whole(machine)
    assert (machine.root / KERNELS / "default.dat").read_bytes() == LOOSE[min(LOOSE)]
    assert_stripped_code(made.fat, LIBRARY, machine.root)
    assert machine.doctor("gfx90a", "gfx1030")["ok"]

    machine("install", "libwork1-gfx90a-dbgsym", "libwork1-gfx1030-dbgsym")
    fat, split = (
        rig.drive(hip.real_runtime(), ",".join(GPUS), f"open={path}", "call=look_up", "call=launch")
        for path in (made.fat, machine.root / LIBRARY)
    )
    assert (split.lines, split.errors) == (fat.lines, []) and fat.stdout.count("launch ") == 2

    machine("install", "--allow-downgrades", f"libwork1={OLD}")
    assert_whole(machine)
    machine("remove", "libwork1-gfx*")
    assert contents(machine.root / "usr") == before and set(made.built) < set(machine.installed)


def repack_and_install(machine, package, folder, *options):
    with debian.inside(folder):
        follow(machine, kpack("repack", package, "-d", "new debs", *options).stdout)
    assert machine.installed["libwork1"] == version_in(folder / "new debs")


def assert_next_version_replaces_it(made, machine):
    machine.offer(made.top / "next", made.top / "ours")
    machine("upgrade")  # which neither installs nor removes a package
    assert machine.installed["libwork1"] == machine.installed["libwork-dev"] == f"{OLD}+b1"
    assert_whole(machine)


def test_one_package_gives_way_to_the_next_official_version(made, machine, tmp_path, rig):
    machine("remove", "libwork1-dbgsym")  # the next version has none
    before = set(contents(machine.root / "usr")), {*machine.installed, "libhipkpack1"}
    repack_and_install(machine, made.built["libwork1"].path, tmp_path, "--gpu=gfx1031")
    assert_whole(machine, {min(LOOSE): b"gfx1030"})
    assert machine.doctor("gfx1030")["ok"]
    machine("dist-upgrade")  # the archive's version is older, and changes nothing
    assert machine.installed["libwork1"] != OLD

    machine("install", debs_in(tmp_path / "new debs")["libwork1-gfx-dbgsym"].path)
    fat, split = (
        rig.drive(hip.real_runtime(), "gfx1030", f"open={path}", "call=look_up", "call=launch")
        for path in (made.fat, machine.root / LIBRARY)
    )
    assert (split.lines, split.errors) == (fat.lines, []) and "launch " in fat.stdout
    assert_next_version_replaces_it(made, machine)
    machine("remove", "libwork1-gfx-dbgsym")
    assert (set(contents(machine.root / "usr")), set(machine.installed)) == before


def test_a_set_gives_way_to_the_next_official_version(made, machine, tmp_path):
    machine("remove", "libwork1-dbgsym")
    repack_and_install(machine, made.built["libwork1"].path, tmp_path)
    assert_whole(machine)
    assert machine.doctor("gfx90a", "gfx1030")["ok"]
    assert_next_version_replaces_it(made, machine)
    machine("autoremove")
    assert {name for name in machine.installed if "work" in name} == {"libwork1", "libwork-dev"}


@pytest.mark.parametrize("first", ["repacked", "repacked-gfx1100"])
def test_the_printed_command_replaces_any_earlier_repack(made, tmp_path, rig, first):
    """It starts from what release 0.2 made, and the versions then go both up and down."""
    machine = AptMachine(tmp_path / "root", {OLD: (made.top / "ours", {})})
    machine("install", *(RELEASE_3 / first).glob("*.deb"))
    (fat,) = (RELEASE_3 / "fat").glob("*.deb")
    shutil.copy(rig.bridge(), machine.root / debian.LIBDIR)
    steps = ["gfx906", "gfx1030", "gfx906"] if first == "repacked" else [None, "gfx906", None]
    for gpu in steps:
        repack_and_install(machine, fat, tmp_path, *([f"--gpu={gpu}"] if gpu else []))
        assert machine.doctor(gpu or "gfx1030")["ok"] and machine.dpkg("--verify").output == ""
    assert len(list(tmp_path.glob("new debs/libwork1_*"))) == 1


def test_select_leaves_the_loose_files_in_the_host(made, machine):
    machine.offer(made.top, made.top / "ours", made.top / "all")
    machine("dist-upgrade")
    machine.select("-y", "gfx1030")
    assert "libwork1-gfx90a" not in machine.installed and machine.doctor("gfx1030")["ok"]
    assert_whole(machine)
    machine.follow_advice("gfx90a")
    assert machine.doctor("gfx90a")["ok"]


def test_one_gpu_gets_one_package_with_only_what_it_needs(made):
    """A gfx1031 needs its sibling's code."""
    debs = debs_in(made.top / "one")
    assert set(debs) == {"libwork1", "libwork1-gfx-dbgsym"}
    assert not [path for deb in debs.values() for path in members(deb, "fsys") if "gfx90a" in path]
    assert debs["libwork1"].field("Depends") == f"libhipkpack1 (>= {names.BRIDGE_VERSION})"
    assert "in 2 archives" in kpack("verify", *(deb.path for deb in debs.values())).stdout
    assert "in 1 archive" in kpack("verify", debs["libwork1"].path).stdout


def test_settings_and_the_python_function(made, tmp_path):
    path = made.built["libwork1"].path
    options = {"bridge": False, "device_debug": "keep", "groups": ["both=gfx90a,gfx1030"]}
    outcome = repack_packages([path, path], tmp_path, **options)
    debs = debs_in(tmp_path)
    assert set(debs) == {"libwork1", "libwork1-both", "libwork1-gfx-all"}
    assert not outcome.also_needed and "libhipkpack" not in debs["libwork1"].field("Depends")
    roots = [debs[name].unpack() for name in ("libwork1", "libwork1-both")]
    oracle.assert_same_code(made.fat, LIBRARY, *roots)
    with pytest.raises(KpackError, match="a list"):
        repack_packages(path, tmp_path)


def test_a_split_package_is_left_out(made, tmp_path):
    debs = debs_in(made.top / "all")
    packages = [debs_in(made.top / "one")["libwork1"], debs["libwork1"], debs["libwork1-gfx90a"]]
    done = kpack("repack", *(deb.path for deb in packages), "-d", tmp_path)
    assert done.stderr.count("it is split already") == 3 and done.stdout == "nothing to repack\n"
    assert not os.listdir(tmp_path)


def test_ubuntus_next_version_sorts_above_it(made, tmp_path):
    deb = with_control(made.built["libwork1"], tmp_path / "in", "The kpack-pkg", "Ubuntu")
    kpack("repack", deb.path, "-d", tmp_path / "out", "--gpu=gfx1030", "--device-debug=drop")
    version = debs_in(tmp_path / "out")["libwork1"].field("Version")
    run("dpkg", "--compare-versions", OLD, "lt", version)
    for later in ("ubuntu0.1", "build1", ".1", "+b1"):
        run("dpkg", "--compare-versions", version, "lt", OLD + later)


def test_bad_input_leaves_nothing(made, tmp_path):
    good, out = made.built["libwork1"].path, tmp_path / "out"
    (tmp_path / "cut.deb").write_bytes(good.read_bytes()[:-300])
    (tmp_path / "text.deb").write_text("no package")
    out.mkdir()
    for words, message in (
        ([tmp_path / "cut.deb"], "cut.deb: "),
        ([tmp_path / "text.deb"], "text.deb: "),
        ([tmp_path / "absent.deb"], "absent.deb: "),
        ([tmp_path], "or a tree, use prune"),
        ([shutil.copy(good, tmp_path)], "name only one"),
        (["--gpu", "gfx1100"], "nothing here has code for gfx1100; there is code for gfx90a"),
    ):
        assert message in kpack("repack", "-d", out, good, *words, status=1).stderr
        assert not os.listdir(out)


def test_a_faulty_result_is_not_handed_out(made, tmp_path, monkeypatch):
    real = original.write_deb

    def losing_archives(path, control, data, *rest):
        real(path, control, [item for item in data if not item[0].name.endswith(".kpack")], *rest)

    monkeypatch.setattr(original, "write_deb", losing_archives)
    with pytest.raises(KpackError, match="its new packages would be faulty"):
        repack_packages([made.built["libwork1"].path], tmp_path)
    assert not os.listdir(tmp_path)
