"""Four releases of two split libraries, and machines that get them through real apt and dnf.

libtop depends on libbase, and has only generic code for the newer GPUs.
"""

import shutil

import pytest

from tests.support import debian, forge, rpm
from tests.support.machines import AptMachine, DnfMachine, index_debs
from tests.support.sharing import shared_fixture
from tests.support.tools import run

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


@shared_fixture
def debs(tmp_path_factory, installed, build):
    releases = {}
    for version, (_, groups) in RELEASES.items():
        source = debian.Source(tmp_path_factory.mktemp("deb"), installed, version=f"{version}-1")
        needs = "Depends: libbase (= ${binary:Version}), $"
        top = debian.stanza("libtop").replace("Depends: $", needs)
        source.write("debian/control", debian.SOURCE + debian.stanza("libbase") + top)
        source.rules("override_dh_strip:\noverride_dh_dwz:\noverride_dh_makeshlibs:")
        settings = f"Group: {groups}\n" * bool(groups)
        fat = {}
        for host, _, fat[host] in libraries(build, version):
            source.ship(f"{debian.LIBDIR}/{host}.so", fat[host], host)
            source.write(f"debian/{host}.kpack", settings)
        pool = tmp_path_factory.mktemp("pool")
        # dpkg-buildpackage would add only what takes time here: a clean-up, and records.
        source.run("dh", "binary", "--with", "kpack", DEB_RULES_REQUIRES_ROOT="no")
        for path in source.folder.parent.glob("*.deb"):
            shutil.copy(path, pool)
        releases[version] = index_debs(pool), fat
    return releases


@shared_fixture
def rpms(tmp_path_factory, installed, build):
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
            )
            fields = {**rpm.ALONE, "requires": "Requires: libbase"} if is_top else {"globals": ""}
            built = project.build(name=host, version=version, files="/usr/lib64/*.so", **fields)
            for package in built.values():
                shutil.copy(package.path, repository)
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
