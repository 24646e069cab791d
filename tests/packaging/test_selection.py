"""One choice of GPUs for a whole machine, through real apt and dnf.

libtop depends on libbase, and has only generic code for the newer GPUs.
"""

import shutil

import pytest

from tests.support import debian, forge, rpm
from tests.support.machines import AptMachine, DnfMachine
from tests.support.sharing import shared_fixture
from tests.support.tools import ROOT, kpack, run

OLD, NEW = ["gfx906", "gfx90a"], ["gfx90a", "gfx1200"]
OWN = {
    "libbase": ["gfx1030", "gfx1100", "gfx1101"],
    "libtop": ["gfx10-3-generic", "gfx11-generic"],
}
# version -> the targets of both libraries, and the groups
RELEASES = {
    "1": (OLD, ""),
    "2": (NEW, ""),
    "3": (NEW, "gfx110x"),
    "4": (NEW, "rdna=gfx1030,gfx1100"),
}
EVERY = ["gfx906", "gfx90a", "gfx1030", "gfx1031", "gfx1100", "gfx1101", "gfx1200"]


def libraries(build, version):
    for host, own in OWN.items():
        targets = [*RELEASES[version][0], *own]
        unit = build.raw_unit(forge.sample((host, version), *targets))
        yield host, targets, build.link([unit], "lib")


def default_package(folder):
    """kpack-gfx-default, as our own debian/control describes it."""
    shutil.copytree(ROOT / "debian", folder / "debian")
    (folder / "debian/tmp/DEBIAN").mkdir(parents=True)
    run("dpkg-gencontrol", "-pkpack-gfx-default", "-Vmisc:Depends=", cwd=folder)
    run("dpkg-deb", "--root-owner-group", "--build", "debian/tmp", "default.deb", cwd=folder)
    return folder / "default.deb"


@shared_fixture
def debs(tmp_path_factory, installed, build):
    releases, default = {}, default_package(tmp_path_factory.mktemp("default"))
    for version, (_, groups) in RELEASES.items():
        source = debian.Source(tmp_path_factory.mktemp("deb"), installed, version=f"{version}-1")
        needs = "Depends: libbase (= ${binary:Version}), $"
        top = debian.stanza("libtop").replace("Depends: $", needs)
        source.write("debian/control", debian.SOURCE + debian.stanza("libbase") + top)
        source.rules("override_dh_strip:\noverride_dh_dwz:\noverride_dh_makeshlibs:")
        settings = "Selectors: yes\n" + f"Group: {groups}\n" * bool(groups)
        fat = {}
        for host, _, fat[host] in libraries(build, version):
            source.ship(f"{debian.LIBDIR}/{host}.so", fat[host], host)
            source.write(f"debian/{host}.kpack", settings)
        pool = tmp_path_factory.mktemp("pool")
        for path in (default, *(deb.path for deb in source.build().values())):
            shutil.copy(path, pool)
        (pool / "Packages").write_text(run("dpkg-scanpackages", ".", cwd=pool).stdout)
        releases[version] = pool, fat
    return releases


@shared_fixture
def rpms(tmp_path_factory, installed, build, own_rpms):
    releases = {}
    for version, (_, groups) in RELEASES.items():
        repository, fat = tmp_path_factory.mktemp(f"release{version}"), {}
        for host, targets, fat[host] in libraries(build, version):
            is_top = host == "libtop"  # and in the generated form
            program = rpm.rpmbuild("new" if is_top else "system")
            project = rpm.Project(tmp_path_factory.mktemp("rpm"), installed, program)
            project.ship(f"{rpm.LIBDIR}/{host}.so", fat[host]).chmod(0o755)
            project.defines.update(
                kpack_arches=" ".join(targets),
                kpack_groups=groups or "%{nil}",
                kpack_obsolete_arches="gfx906 gfx110x",
            )
            fields = {**rpm.ALONE, "requires": "Requires: libbase"} if is_top else {"globals": ""}
            built = project.build(name=host, version=version, files="/usr/lib64/*.so", **fields)
            for package in built.values():
                shutil.copy(package.path, repository)
        for name in (*EVERY, "gfx908", "gfx-none"):
            shutil.copy(own_rpms[f"kpack-{name}"].path, repository)
        run("createrepo_c", "--quiet", repository)
        releases[version] = repository, fat
    return releases


@pytest.fixture
def apt(tmp_path, debs):
    return AptMachine(tmp_path, debs)


@pytest.fixture
def dnf(tmp_path, rpms):
    return DnfMachine(tmp_path, rpms)


@pytest.fixture(params=["apt", "dnf"])
def machine(request):
    return request.getfixturevalue(request.param)


def test_shrinking_swapping_and_back_to_all(machine):
    machine.run("install", "libtop")
    machine.has(EVERY)
    spare = machine.doctor("gfx1100")["other_gpus_bytes"]
    before = machine.installed
    assert "libbase-gfx906" in machine.select("--dry-run", "gfx1100").stdout
    assert machine.installed == before

    def size():
        return sum(path.stat().st_size for path in machine.root.rglob("*.kpack"))

    whole = size()
    machine.select("-y", "gfx1100")
    machine.has(["gfx1100"], ["gfx906", "gfx90a", "gfx1030"])
    assert (whole - size(), machine.doctor("gfx1100")["other_gpus_bytes"]) == (spare, 0)
    assert "nothing to change" in machine.select("-y", "gfx1100").stdout
    machine.select("-y", "gfx1031")
    machine.has(["gfx1031"], ["gfx906", "gfx90a", "gfx1100"])
    machine.select("-y", "none")
    machine.has([], EVERY)
    machine.select("-y", "all")
    machine.has(EVERY)
    machine.move_to("2")
    machine.has(EVERY)


def test_a_choice_holds_for_libraries_that_come_later(machine):
    machine.select("-y", "gfx1031", "gfx1100")
    machine.run("install", "libtop")
    machine.has(["gfx1031", "gfx1100"], ["gfx906", "gfx90a"])
    machine.select("-y", "gfx90a", "gfx1031", "gfx1100")
    machine.has(["gfx90a", "gfx1031", "gfx1100"], ["gfx906"])


def test_a_build_root_gets_no_code_until_the_doctor_is_obeyed(machine):
    machine.select("-y", "none")
    machine.run("install", "libtop")
    machine.has([], EVERY)
    machine.follow_advice("gfx1101")
    machine.has(["gfx1101"], ["gfx90a", "gfx1030"])


def test_an_upgrade_adds_one_selected_target_and_drops_another(machine):
    machine.select("-y", "gfx906", "gfx1200")
    machine.run("install", "libtop")
    machine.has(["gfx906", "gfx1200"], ["gfx90a", "gfx1100"])
    machine.move_to("2")
    machine.has(["gfx906", "gfx1200"], ["gfx90a", "gfx1100"])
    assert not [name for name in machine.installed if name.startswith("lib") and "906" in name]


def test_an_upgrade_drops_the_only_selected_target(machine):
    machine.select("-y", "gfx906")
    machine.run("install", "libtop")
    machine.move_to("2")
    machine.has(["gfx906"])
    machine.select("-y", "gfx906")  # dnf has fallen back on every GPU's code
    machine.has(["gfx906"], EVERY[1:])


@pytest.mark.parametrize("choice", ["gfx1101", "all"])
def test_regrouping(machine, choice):
    machine.select("-y", choice)
    machine.run("install", "libtop")
    for version in "34":
        machine.move_to(version)
        machine.has(*([EVERY] if choice == "all" else [[choice], ["gfx90a"]]))
        assert ("libbase-gfx110x" in machine.installed) == (version == "3")


def test_the_default_choice_is_the_gpus_that_are_present(machine, tmp_path):
    node = tmp_path / "nodes/1"
    node.mkdir(parents=True)
    (node / "properties").write_text("simd_count 96\ngfx_target_version 90010\n")
    machine.select("-y", KPACK_KFD_TOPOLOGY=str(node.parent))
    machine.run("install", "libtop")
    machine.has(["gfx90a"], ["gfx906", "gfx1100"])


def test_naming_a_device_package_keeps_its_meaning(apt):
    apt("install", "libbase", "libbase-gfx1030", "libtop", "libtop-gfx1030")
    apt.has(["gfx1030"], ["gfx90a", "gfx1100"])
    assert "libtop-gfx10-3-generic" in apt.installed


def test_regrouping_keeps_a_gpu_that_was_picked_by_hand(apt):
    apt.move_to("2")
    apt("install", "libbase", "libbase-gfx1101", "libtop", "libtop-gfx1101")
    for version in "34":
        apt.move_to(version)
        apt.has(["gfx1101"])


def test_a_selection_package_written_for_later(apt, tmp_path):
    kpack("select", "gfx1100", "-o", tmp_path / "choice.deb")
    assert not apt.installed
    apt("install", tmp_path / "choice.deb", "libtop")
    apt.has(["gfx1100"], ["gfx90a", "gfx1030"])


def test_dnf_never_picks_the_selector_of_another_gpu(dnf):
    dnf.run("install", "kpack-gfx908", "libtop")
    assert [name for name in dnf.installed if name.startswith("kpack-")] == ["kpack-gfx908"]


def test_a_refusal_by_the_package_manager_changes_nothing(machine):
    machine.run("install", "libtop")
    before = machine.installed
    assert "failed with status" in machine.select("gfx1100", status=1).stderr  # nobody says yes
    assert machine.installed == before
