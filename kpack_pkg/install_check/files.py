"""Faults in the files of a set of packages."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from kpack_pkg.base.errors import shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.device_code.audit import CheckedBinary
from kpack_pkg.device_code.loose_files import LooseRules
from kpack_pkg.fs.links import folders_above
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.table import chip_of
from kpack_pkg.gpu.targets import is_real_processor
from kpack_pkg.install_check.split_code import SplitCode
from kpack_pkg.package_files import names
from kpack_pkg.package_files.manifest import is_manifest
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import names_in, without_alternative

_DOCUMENTATION = ("usr/share/doc/", "usr/share/lintian/", "usr/share/bug/", "usr/share/licenses/")


def temporary_files(package: Package) -> Iterator[str]:
    for path in package.listing.scratch:
        yield f"{package.name} has /{shown(path)}, which an interrupted run left"


def file_conflicts(code: SplitCode) -> Iterator[str]:
    """Find the paths that a device package shares with one that is installed beside it."""
    required = {r.plain_name for r in without_alternative(code.consumer.relations.requires)}
    dependencies = [package for package in code.companions if package.name in required]
    owners: dict[str, Package] = {}
    for package in (code.consumer, *dependencies):
        owners.update(dict.fromkeys(package.paths, package))
    reported = set()
    for device in code.device_packages:
        for path in sorted(device.paths):
            other = owners.setdefault(path, device)
            if other.name == device.name or (device.name, other.name) in reported:
                continue
            if device.kind == "rpm" and device.content(path) == other.content(path):
                continue  # rpm lets packages share a file that is the same in both
            reported.add((device.name, other.name))
            first, second = sorted([device.name, other.name])
            yield (
                f"{first} and {second} both have /{shown(path)}, so they cannot be "
                "installed together; leave it in only one"
            )


def unreadable_code(code: SplitCode) -> Iterator[str]:
    """Find code that not everyone who can use the library can read."""
    manifests = filter(is_manifest, code.consumer.listing.files)
    if _first_private(code.consumer, [binary.path for binary in code.binaries] or manifests):
        return
    for holder, paths in code.files.items():
        if path := _first_private(holder, paths):
            yield (
                f"{holder.name}: not every user can read /{shown(path)}; "
                "give it mode 644, and the folders above it 755"
            )


def _first_private(package: Package, paths: Iterable[str]) -> str | None:
    """Return the first of `paths` that not every user can read."""

    @cache
    def allows(path: str, permission: int) -> bool:
        return bool(os.lstat(os.path.join(package.root, path)).st_mode & permission)

    for path in paths:
        is_reached = all(allows(folder, stat.S_IXOTH) for folder in folders_above(path))
        if not (is_reached and allows(path, stat.S_IROTH)):
            return path
    return None


def unused_archives(
    packages: Sequence[Package], binaries: Sequence[CheckedBinary], reporter: Reporter
) -> Iterator[str]:
    """Find the device packages whose archives no binary of the set would load."""
    used: set[str] = set()
    for binary in binaries:
        used.update(location.path for location in binary.reach.unreadable)
        for location, archive in binary.reach.archives.items():
            if binary.marker.kernel_name in archive.binaries:
                used.add(location.path)
    for device in packages:
        for path in device.listing.files:
            host = _host_of_archive(device, path)
            if host is None or os.path.abspath(os.path.join(device.root, path)) in used:
                continue
            versions = {package.version for package in packages if package.name == host}
            if not versions:
                yield f"the set has GPU code of {host}, but not that package; name it too"
            elif device.version not in versions:
                reporter.warn(
                    f"{device.name} {device.version} is not checked, "
                    f"as the set has no {host} of that version"
                )
            else:
                yield (
                    f"{device.name} has code for binaries that no package holds, in "
                    f"/{shown(path)}; name their package too, or exclude them from the split"
                )
            break


def _host_of_archive(device: Package, path: str) -> str | None:
    """Return H, if the package H-SUFFIX has an archive whose name starts with `H_`."""
    name, _, rest = os.path.basename(path).partition("_")
    while rest.endswith(".kpack"):  # the name of an RPM may have underscores too
        if device.name.startswith(f"{name}-"):
            return name
        more, _, rest = rest.partition("_")
        name += f"_{more}"
    return None


def missing_hosts(packages: Sequence[Package]) -> Iterator[str]:
    """Find the hosts whose H-gfx-all is in the set without them. Loose files name no host."""
    present = {package.name for package in packages}
    for package in packages:
        host = package.name.removesuffix(f"-{ALL}")
        required = (relation.name for relation in names_in(package.relations.requires))
        if host not in present and any(name.startswith(f"{host}-") for name in required):
            yield f"the set has GPU code of {host}, but not that package; name it too"


def files_of_other_gpus(host_name: str, device: Package) -> Iterator[str]:
    """Find what lies in one processor's package, but is named for another processor."""
    suffix = device.name.removeprefix(f"{host_name}-")
    for path in device.listing.files if is_real_processor(suffix) else ():
        if path.endswith(".kpack"):
            owner: str | None = path.removesuffix(".kpack").rpartition("_")[2]
        else:
            owner = LooseRules().owner(path)
        if owner and is_real_processor(owner) and chip_of(owner) != chip_of(suffix):
            yield f"{device.name} has /{shown(path)}, which is for another GPU; build it again"
            return


def declared_device_packages(
    host: Package, companions: Sequence[Package]
) -> dict[str, Package | None]:
    """Return the device packages that the host's relations name, with None for a missing one.

    This is all that can be known of a host with loose files and no manifest.
    """
    by_name = {p.name: p for p in companions if p.version == host.version}
    everything = by_name.get(names.package(host.name, ALL))
    relations = everything.relations.requires if everything else host.relations.requires
    return {
        relation.plain_name: by_name.get(relation.plain_name)
        for relation in names_in(relations)
        if relation.name.startswith(f"{host.name}-") and relation.version == host.version
    }


def loose_files_in(device: Package) -> list[str]:
    paths = (path for path in device.paths if not path.startswith(_DOCUMENTATION))
    return [path for path in paths if not path.endswith(".kpack")]


def missing_device_packages(host: Package, devices: dict[str, Package | None]) -> Iterator[str]:
    """Find those of `declared_device_packages` that are not in the set, or bring no file."""
    for name, device in devices.items():
        if device is None:
            yield f"{host.name} needs {name} {host.version}, which the set lacks; name it too"
            continue
        has_files = any(not path.startswith(_DOCUMENTATION) for path in device.paths)
        needs_another = any(r.plain_name in devices for r in names_in(device.relations.requires))
        if not (has_files or needs_another):
            yield f"{name} holds no GPU code; build it again"
