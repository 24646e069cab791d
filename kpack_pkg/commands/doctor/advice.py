"""Add what a set of packages knows to the doctor's diagnoses, and work out the cures.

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
from kpack_pkg.gpu.targets import Target, sort_names
from kpack_pkg.hip.runtime import Abilities
from kpack_pkg.installed.database import Database, PackageId
from kpack_pkg.installed.hosts import InstalledHost, hosts_in, required_names
from kpack_pkg.installed.managers import Manager
from kpack_pkg.installed.wanted import describe_unavailable, surplus, wanted_packages
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package
from kpack_pkg.subpackages.earlier_releases import is_selector, selected_processor
from kpack_pkg.subpackages.selection import chosen_by


class Adviser:
    """Collects the cures for the packages in `root`. With no root, they are unpacked files."""

    def __init__(self, manager: Manager, database: Database, root: str | None) -> None:
        self._manager, self._database, self._root = manager, database, root
        self.hosts = hosts_in(database)
        if root is not None and self.hosts:
            self.hosts = hosts_in(database, manager.offers_for_advice(root, database))
        self._to_install: dict[str, None] = {}
        self._to_reinstall: dict[str, None] = {}
        self._to_select: set[str] = set()
        self.hints: dict[str, None] = {}

    @classmethod
    def for_files(cls, manager: Manager, packages: Sequence[Package]) -> Adviser:
        return cls(manager, Database(frozenset(map(PackageId.of, packages)), packages), None)

    def host_of(self, binary: Diagnosis, is_in_place: bool) -> InstalledHost | None:
        """Return a binary's host. A copy has the same marker, but no package can mend that."""
        named = [host for host in self.hosts if host.name == binary.host]
        if is_in_place and len(named) == 1:
            return named[0]
        for host in named:
            if binary.path in self._files_of([PackageId.of(host.package)]):
                return host
        return named[0] if named and is_in_place else None

    def has_files_in(self, host: InstalledHost, folder: str) -> bool:
        ids = [PackageId.of(host.package), *(device.id for device in host.installed.values())]
        return any(path.startswith(os.path.join(folder, "")) for path in self._files_of(ids))

    def find_cure(self, diagnosis: Diagnosis, host: InstalledHost, calls_bridge: bool) -> Diagnosis:
        """Note the cure for one diagnosis. Return it, corrected by what the packages know."""
        status, processor = diagnosis.status, diagnosis.gpu.partition(":")[0]
        runs_siblings_code = status is Status.OK and diagnosis.processor in siblings_of(processor)
        bridge = self._installed_bridge(host)
        if runs_siblings_code and calls_bridge and bridge and _knows_no_siblings(bridge.version):
            detail = f"a sibling's code takes {bridge.name} 0.2.0 or later"
            self._to_install[self._manager.exact(bridge._replace(version=""))] = None
            return diagnosis._replace(status=Status.NO_BRIDGE, detail=detail)
        if status is Status.NO_BRIDGE and bridge:
            self._to_reinstall[self._manager.exact(bridge)] = None
        elif status is Status.NO_BRIDGE:
            any_version = PackageId(self._manager.BRIDGE, host.package.architecture, "")
            self._to_install[self._manager.exact(any_version)] = None
        elif status is Status.NOT_INSTALLED and diagnosis.processor:
            packages = _packages_with_files(host, diagnosis.processor)
            if not packages:  # a marker of release 0.1 does not say what was built
                return diagnosis._replace(status=Status.NOT_BUILT)
            is_on_offer = not any(_has_left_the_archive(host, name) for name in packages)
            if is_on_offer and self._is_left_out_by_choice(host, packages):
                self._to_select.add(processor)
            else:
                self._fetch(host, packages)
        elif status in (Status.OTHER_BUILD, Status.DAMAGED):
            self._to_reinstall[self._manager.exact(PackageId.of(host.package))] = None
            if diagnosis.processor:
                self._fetch(host, _packages_with_files(host, diagnosis.processor))
        return diagnosis

    def find_debug_cure(self, archive: Diagnosis, host: InstalledHost) -> bool:
        """Note the cure for a faulty debug archive, and return whether a package holds it."""
        endings = names.debug_packages("")
        # RPM may have one debug package for a whole source package, so the name is only a hint.
        candidates = sorted(
            (package for package in self._database.ids if package.name.endswith(endings)),
            key=lambda package: (not package.name.startswith(host.name), package),
        )
        for package in candidates:
            if os.path.realpath(archive.path) in self._files_of([package]):
                words = self._to_reinstall if package.version == host.version else self._to_install
                words[self._manager.exact(package._replace(version=host.version))] = None
                return True
        return False

    def commands(self) -> Iterator[str]:
        if command := self._select_command():
            yield command
        for packages, again in ((self._to_install, False), (self._to_reinstall, True)):
            if packages:
                yield shlex.join(self._manager.install_command(packages, again))

    def removable(self, processors: Sequence[str]) -> set[str]:
        """Return the files that `select` would remove. There are none if it would refuse."""
        database = self._database
        if self._root is None or self.hints or database.unfinished:
            return set()
        unwanted = surplus(wanted_packages(self.hosts, processors), database)
        if unwanted.intersection(database.held):
            return set()
        unwanted_names = {package.name for package in unwanted}
        for package in database.gpu_packages:
            if PackageId.of(package) not in unwanted and required_names(package) & unwanted_names:
                return set()
        return self._files_of(unwanted)

    def _files_of(self, ids: Collection[PackageId]) -> set[str]:
        """Return these packages' files, with the links among their folders resolved."""
        if self._root is None:
            unpacked = [p for p in self._database.gpu_packages if PackageId.of(p) in ids]
            paths = [os.path.join(p.root, path) for p in unpacked for path in p.paths]
        else:
            listed = self._manager.files(self._root, ids) if ids else []
            paths = [os.path.join(self._root, path.lstrip("/")) for path in listed]
        real = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}
        return {os.path.join(real[os.path.dirname(p)], os.path.basename(p)) for p in paths}

    def _installed_bridge(self, host: InstalledHost) -> PackageId | None:
        slot = self._manager.BRIDGE, host.package.architecture
        return next((package for package in self._database.ids if package.slot == slot), None)

    def _fetch(self, host: InstalledHost, packages: Collection[str]) -> None:
        """Install these with what they need. One that is installed already has lost files."""
        missing = {name for name in host.with_needs(packages) if not host.has(name)}
        for name in sorted({*missing, *packages}):
            if _has_left_the_archive(host, name):
                self.hints[describe_unavailable(host, name)] = None
                continue
            known = host.candidates.get(name)
            architecture = known.id.architecture if known else host.package.architecture
            word = self._manager.exact(PackageId(name, architecture, host.version))
            (self._to_install if name in missing else self._to_reinstall)[word] = None

    def _is_left_out_by_choice(self, host: InstalledHost, packages: Collection[str]) -> bool:
        """Say whether the machine's choice of GPUs is why these device packages are missing.

        Installed by name, they would serve only this library, and only until it is regrouped.
        """
        selection = self._database.selection
        if self._root is None or all(map(host.has, packages)):
            return False
        if selection is None:
            return any(is_selector(package.name) for package in self._database.ids)
        wanted = wanted_packages([host], chosen_by(selection)).get(host, packages)
        return not host.with_needs(wanted).issuperset(packages)

    def _select_command(self) -> str | None:
        """Return the `select` that adds the GPUs which lack code, or replaces old selectors."""
        installed = (package.name for package in self._database.ids)
        old_selectors = list(filter(is_selector, installed)) if self._root else []
        if not (self._to_select or old_selectors):
            return None
        chosen = {*self._to_select, *filter(None, map(selected_processor, old_selectors))}
        if self._database.selection:
            chosen.update(chosen_by(self._database.selection) or ())
        return shlex.join(["kpack-pkg", "select", *(sort_names(chosen) or ["none"])])


def by_relations(host: InstalledHost, gpu: Target) -> Diagnosis:
    """Judge a host with only loose files, which has no marker to say what it was built for."""
    diagnosis = Diagnosis(str(gpu), Status.NOT_BUILT, host.name, host.name, gpu.processor)
    needed = needed_processors(gpu.processor, host.packages)
    if not needed and host.is_known_in_full:
        return diagnosis
    if not needed:
        detail = f"if it was built for this GPU, {host.everything} brings the files"
        return diagnosis._replace(status=Status.NOT_INSTALLED, processor=None, detail=detail)
    is_installed = host.has(host.packages[needed[0]])
    code = CodeStatus(Status.OK if is_installed else Status.NOT_INSTALLED, needed[0])
    if code.processor in siblings_of(gpu.processor):
        code = as_siblings_code(code, Abilities())
    return diagnosis._replace(**code._asdict())


def _packages_with_files(host: InstalledHost, processor: str) -> set[str]:
    """Name the packages with a processor's files. A group that we do not know provides its name."""
    if processor in host.packages:
        return {host.packages[processor]}
    if host.is_known_in_full:
        return host.packages_for(processor)
    return {names.package(host.name, processor)}


def _has_left_the_archive(host: InstalledHost, name: str) -> bool:
    return bool(host.offered_in_other_versions) and name not in host.offered


def _knows_no_siblings(bridge_version: str) -> bool:
    """Say whether this is a bridge of release 0.1. Its versions are plain numbers."""
    upstream = bridge_version.rpartition(":")[2].partition("-")[0]
    return list(map(int, re.findall("[0-9]+", upstream))) < [0, 2]
