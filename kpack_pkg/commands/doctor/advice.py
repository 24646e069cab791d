"""Add what a set of packages knows to the doctor's findings, and work out the cure.

A command names only packages that a host's relations or its marker vouch for, each at the host's
version. A file that belongs to no package gets no command at all.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from kpack_pkg.commands.doctor.code_for_gpu import CodeStatus, as_siblings_code
from kpack_pkg.commands.doctor.diagnosis import Diagnosis, Status
from kpack_pkg.gpu.choice import needed_processors
from kpack_pkg.gpu.table import siblings_of
from kpack_pkg.gpu.targets import Target
from kpack_pkg.hip.runtime import Abilities
from kpack_pkg.installed import wanted as plan
from kpack_pkg.installed.database import Database, PackageId
from kpack_pkg.installed.hosts import InstalledHost, hosts_in, needs
from kpack_pkg.installed.managers import Manager
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package


class Adviser:
    """For the packages that are installed in `root`. With no root, they are unpacked files."""

    def __init__(self, manager: Manager, database: Database, root: str | None) -> None:
        self._manager, self._database, self._root = manager, database, root
        self.hosts = hosts_in(database)
        if root is not None and self.hosts:
            self.hosts = hosts_in(database, manager.offers_for_advice(root, database))
        self._to_install: dict[str, None] = {}
        self._to_reinstall: dict[str, None] = {}
        self.hints: dict[str, None] = {}

    @classmethod
    def for_files(cls, manager: Manager, packages: Sequence[Package]) -> Adviser:
        return cls(manager, Database(frozenset(map(PackageId.of, packages)), packages), None)

    def _locations(self, ids: Collection[PackageId]) -> set[str]:
        """Where these packages' files are, spelled as the doctor finds them."""
        if self._root is None:
            unpacked = [item for item in self._database.ours if PackageId.of(item) in ids]
            paths = [os.path.join(item.root, path) for item in unpacked for path in item.paths]
        else:
            listed = self._manager.files(self._root, ids) if ids else []
            paths = [os.path.join(self._root, path.lstrip("/")) for path in listed]
        real = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}
        return {os.path.join(real[os.path.dirname(p)], os.path.basename(p)) for p in paths}

    def host_of(self, binary: Diagnosis, is_in_place: bool) -> InstalledHost | None:
        """A copy of a binary has the same marker, but no package can mend it."""
        named = [host for host in self.hosts if host.name == binary.host]
        if is_in_place and len(named) == 1:
            return named[0]
        owners = (h for h in named if binary.path in self._locations([PackageId.of(h.package)]))
        return next(owners, named[0] if named and is_in_place else None)

    def has_files_in(self, host: InstalledHost, folder: str) -> bool:
        ids = [PackageId.of(host.package), *(piece.id for piece in host.installed.values())]
        return any(path.startswith(os.path.join(folder, "")) for path in self._locations(ids))

    def treat(self, item: Diagnosis, host: InstalledHost, calls_bridge: bool) -> Diagnosis:
        """Note the cure for one finding. Return it, corrected by what the packages know."""
        processor = item.gpu.partition(":")[0]
        is_borrowed = item.status is Status.OK and item.processor in siblings_of(processor)
        bridge = self._bridge(host)
        if is_borrowed and calls_bridge and bridge and _is_older(bridge.version):
            detail = f"a sibling's code takes {bridge.name} {names.BRIDGE_VERSION} or later"
            self._to_install[self._unversioned(bridge)] = None
            return item._replace(status=Status.NO_BRIDGE, detail=detail)
        if item.status is Status.NO_BRIDGE and bridge:
            self._to_reinstall[self._manager.exact(bridge)] = None
        elif item.status is Status.NO_BRIDGE:
            absent = PackageId(self._manager.BRIDGE, host.package.architecture, "")
            self._to_install[self._unversioned(absent)] = None
        elif item.status is Status.NOT_INSTALLED and item.processor:
            wanted = _holders(host, item.processor)
            if not wanted:  # a marker of the first release does not say what was built
                return item._replace(status=Status.NOT_BUILT)
            self._fetch(host, wanted)
        elif item.status in (Status.OTHER_BUILD, Status.DAMAGED):
            self._to_reinstall[self._manager.exact(PackageId.of(host.package))] = None
            self._fetch(host, _holders(host, item.processor) if item.processor else ())
        return item

    def treat_debug_archive(self, item: Diagnosis, host: InstalledHost) -> bool:
        """Return whether a debug package holds it. RPM may have one for a whole source package."""
        endings = names.debug_packages("")
        debug = sorted(package for package in self._database.ids if package.name.endswith(endings))
        debug.sort(key=lambda package: not package.name.startswith(host.name))
        path = os.path.realpath(item.path)
        owner = next((package for package in debug if path in self._locations([package])), None)
        if owner:
            word = self._manager.exact(owner._replace(version=host.version))
            (self._to_reinstall if owner.version == host.version else self._to_install)[word] = None
        return owner is not None

    def _bridge(self, host: InstalledHost) -> PackageId | None:
        slot = self._manager.BRIDGE, host.package.architecture
        return next((package for package in self._database.ids if package.slot == slot), None)

    def _unversioned(self, package: PackageId) -> str:
        return self._manager.exact(package._replace(version=""))

    def _fetch(self, host: InstalledHost, wanted: Collection[str]) -> None:
        """Install them with what they need. One that is installed already has lost files."""
        missing = {name for name in host.with_needs(wanted) if not host.has(name)}
        for name in sorted({*missing, *wanted}):
            if host.in_other_versions and name not in host.offered:
                self.hints[plan.unavailable(host, name)] = None
                continue
            piece = host.pieces.get(name)
            architecture = piece.id.architecture if piece else host.package.architecture
            word = self._manager.exact(PackageId(name, architecture, host.version))
            (self._to_install if name in missing else self._to_reinstall)[word] = None

    def commands(self) -> Iterator[str]:
        for packages, again in ((self._to_install, False), (self._to_reinstall, True)):
            if packages:
                yield shlex.join(self._manager.install_command(packages, again))

    def removable(self, processors: Sequence[str]) -> set[str]:
        """The files that `select` would remove. There are none if it would refuse."""
        if self._root is None or self.hints or self._database.unfinished:
            return set()
        surplus = plan.surplus(self._manager.wishes(self.hosts, processors), self._database)
        gone = {package.name for package in surplus}
        staying = (item for item in self._database.ours if PackageId.of(item) not in surplus)
        if surplus.intersection(self._database.held) or any(needs(p) & gone for p in staying):
            return set()
        return self._locations(surplus)


def _holders(host: InstalledHost, processor: str) -> set[str]:
    """The package with this processor's files. A group provides the name, should we not know it."""
    if processor in host.packages:
        return {host.packages[processor]}
    if host.is_known_in_full:
        return host.packages_for(processor)
    return {names.package(host.name, processor)}


def _is_older(version: str) -> bool:
    """Than the bridge that we ask for. Its own versions are plain numbers in both formats."""

    def numbers(text: str) -> list[int]:
        return list(map(int, re.findall("[0-9]+", text.rpartition(":")[2].partition("-")[0])))

    return numbers(version) < numbers(names.BRIDGE_VERSION)


def by_relations(host: InstalledHost, gpu: Target) -> Diagnosis:
    """For a host with only loose files, which has no marker to say what it was built for."""
    found = Diagnosis(str(gpu), Status.NOT_BUILT, host.name, host.name, gpu.processor)
    needed = needed_processors(gpu.processor, host.packages)
    if not needed and host.is_known_in_full:
        return found
    if not needed:
        detail = f"if it was built for this GPU, {host.everything} brings the files"
        return found._replace(status=Status.NOT_INSTALLED, processor=None, detail=detail)
    is_there = host.has(host.packages[needed[0]])
    code = CodeStatus(Status.OK if is_there else Status.NOT_INSTALLED, needed[0])
    if code.processor in siblings_of(gpu.processor):
        code = as_siblings_code(code, Abilities())
    return found._replace(**code._asdict())
