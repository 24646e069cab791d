"""Which of an unpacked package's files each new package holds. It is the same in both formats.

A build moves a loose file to a device package under its own path. We cannot: the original
package, and its next version, have that path too and know nothing of ours. dpkg would lose the
file in a downgrade, and dnf would refuse the upgrade. So the file goes below the archives'
folder, and the host keeps a symlink to it. No path is then in two packages.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kpack_pkg.device_code.loose_files import folders_above, gpu_folders
from kpack_pkg.fs.tree import refuse_symlinks
from kpack_pkg.split.job import Job
from kpack_pkg.subpackages.manifest import manifest_path, write_manifest
from kpack_pkg.subpackages.package_set import PackageSet


class Member(NamedTuple):
    """A file, folder or link of a new package."""

    path: str
    origin: str | None = None  # the path in the original whose content, mode, owner and time it has
    link: str | None = None  # if it is a new symlink

    def content(self, root: str) -> str:
        return os.path.join(root, self.origin or self.path)


class NewPackage(NamedTuple):
    suffix: str | None  # None for the host
    members: Sequence[Member]
    is_debug: bool = False
    is_compressed: bool = False  # whether it has next to nothing but zstd archives


class WrittenPackage(NamedTuple):
    path: str
    name: str
    size: int
    installed_size: int
    is_debug: bool


class Original(ABC):
    """A finished package, unpacked at `root`. Each format has its own."""

    root: str
    name: str
    paths: Sequence[str]  # of all its members, in their order
    fixed: Collection[str]  # those that must stay where they are, such as configuration files
    libdir: str
    debug_tag: str
    installed_size: int

    @abstractmethod
    def write(self, new: NewPackage, packages: PackageSet, folder: str) -> WrittenPackage:
        """Several threads may call this at once."""

    @abstractmethod
    def also_needed(self, packages: PackageSet) -> list[str]:
        """The packages of kpack-pkg itself that the new host depends on."""


def move_loose_files(packages: PackageSet, job: Job) -> tuple[PackageSet, dict[str, str]]:
    """Return the set with those in their new places, and each one's old path -> its new one."""
    root, archive_dir = job.request.tree, job.request.archive_dir
    moved = {
        path: os.path.normpath(f"{archive_dir}/{packages.host}/{path}")
        for path in packages.loose
        if not os.path.islink(os.path.join(root, path))  # these stay, and lead through the others
    }
    for old, new in moved.items():
        refuse_symlinks(root, new)
        os.makedirs(os.path.dirname(os.path.join(root, new)), exist_ok=True)
        os.link(os.path.join(root, old), os.path.join(root, new))
    devices = {
        suffix: device._replace(loose=[moved[path] for path in device.loose if path in moved])
        for suffix, device in packages.devices.items()
    }
    packages = packages._replace(devices=devices)
    packages = packages._replace(manifest=manifest_path(packages, archive_dir))
    write_manifest(packages, root, lambda _: root)
    return packages, moved


def new_packages(
    original: Original, packages: PackageSet, moved: dict[str, str], unneeded: Collection[str]
) -> list[NewPackage]:
    gone = _with_emptied_folders(original.paths, unneeded)
    host = [
        Member(path, path, _link(path, moved[path]) if path in moved else None)
        for path in original.paths
        if path not in gone
    ]
    if packages.manifest:
        host.append(Member(packages.manifest))
    found = [NewPackage(None, host)]
    came_from = {new: old for old, new in moved.items()}
    for suffix in packages.suffixes:
        device = packages.devices.get(suffix)
        if device is None:
            found.append(NewPackage(suffix, []))
            continue
        members = [*map(Member, device.archives), *(Member(p, came_from[p]) for p in device.loose)]
        is_compressed = packages.is_compressed and not device.loose
        found.append(NewPackage(suffix, members, is_compressed=is_compressed))
        if device.debug_archives:
            members = list(map(Member, device.debug_archives))
            found.append(NewPackage(suffix, members, True, packages.is_compressed))
    return found


def _link(path: str, target: str) -> str:
    """Relative only within one top-level folder, since /lib may be /usr/lib."""
    if path.partition("/")[0] != target.partition("/")[0]:
        return f"/{target}"
    return os.path.relpath(f"/{target}", os.path.dirname(f"/{path}"))


def _with_emptied_folders(paths: Iterable[str], files: Collection[str]) -> set[str]:
    emptied = {folder for path in files for folder in gpu_folders(path)}
    staying = (path for path in paths if path not in files and path not in emptied)
    return {*files, *emptied} - {folder for path in staying for folder in folders_above(path)}
