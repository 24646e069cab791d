"""Which package manager a tree belongs to, and what we need of each."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterable
from typing import Protocol

from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.installed import dnf
from kpack_pkg.installed.database import Change, Database, PackageId, Step
from kpack_pkg.installed.hosts import Candidate
from kpack_pkg.installed.wanted import Choice

APT, DNF = "apt", "dnf"
_READERS = {APT: "dpkg-query", DNF: "rpm"}


class Manager(Protocol):
    """The modules apt and dnf each have these."""

    BRIDGE: str  # the name of its package

    def installed(self, root: str | None = None) -> Database:
        """Read the database of the tree at `root`, or else the one that the manager works on."""

    def files(self, root: str, packages: Collection[PackageId]) -> list[str]:
        """List the paths that these installed packages hold."""

    def offers_for_advice(self, root: str, database: Database) -> list[Candidate]:
        """Return the device packages on offer, as far as that is known without the network."""

    def steps(
        self, database: Database, choice: Choice, scratch: str, reporter: Reporter
    ) -> list[Step]:
        """Plan the commands that make the choice. They may use files in the folder `scratch`."""

    def simulate(self, step: Step, database: Database) -> Change:
        """Ask what a step would do, and change nothing."""

    def exact(self, package: PackageId) -> str:
        """Return the word by which a command asks for this very package."""

    def install_command(self, packages: Iterable[str], again: bool) -> list[str]:
        """Return a command for the user to run, which removes nothing."""


def manager_named(name: str) -> Manager:
    if name == APT:
        from kpack_pkg.installed import apt

        return apt
    return dnf


def manager_of(root: str) -> str | None:
    """Name the manager whose database the tree has. Debian's users may have rpm as a mere tool."""
    status = os.path.join(root, "var/lib/dpkg/status")
    if os.path.isfile(status) and os.path.getsize(status):
        return APT
    return DNF if dnf.database_in(root) else None


def readable_manager_of(root: str) -> Manager | None:
    """Return the manager of the tree, if it has one and this machine can read its database."""
    name = manager_of(root)
    return manager_named(name) if name and shutil.which(_READERS[name]) else None


def own_manager() -> str:
    usable = [name for name, program in ((APT, "apt-get"), (DNF, "dnf")) if shutil.which(program)]
    if not usable:
        raise KpackError("this needs apt-get or dnf, and found neither")
    return next((name for name in usable if name == manager_of("/")), usable[0])
