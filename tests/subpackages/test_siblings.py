"""A GPU with no code of its own gets a sibling's package, and a bridge that can use it."""

import shutil

import pytest

from kpack_pkg.gpu.groups import Grouping
from kpack_pkg.package_files.names import BRIDGE_VERSION
from kpack_pkg.subpackages.debian import DebianHost, render
from kpack_pkg.subpackages.package_set import promised_packages
from tests.support import forge, rpm, two_libraries
from tests.support.machines import index_debs, make_deb, make_rpms
from tests.support.sharing import shared_fixture
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow

debs, rpms = two_libraries.debs, two_libraries.rpms
apt, dnf = two_libraries.apt, two_libraries.dnf


def publish(pool, version, processors, bridge=False):
    """An empty host with its real relations."""
    packages = promised_packages("host", processors.split(), Grouping())._replace(bridge=bridge)
    for name, relations in render(packages, DebianHost(version)).items():
        fields = {key: ", ".join(texts) for key, texts in relations.items()}
        make_deb(pool, name, version, Architecture="amd64", **fields)
    return index_debs(pool)


def devices(apt):
    return sorted(name.removeprefix("host-") for name in apt.installed if name.startswith("host-"))


def test_a_sibling_is_kept_only_by_a_gpu_without_code(apt, tmp_path):
    pool = publish(tmp_path / "pool", "1", "gfx900 gfx906 gfx1030 gfx1032")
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
    old, _ = (
        make_deb(pool, "libhipkpack1", v, Architecture="amd64") for v in ("0.1.0", BRIDGE_VERSION)
    )
    apt.offer(publish(pool, "1", "gfx90a", bridge=True))
    apt.dpkg("-i", old)
    apt("install", "host")
    assert apt.installed["libhipkpack1"] == BRIDGE_VERSION


@shared_fixture
def bridges(tmp_path_factory):
    """version -> a repository with an empty bridge of that version."""
    found = {version: tmp_path_factory.mktemp("bridge") for version in ("0.1.0", BRIDGE_VERSION)}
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
    assert dnf.installed["libhipkpack"] == BRIDGE_VERSION


def test_the_doctor_wants_a_bridge_that_knows_siblings(apt, stage, build, tmp_path):
    """The host is one of release 0.1, which took any bridge."""
    stage.add(stage.forged(forge.sample("bridged", "gfx1030"), kind="lib"))
    kpack("offload", stage.tree, "--name=host", "--bridge")
    stage.put("usr/lib/libhipkpack.so.1", build.passing_bridge())
    shutil.copytree(stage.tree, apt.root, dirs_exist_ok=True)
    shutil.rmtree(stage.tree)  # which lies within the machine's root
    pool = tmp_path / "pool"
    old, _ = (
        make_deb(pool, "libhipkpack1", v, Architecture="amd64") for v in ("0.1.0", BRIDGE_VERSION)
    )
    apt.offer(publish(pool, "1", "gfx1030"))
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
