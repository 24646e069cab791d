"""The hosts, selections and selectors that releases 0.1 and 0.2 wrote, on real apt and dnf."""

import shutil

import pytest

from tests.support import debian, forge, rpm, two_libraries
from tests.support.machines import index_debs, make_deb, make_rpms
from tests.support.sharing import shared_fixture
from tests.support.tools import ROOT, run

pytestmark = pytest.mark.slow

debs, rpms = two_libraries.debs, two_libraries.rpms
apt, dnf, machine = two_libraries.apt, two_libraries.dnf, two_libraries.machine
STORED = {
    "0.1": ROOT / "test_assets/prebuilt/release-2/packages",
    "0.2": ROOT / "test_assets/prebuilt/release-3/packages",
}
HOST = {"apt": "libwork1", "dnf": "work"}
BUILT = {"gfx906", "gfx1030", "gfx1100"}


@shared_fixture(params=list(STORED))
def released(request, tmp_path_factory):
    """For each manager, a repository with the old host and with what that release offered."""
    pool, repository = tmp_path_factory.mktemp("released"), tmp_path_factory.mktemp("released")
    stored = STORED[request.param]
    for path in (*stored.glob("libwork*.deb"), *STORED["0.2"].glob("kpack-*.deb")):
        shutil.copy(path, pool)
    for path in (*stored.glob("work*.rpm"), *STORED["0.2"].glob("kpack-*.rpm")):
        shutil.copy(path, repository)
    make_deb(pool, "libhipkpack1", Architecture="amd64")
    make_rpms(repository, {"libhipkpack": "Provides: libhipkpack.so.1()(64bit)"})
    run("createrepo_c", "--quiet", repository)
    return {"apt": index_debs(pool), "dnf": repository, "release": request.param}


@shared_fixture
def successor(tmp_path_factory, installed, build):
    """For each manager, a repository with the old host's next version, which drops gfx906."""
    library = build.link([build.raw_unit(forge.sample("next", "gfx1030", "gfx1100"))], "lib")
    source = debian.Source(tmp_path_factory.mktemp("deb"), installed, library, "2.0-1")
    folder = tmp_path_factory.mktemp("rpm")
    project = rpm.Project(folder, installed, rpm.rpmbuild("system"), library)
    for gpu in ("gfx1030", "gfx1100"):
        source.ship(f"{debian.KERNELS}/TensileLibrary_lazy_{gpu}.dat", b"next")
        project.ship(f"{rpm.KERNELS}/TensileLibrary_lazy_{gpu}.dat", b"next")
    source.build()
    files = "%{_libdir}/lib*\n%{_libdir}/rocblas"
    project.build(version="2.0", globals="%global kpack_arches gfx1030 gfx1100", files=files)
    run("createrepo_c", "--quiet", folder / "top/RPMS")
    return {"apt": index_debs(source.folder.parent), "dnf": folder / "top/RPMS"}


@pytest.fixture
def old(machine, released):
    machine.offer(machine.repository("1"), released[machine.manager])
    return machine


def code_on(machine):
    """The processors for which the host has both its archive and its loose file."""
    archives, loose = (
        {path.stem.rpartition("_")[2] for path in machine.root.rglob(pattern)}
        for pattern in ("*work*_gfx*.kpack", "TensileLibrary_lazy_*.dat")
    )
    assert archives == loose
    return archives


def test_select_narrows_an_old_host_and_undoes_that(old):
    old.run("install", HOST[old.manager])
    assert code_on(old) == BUILT
    said = old.select("-y", "gfx1031").stderr
    assert "gfx1031 gets gfx1030's code" in said and "there is no code" not in said
    assert code_on(old) == {"gfx1030"}
    report = old.doctor("gfx1031")
    assert [result["processor"] for result in report["results"]] == ["gfx1030"] * 2
    assert report["other_gpus_bytes"] == 0
    old.select("-y", "--undo")
    assert code_on(old) == BUILT and "kpack-gfx-selection" not in old.installed


def test_an_old_host_that_comes_later_follows_a_new_selection(old):
    old.select("-y", "gfx1031", "gfx1100")
    old.run("install", HOST[old.manager])
    assert code_on(old) == {"gfx1030", "gfx1100"}


@pytest.mark.parametrize("has_chosen", [False, True])
def test_an_upgrade_from_an_old_host(old, successor, has_chosen):
    if has_chosen:
        old.select("-y", "gfx1100")
    old.run("install", HOST[old.manager])
    old.offer(successor[old.manager])
    # The old package of the dropped GPU breaks every newer host, so apt must be free to remove it.
    needs_removal = old.manager == "apt" and not has_chosen
    old.run("full-upgrade" if needs_removal else "upgrade")
    old.run("autoremove")
    assert old.installed[HOST[old.manager]].startswith("2.0")
    assert code_on(old) == ({"gfx1100"} if has_chosen else {"gfx1030", "gfx1100"})


@pytest.mark.parametrize("released", ["0.1"], indirect=True)
def test_what_release_0_1_left_without_code_is_mended(old):
    choice = {"apt": [STORED["0.1"] / "selection-gfx1031.deb"], "dnf": ["kpack-gfx1031", "*-none"]}
    old.run("install", *choice[old.manager], HOST[old.manager])
    assert not code_on(old)
    old.follow_advice("gfx1031")
    assert code_on(old) == {"gfx1030"}


@pytest.mark.parametrize("release", list(STORED))
def test_an_old_selection_holds_for_a_new_host(apt, release):
    apt("install", STORED[release] / "selection-gfx1031.deb", "libtop")
    apt.has(["gfx1031"], ["gfx90a", "gfx1100"])


@pytest.mark.parametrize("released", ["0.2"], indirect=True)
def test_old_selectors_bring_too_much_until_the_doctor_is_obeyed(dnf, released):
    dnf.offer(dnf.repository("1"), released["dnf"])
    dnf.run("install", "kpack-gfx1100", "libtop", "work")
    assert {"libbase-gfx90a", "libbase-gfx1100"} < set(dnf.installed)
    assert dnf.doctor("gfx1100")["commands"] == ["kpack-pkg select gfx1100"]
    dnf.follow_advice("gfx1100")
    devices = ["libbase-gfx1100", "libtop-gfx11-generic", "work-gfx1100"]
    assert sorted(name for name in dnf.installed if "-gfx" in name) == [
        "kpack-gfx-selection",
        *devices,
    ]
    assert dnf.doctor("gfx1100")["commands"] == []
