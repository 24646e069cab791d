"""Releases of one library, with the relations that a build would give them.

The packages are made directly, which takes a hundredth of a build's time. The last check of every
real build requires these same relations. Each file holds the number of its release:

    lib/ARCHITECTURE/host                                       the library
    lib/ARCHITECTURE/kpack/NUMBER_PROCESSOR.kpack               an archive
    lib/ARCHITECTURE/rocblas/library/table_PROCESSOR.dat        a loose file
    packages/NAME_ARCHITECTURE                                  shows that the package is installed
"""

import shutil
from typing import NamedTuple

from kpack_pkg.device_code.loose_files import Loose
from kpack_pkg.device_code.per_processor import plan_devices
from kpack_pkg.formats.archive import Row
from kpack_pkg.gpu.groups import Grouping, parse_groups
from kpack_pkg.subpackages import debian, rpm
from kpack_pkg.subpackages.package_set import PackageSet, device_packages, promised_packages
from tests.support.debian import MAINTAINER
from tests.support.finished import write_files
from tests.support.machines import index_debs
from tests.support.tools import run

NATIVE = {"deb": "amd64", "rpm": "x86_64"}
ISA = {"x86_64": "(x86-64)", "i686": "(x86-32)"}


class Release(NamedTuple):
    number: int
    built: tuple
    group: str = ""
    is_fat: bool = False
    has_loose_files: bool = False
    knows_kpack: bool = True  # a fat release from before the first split does not
    earlier_group: str = ""  # the packager still names one that an earlier release had

    @property
    def version(self):
        return f"{self.number}-1"

    @property
    def groups(self):
        return parse_groups([self.group])


def loose_file(architecture, processor):
    return f"lib/{architecture}/rocblas/library/table_{processor}.dat"


def split_packages(release, architecture):
    rows = {name: [Row("host#0", name, 0, 1)] for name in release.built}
    loose = {loose_file(architecture, name): name for name in release.built}
    owners = loose if release.has_loose_files else {}
    archive = f"lib/{architecture}/kpack/{release.number}_{{}}.kpack".format
    devices = plan_devices(rows, Loose(owners), owners, {}, archive)
    return PackageSet("host", device_packages(devices, Grouping(release.groups)))


def files_by_package(release, architecture):
    packages = split_packages(release, architecture)
    files = {"host": [f"lib/{architecture}/host"]}
    if release.is_fat:
        files["host"] += packages.loose
    else:
        files["host-gfx-all"] = []
        for suffix, device in packages.devices.items():
            files[packages.name(suffix)] = [*device.archives, *device.loose]
    content = str(release.number).encode()
    return {
        name: dict.fromkeys([*paths, f"packages/{name}_{architecture}"], content)
        for name, paths in files.items()
    }


def debian_relations(release, architecture):
    if not release.knows_kpack:
        return {"host": {}}
    if not release.is_fat:
        host = debian.DebianHost(release.version)
        return debian.render(split_packages(release, architecture), host)
    loose = release.built if release.has_loose_files else ()
    host = debian.DebianHost(release.version, None, loose, parse_groups([release.earlier_group]))
    return debian.render(PackageSet("host"), host)


def rpm_relations(release, architecture):
    """Odd releases are in the declared form, and even ones in the generated form."""
    if not release.knows_kpack:
        return {"host": {}}
    packages = split_packages(release, architecture)
    if release.number % 2:
        packages = promised_packages("host", release.built, Grouping(release.groups))
    obsolete = list(parse_groups([release.earlier_group]))
    host = rpm.RpmHost(release.version, ISA[architecture], obsolete, release.is_fat)
    return rpm.render(packages, host)


def publish(release, kind, architectures, folder):
    """Make a repository that has only this release."""
    folder.mkdir()
    for architecture in architectures:
        (_write_debs if kind == "deb" else _write_rpms)(release, architecture, folder)
    if kind == "deb":
        return index_debs(folder)
    run("createrepo_c", "--quiet", "--no-database", folder)
    return folder


def _write_debs(release, architecture, folder):
    relations = debian_relations(release, architecture)
    for name, files in files_by_package(release, architecture).items():
        fields = {
            "Package": name,
            "Version": release.version,
            "Architecture": architecture,
            "Multi-Arch": "same",
            "Maintainer": MAINTAINER,
            **{key: ", ".join(texts) for key, texts in relations[name].items() if texts},
            "Description": "x",
        }
        control = "".join(f"{key}: {value}\n" for key, value in fields.items())
        tree = write_files(folder / "tree", {"DEBIAN/control": control.encode(), **files})
        (tree / "DEBIAN").chmod(0o755)
        run("dpkg-deb", "-Znone", "--root-owner-group", "--build", tree, folder)
        shutil.rmtree(tree)


def _write_rpms(release, architecture, folder):
    relations, work = rpm_relations(release, architecture), folder / "work"
    lines = [
        "%global __spec_install_post %{nil}\n%global debug_package %{nil}",
        f"Name: source\nVersion: {release.number}\nRelease: 1\nSummary: x\nLicense: MIT",
        f"%description\n%install\nmkdir -p %{{buildroot}}; cp -a {work}/tree/. %{{buildroot}}",
    ]
    for name, files in files_by_package(release, architecture).items():
        write_files(work / "tree", files)
        lines += [f"%package -n {name}\nSummary: x\nAutoReqProv: no"]
        lines += (f"{tag}: {text}" for tag, texts in relations[name].items() for text in texts)
        lines += [f"%description -n {name}\n%files -n {name}", *(f"/{path}" for path in files)]
    (work / "source.spec").write_text("\n".join(lines) + "\n")
    options = [f"--define=_topdir {work}", f"--define=_rpmdir {folder}", f"--target={architecture}"]
    run("rpmbuild", "-bb", "--nodeps", *options, work / "source.spec", env={"HOME": str(work)})
    shutil.rmtree(work)
