"""A GPU with no code of its own gets a sibling's package, and a bridge that can use it.

The packages in SECOND were made by release 0.1, which knew no siblings.
"""

import shutil

import pytest

from kpack_pkg.gpu.groups import Grouping
from kpack_pkg.package_files.deb.control import Control
from kpack_pkg.subpackages.debian import VERSION, render
from kpack_pkg.subpackages.package_set import promised_packages
from tests.support import forge, rpm, two_libraries
from tests.support.machines import index_debs, make_deb, make_rpms
from tests.support.sharing import shared_fixture
from tests.support.tools import kpack, run
from tests.support.two_libraries import SECOND

pytestmark = pytest.mark.slow

debs, rpms = two_libraries.debs, two_libraries.rpms
apt, dnf, machine = two_libraries.apt, two_libraries.dnf, two_libraries.machine
OLD_HOST = {"apt": "libwork1", "dnf": "work"}


@shared_fixture
def released(tmp_path_factory):
    """manager -> a repository with the old host."""
    found = {name: tmp_path_factory.mktemp("released") for name in OLD_HOST}
    for manager, pattern in (("apt", "libwork*.deb"), ("dnf", "*.rpm")):
        for path in SECOND.glob(pattern):
            shutil.copy(path, found[manager])
    index_debs(found["apt"])
    run("createrepo_c", "--quiet", found["dnf"])
    return found


def old_code(machine):
    """The processors for which the old host has both its archive and its loose file."""
    patterns = ("*work*_gfx*.kpack", "TensileLibrary_lazy_*.dat")
    archives, loose = (
        {path.stem.rpartition("_")[2] for path in machine.root.rglob(pattern)}
        for pattern in patterns
    )
    assert archives == loose
    return archives


def test_select_keeps_the_sibling_of_an_old_host(machine, released):
    machine.offer(machine.repository("1"), released[machine.manager])
    machine.run("install", OLD_HOST[machine.manager])
    said = machine.select("-y", "gfx1031").stderr
    assert "gfx1031 gets gfx1030's code" in said and "there is no code" not in said
    assert old_code(machine) == {"gfx1030"}
    report = machine.doctor("gfx1031")
    assert [item["processor"] for item in report["results"]] == ["gfx1030"] * 2
    assert (report["ok"], report["other_gpus_bytes"]) == (True, 0)


def test_a_choice_brings_the_sibling_of_an_old_host_that_comes_later(machine, released):
    machine.offer(machine.repository("1"), released[machine.manager])
    machine.select("-y", "gfx1031", "gfx1100")
    machine.run("install", OLD_HOST[machine.manager])
    assert old_code(machine) == {"gfx1030", "gfx1100"}


@pytest.mark.parametrize("way", ["apt doctor", "apt select", "dnf doctor"])
def test_what_the_old_release_left_without_code_is_mended(request, released, way):
    manager, cure = way.split()
    machine = request.getfixturevalue(manager)
    machine.offer(machine.repository("1"), released[machine.manager])
    choice = {"apt": [SECOND / "selection-gfx1031.deb"], "dnf": ["kpack-gfx1031", "kpack-gfx-none"]}
    machine.run("install", *choice[machine.manager], OLD_HOST[machine.manager])
    assert not old_code(machine)
    machine.follow_advice("gfx1031") if cure == "doctor" else machine.select("-y", "gfx1031")
    assert old_code(machine) == {"gfx1030"}


def test_an_old_choice_brings_the_sibling_of_a_new_host(machine):
    choice = {"apt": SECOND / "selection-gfx1031.deb", "dnf": "kpack-gfx1031"}
    machine.run("install", choice[machine.manager], "libtop")
    machine.has(["gfx1031"], ["gfx90a", "gfx1100"])


def test_a_sibling_is_installed_by_the_name_of_the_gpu(apt):
    apt("install", "libbase", "libbase-gfx1031")
    assert [name for name in apt.installed if "libbase-" in name] == ["libbase-gfx1030"]


def publish(pool, version, processors, selectors=True, bridge=False):
    """An empty host with its real relations."""
    packages = promised_packages("host", processors.split(), Grouping(), False)
    (stanza,) = Control("Package: host\n").stanzas
    for name, relations in render(packages._replace(bridge=bridge), stanza, selectors).items():
        fields = {k: ", ".join(items).replace(VERSION, version) for k, items in relations.items()}
        make_deb(pool, name, version, Architecture="amd64", **fields)
    return index_debs(pool)


def devices(apt):
    return sorted(name.removeprefix("host-") for name in apt.installed if name.startswith("host-"))


@pytest.mark.parametrize("selectors", [True, False])
def test_a_sibling_is_kept_only_by_a_gpu_without_code(apt, tmp_path, selectors):
    pool = publish(tmp_path / "pool", "1", "gfx900 gfx906 gfx1030 gfx1032", selectors)
    apt.offer(apt.repository("1"), pool)
    apt("install", "host")
    for choice, wanted in (
        ("gfx906 gfx1032", "gfx1032 gfx906"),
        ("gfx90c gfx1035", "gfx1030 gfx900"),
    ):
        apt.select("-y", *choice.split())
        assert devices(apt) == wanted.split()


def test_a_choice_follows_a_gpu_that_gains_and_loses_its_own_code(apt, tmp_path):
    apt.select("-y", "gfx1031")
    for version, own in (("1", ""), ("2", "gfx1031"), ("3", "")):
        apt.offer(publish(tmp_path / version, version, f"gfx90a gfx1030 {own}"))
        apt("install", "host")
        assert (own or "gfx1030") in devices(apt) and "gfx90a" not in devices(apt)


def test_an_old_bridge_is_upgraded_with_apt(apt, tmp_path):
    pool = tmp_path / "pool"
    old, _ = (make_deb(pool, "libhipkpack1", v, Architecture="amd64") for v in ("0.1.0", "0.2.0"))
    apt.offer(publish(pool, "1", "gfx90a", selectors=False, bridge=True))
    apt.dpkg("-i", old)
    apt("install", "host")
    assert apt.installed["libhipkpack1"] == "0.2.0"


@shared_fixture
def bridges(tmp_path_factory):
    """version -> a repository with an empty bridge of that version."""
    found = {version: tmp_path_factory.mktemp("bridge") for version in ("0.1.0", "0.2.0")}
    for version, folder in found.items():
        tags = f"Version: {version}\nProvides: libhipkpack.so.1()(64bit)"
        make_rpms(folder, {"libhipkpack": tags})
        run("createrepo_c", "--quiet", folder)
    return found


@pytest.mark.parametrize("form", ["declared", "generated"])
def test_an_old_bridge_is_upgraded_with_dnf(dnf, bridges, installed, build, tmp_path, form):
    fat = build.link([build.raw_unit(forge.sample("bridged", "gfx1030"))], "lib")
    program = rpm.rpmbuild("system" if form == "declared" else "new")
    project = rpm.Project(tmp_path / "project", installed, program, fat)
    fields = {"globals": "%global kpack_arches gfx1030"} if form == "declared" else rpm.ALONE
    runtime = f"{build.runtime().parent}:{build.passing_bridge().parent}"
    built = project.build(env={"LD_LIBRARY_PATH": runtime}, **fields)
    dnf.offer(*bridges.values())
    dnf.run("install", "libhipkpack-0.1.0")
    dnf.run("install", *(package.path for package in built.values()))
    assert dnf.installed["libhipkpack"] == "0.2.0"


def test_the_doctor_wants_a_bridge_that_knows_siblings(apt, stage, build, tmp_path):
    """The host is one of release 0.1, which took any bridge."""
    stage.add(stage.forged(forge.sample("bridged", "gfx1030"), kind="lib"))
    kpack("offload", stage.tree, "--name=host", "--bridge")
    stage.put("usr/lib/libhipkpack.so.1", build.passing_bridge())
    shutil.copytree(stage.tree, apt.root, dirs_exist_ok=True)
    shutil.rmtree(stage.tree)  # which lies within the machine's root
    pool = tmp_path / "pool"
    old, _ = (make_deb(pool, "libhipkpack1", v, Architecture="amd64") for v in ("0.1.0", "0.2.0"))
    apt.offer(publish(pool, "1", "gfx1030", selectors=False))
    apt("install", "host", old)
    assert apt.doctor("gfx1030")["ok"]
    assert [item["status"] for item in apt.doctor("gfx1031")["results"]] == ["bridge-missing"]
    apt.follow_advice("gfx1031")
    assert apt.doctor("gfx1031")["ok"]


def test_a_spec_that_cannot_require_a_sibling_still_builds(installed, build, tmp_path):
    """gfx1031 has loose files, and no code but gfx1030's."""
    fat = build.link([build.raw_unit(forge.sample("partial", "gfx1030"))], "lib")
    project = rpm.Project(tmp_path, installed, rpm.rpmbuild("system"), fat)
    for gpu in ("gfx1030", "gfx1031"):
        project.ship(f"{rpm.KERNELS}/table_{gpu}.dat", b"table")
    project.fields.update(globals="%global kpack_arches gfx1030 gfx1031")
    assert "work-gfx1031" in project.build()
    assert "to run a sibling's code; put both in one group" in project.log
    built = project.build("--define=kpack_groups gfx103x")
    assert len(built["work-gfx103x"].files) == 3 and "sibling" not in project.log
