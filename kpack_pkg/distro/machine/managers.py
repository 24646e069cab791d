"""Which package manager a tree belongs to, and what to tell it."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterable, Sequence

from kpack_pkg.distro import names
from kpack_pkg.distro.package import Package
from kpack_pkg.errors import KpackError

APT, DNF = "apt", "dnf"
_DATABASES = {APT: ["var/lib/dpkg/status"], DNF: ["usr/lib/sysimage/rpm", "var/lib/rpm"]}


def manager_of(root: str) -> str | None:
    """By the database that it has. Debian's comes first: its users may have rpm as a mere tool."""
    for manager, paths in _DATABASES.items():
        for path in (os.path.join(root, path) for path in paths):
            if (
                os.listdir(path)
                if os.path.isdir(path)
                else os.path.isfile(path) and os.path.getsize(path)
            ):
                return manager
    return None


def own_manager() -> str:
    usable = [name for name, program in ((APT, "apt-get"), (DNF, "dnf")) if shutil.which(program)]
    if not usable:
        raise KpackError("this needs apt-get or dnf, and found neither")
    return next((name for name in usable if name == manager_of("/")), usable[0])


def installed_in(root: str) -> list[Package]:
    manager = manager_of(root)
    if manager == APT and shutil.which("dpkg-query"):
        from kpack_pkg.distro.machine import apt  # python-debian is not there on RPM systems

        return apt.installed(root)
    if manager == DNF and shutil.which("rpm"):
        from kpack_pkg.distro.machine import dnf

        return dnf.installed(root)
    return []


def guess_manager(roots: Sequence[str], search_paths: Iterable[str]) -> str:
    """For advice. Each format has its own folder for archives."""
    hints = [
        APT if "-linux-" in p else DNF if "lib64/" in p else None for p in sorted(search_paths)
    ]
    return next(filter(None, [*map(manager_of, roots), *hints, manager_of("/")]), APT)


def install_command(manager: str, packages: Iterable[str], again: bool = False) -> str:
    verb = ["install"]
    if again:
        verb = ["install", "--reinstall"] if manager == APT else ["reinstall"]
    return shlex.join([manager, *verb, *dict.fromkeys(packages)])


def bridge_package(manager: str) -> str:
    return names.DEBIAN_BRIDGE if manager == APT else names.RPM_BRIDGE
