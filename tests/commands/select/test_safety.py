"""`select`, and the commands that `doctor` prints, change GPU code and nothing else."""

import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from tests.support import forge, managers, rpm, two_libraries
from tests.support.machines import index_debs, make_deb, make_rpms
from tests.support.sharing import shared_fixture
from tests.support.tools import KPACK, run, which

pytestmark = pytest.mark.slow

debs, rpms = two_libraries.debs, two_libraries.rpms
apt, dnf, machine = two_libraries.apt, two_libraries.dnf, two_libraries.machine


@shared_fixture
def others(tmp_path_factory):
    """manager -> a repository of other people's packages."""
    pool, repository = tmp_path_factory.mktemp("others"), tmp_path_factory.mktemp("others")
    needs = {"app": "libtop", "needy": "libbase-gfx90a", "orphan": ""}
    for name, needed in needs.items():
        make_deb(pool, name, Depends=needed)
    tags = {name: f"Requires: {needed}" if needed else "" for name, needed in needs.items()}
    tags["picky"] = "Requires: (libbase-gfx90a or nothing)"
    tags["eager"] = "Supplements: libbase-gfx1100"
    make_rpms(repository, tags)
    run("createrepo_c", "--quiet", repository)
    return {"apt": index_debs(pool), "dnf": repository}


def use_one_gpu(machine, others, *more):
    """Give it release 1 with the code for gfx90a, and a program that uses it."""
    machine.offer(machine.repository("1"), others[machine.manager])
    machine.select("-y", "gfx90a")
    machine.run("install", "app", *more)


def test_newer_versions_are_left_alone(machine, others):
    """Release 3 also has a group that takes the place of the packages which are asked for."""
    use_one_gpu(machine, others)
    machine.offer(machine.repository("1"), machine.repository("3"), others[machine.manager])
    machine.follow_advice("gfx1030")
    machine.has(["gfx90a", "gfx1030"], ["gfx1100"])
    machine.select("-y", "gfx1100")
    machine.has(["gfx1100"], ["gfx90a", "gfx1030"])
    assert "app" in machine.installed and "eager" not in machine.installed


@pytest.mark.parametrize("way", ["pin", "hold"])
def test_a_library_that_is_kept_back_gets_its_code(apt, others, way):
    use_one_gpu(apt, others)
    if way == "pin":
        pin = "Package: libbase libtop\nPin: version 1-1\nPin-Priority: 1001\n"
        (apt.root / "etc/apt/preferences.d/pin").write_text(pin)
    else:
        run("apt-mark", "hold", "libbase", "libtop", env=apt.env)
    apt.offer(apt.repository("1"), apt.repository("2"))
    apt.select("-y", "all")
    apt.has(two_libraries.EVERY)


def test_a_version_that_has_left_the_archive(machine, others):
    use_one_gpu(machine, others)
    machine.offer(machine.repository("2"))
    cure = "libbase-gfx1100 of the same version, which is no longer on offer; upgrade libbase"
    assert cure in machine.refuses("gfx1100")
    if machine.manager == "apt":
        report = machine.doctor("gfx1100")
        assert cure in report["hints"][0]
        assert (report["commands"], report["removable_bytes"]) == ([], 0)
    machine.move_to("2")
    machine.select("-y", "gfx90a", "gfx1100")
    machine.has(["gfx90a", "gfx1100"])


def test_another_package_needs_the_code(machine, others):
    use_one_gpu(machine, others, "needy")
    assert "would also remove needy" in machine.refuses("none")
    assert "would also remove needy" in machine.refuses("--dry-run", "none")
    assert machine.doctor("gfx1100")["removable_bytes"] == 0
    assert "nothing to change" in machine.select("-y", "gfx90a").stdout


def test_dnf_says_how_far_it_came_if_the_second_step_cannot_be_taken(dnf, others):
    use_one_gpu(dnf, others, "picky")
    said = dnf.select("-y", "gfx1100", status=1).stderr
    assert "would also remove picky" in said and "installed: kpack-gfx-selection" in said
    dnf.has(["gfx90a", "gfx1100"])
    run("rpm", "--erase", "picky", env=dnf.env)
    dnf.select("-y", "gfx1100")
    dnf.has(["gfx1100"], ["gfx90a"])


def test_a_hold_on_gpu_code_is_respected(apt, others):
    use_one_gpu(apt, others)
    run("apt-mark", "hold", "libbase-gfx90a", env=apt.env)
    apt.configure('APT::Get::allow-change-held-packages "true";')
    assert apt.doctor("gfx1100")["removable_bytes"] == 0
    cure = re.search("run (apt-mark .*)", apt.refuses("gfx1100"))[1]
    run(*shlex.split(cure), env=apt.env)
    apt.select("-y", "gfx1100")
    apt.has(["gfx1100"], ["gfx90a"])


def test_a_manager_that_reports_success_and_does_nothing(machine, others):
    use_one_gpu(machine, others)
    settings = {"apt": 'APT::Get::Download-Only "true";', "dnf": "tsflags=test"}
    machine.configure(settings[machine.manager])
    assert "reports success, but did not install" in machine.refuses("none")


def test_a_setting_under_which_apt_would_do_only_a_part(apt, others):
    use_one_gpu(apt, others)
    apt.configure('APT::Get::Upgrade "false";')
    apt("install", "libbase-gfx1100", "libtop-gfx11-generic")
    assert "would not install kpack-gfx-selection" in apt.refuses("gfx90a", "gfx1100")


def test_a_download_that_fails_removes_nothing(apt, others, tmp_path):
    use_one_gpu(apt, others)
    pool = shutil.copytree(apt.repository("1"), tmp_path / "pool")
    apt.offer(pool)
    next(pool.glob("libbase-gfx1100_*")).unlink()
    apt.configure('APT::Get::Fix-Missing "true";')
    assert "apt-get failed" in apt.refuses("gfx1100")


def test_settings_that_would_remove_more_or_ask_less(machine, others):
    use_one_gpu(machine, others, "orphan")
    if machine.manager == "apt":
        run("apt-mark", "auto", "orphan", env=machine.env)
        machine.configure('APT::Get { AutomaticRemove "true"; Assume-Yes "true"; }; quiet "2";')
    else:
        machine.configure("assumeyes=1\nclean_requirements_on_remove=1\ndebuglevel=0\ncolor=always")
    before = machine.installed
    assert "libbase-gfx90a" in machine.select("--dry-run", "none").stdout
    assert machine.installed == before
    machine.select("none")
    assert {"app", "orphan", "libbase", "libtop"} < set(machine.installed)
    machine.has([], ["gfx90a"])


def test_an_interrupted_installation_is_not_finished_unasked(apt, others):
    use_one_gpu(apt, others)
    apt.dpkg("--unpack", others["apt"] / "orphan_1-1.deb")
    assert "nothing to change" in apt.select("-y", "gfx90a").stdout
    said = apt.select("-y", "gfx1100", status=1).stderr
    assert "has not finished with orphan 1-1; run dpkg --configure -a" in said
    assert "orphan" in apt.dpkg("--configure", "-a").stdout
    apt.select("-y", "gfx1100")
    apt.has(["gfx1100"], ["gfx90a"])


def test_what_a_hook_does_is_noticed(apt, others):
    apt.configure('DPkg::Post-Invoke {"false";};')
    assert "ended with status 100, but has done its work" in apt.select("-y", "none").stderr
    dpkg = f"dpkg --root={apt.root} --force-not-root --log=/dev/null"
    apt.configure(f'DPkg::Post-Invoke {{"{dpkg} -i {others["apt"]}/orphan_1-1.deb";}};')
    said = apt.select("-y", "gfx90a", status=1).stderr
    assert "did more than it had said" in said and re.search("installed: .*orphan", said)


def test_a_signal_does_not_cut_a_transaction_short(apt, tmp_path):
    script = tmp_path / "bin/apt-get"
    script.parent.mkdir()
    interrupt = 'case "$*" in *--simulate) ;; *) kill -TERM $PPID; sleep 0.3 ;; esac'
    script.write_text(f'#!/bin/sh\n{interrupt}\nexec {which("apt-get")} "$@"\n')
    script.chmod(0o755)
    env = {**apt.env, "PATH": f"{script.parent}:{apt.env['PATH']}"}
    run(*KPACK, "select", "--manager=apt", "-y", "none", env=env, status=128 + signal.SIGTERM)
    assert list(apt.installed) == ["kpack-gfx-selection"]


def test_the_doctor_mends_lost_and_damaged_archives(machine, others):
    use_one_gpu(machine, others)
    machine.offer(machine.repository("1"), machine.repository("2"))
    next(machine.root.rglob("libbase_*_gfx90a.kpack")).unlink()
    next(machine.root.rglob("libtop_*_gfx90a.kpack")).write_bytes(b"KPAK")
    machine.follow_advice("gfx90a")
    machine.has(["gfx90a"])


def test_no_package_mends_a_copy_of_a_library(apt, others):
    use_one_gpu(apt, others)
    copy = apt.root / "opt/app/libbase.so"
    copy.parent.mkdir(parents=True)
    shutil.copy(apt.root / apt.libdir / "libbase.so", copy)
    data = copy.read_bytes()
    copy.write_bytes(data.replace(b"kpack/libbase_", b"kpock/libbase_"))  # it finds no archive
    report = apt.doctor("gfx90a")
    assert (report["ok"], report["commands"]) == (False, [])
    assert "no package brought this copy of libbase" in report["hints"][0]


def test_a_foreign_architecture_with_apt(apt, tmp_path):
    pool, tree = shutil.copytree(apt.repository("1"), tmp_path / "pool"), tmp_path / "tree"
    for path in list(pool.glob("libbase*.deb")):
        run("dpkg-deb", "--raw-extract", path, tree)
        control = tree / "DEBIAN/control"
        control.write_text(re.sub("Architecture: .*", "Architecture: s390x", control.read_text()))
        run("dpkg-deb", "-Znone", "--build", tree, pool / f"foreign-{path.name}")
        shutil.rmtree(tree)
    apt.dpkg("--add-architecture", "s390x")
    apt.configure('APT::Architectures {"amd64"; "s390x";};')
    apt.offer(index_debs(pool))
    apt("install", "libbase:s390x")

    def have():
        return apt.dpkg("--get-selections", "libbase-*").stdout.split()[::2]

    apt.select("-y", "gfx90a")
    assert have() == ["libbase-gfx90a:s390x"]
    apt.follow_advice("gfx906")
    assert have() == ["libbase-gfx906:s390x", "libbase-gfx90a:s390x"]
    apt.select("-y", "gfx1100")
    assert have() == ["libbase-gfx1100:s390x"]


def test_a_foreign_architecture_with_dnf(dnf, installed, build, tmp_path):
    fat = build.link([build.raw_unit(forge.sample("foreign"))], "lib")
    project = rpm.Project(tmp_path / "project", installed, rpm.rpmbuild("system"), fat)
    load = f"%{{load:{installed['KPACK_MACROS']}}}\n"  # again, as --target forgets the macros
    built = project.build("--target=i686", globals=load + project.fields["globals"])
    repository = built["work"].path.parents[1]
    run("createrepo_c", "--quiet", repository)
    dnf.offer(dnf.repository("1"), repository)
    dnf.select("-y", "gfx90a")
    dnf.run("install", "work.i686")
    dnf.select("-y", "gfx1100")
    have = run("rpm", "-qa", "--qf=%{name}.%{arch} ", "work*", env=dnf.env).stdout.split()
    assert sorted(have) == ["work-gfx1100.i686", "work.i686"]


@pytest.mark.more_managers
def test_dnf5_with_a_user_who_narrows_its_output(dnf, monkeypatch):
    suite = Path(managers.MORE, "sid")
    managers.wrap_programs(suite, dnf.folder / "sid", "dnf5", "rpm")
    for name, program in {"dnf": "dnf5", "rpm": "rpm"}.items():
        script = dnf.folder / "bin" / name
        text = re.sub(rf"/\S*/{name} ", f"{dnf.folder}/sid/{program} ", script.read_text(), count=1)
        script.write_text(text)
    monkeypatch.setenv("RPM_CONFIGDIR", f"{suite}/usr/lib/rpm")
    monkeypatch.setenv("DNF5_FORCE_COLUMNS", "40")
    dnf.run("install", "libtop")
    for gpus, others in (["gfx1100"], ["gfx90a"]), (["gfx90a"], ["gfx1100"]):
        dnf.select("-y", *gpus)
        dnf.has(gpus, others)
    dnf.select("-y", "--undo")
    dnf.has(two_libraries.EVERY)
    dnf.run("remove", "libtop")
    assert not dnf.installed
