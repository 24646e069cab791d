"""The hosts that a machine has, and which of their packages serves which processor.

A device package may not be installed, so there are no files to go by. A host's own relations
name its packages.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kpack_pkg.gpu.choice import needed_processors
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.installed.database import Database, PackageId
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import ANY_ARCHITECTURE, Package
from kpack_pkg.package_files.relations import without_alternative
from kpack_pkg.subpackages.earlier_releases import has_earlier_relations, packages_by_selector
from kpack_pkg.subpackages.selection import CodeDependency, read_code_dependency


class Candidate(NamedTuple):
    """A package, installed or on offer, that may be a device package or H-gfx-all."""

    id: PackageId
    provides: Collection[str]
    requires: Collection[str]  # with no alternative

    @classmethod
    def of(cls, package: Package) -> Candidate:
        provides = {relation.name for relation in package.relations.provides}
        return cls(PackageId.of(package), provides, required_names(package))


def required_names(package: Package) -> set[str]:
    """Return the names that a package requires with no alternative."""
    return {relation.plain_name for relation in without_alternative(package.relations.requires)}


def _code_dependencies(package: Package) -> list[CodeDependency]:
    """Return its dependencies on its own device packages. A consumer may have a host's too."""
    dependencies = filter(None, map(read_code_dependency, package.relations.requires))
    return [d for d in dependencies if d.package.name.startswith(f"{package.name}-")]


class InstalledHost:
    """A host, with those of its device packages that are installed or can be."""

    def __init__(
        self, package: Package, installed: Sequence[Candidate], offers: Sequence[Candidate]
    ) -> None:
        self.package, self.name, self.version = package, package.name, package.version
        self.everything = names.package(self.name, ALL)
        self.dependencies = _code_dependencies(package)
        # processor -> the package to install for it
        self.packages = packages_by_selector(package)
        for dependency in self.dependencies:
            self.packages.setdefault(dependency.processor, dependency.package.plain_name)
        # A Debian host that release 0.1 or 0.2 built without selectors does not.
        self.names_its_packages = bool(self.packages)

        self.installed = {c.id.name: c for c in installed if self._is_device_package(c)}
        offers = list(filter(self._is_device_package, offers))
        self.offered = {c.id.name: c for c in offers if c.id.version == self.version}
        self.offered_in_other_versions = {c.id.name for c in offers} - self.offered.keys()
        self.candidates = {**self.installed, **self.offered}
        if not self.names_its_packages:
            for name, candidate in self.candidates.items():
                self.packages.update(dict.fromkeys(self._processors_named_by(candidate), name))

    def _processors_named_by(self, candidate: Candidate) -> set[str]:
        parts = filter(None, map(names.split_package, {candidate.id.name, *candidate.provides}))
        return {suffix for host, suffix in parts if host == self.name and suffix != ALL}

    def _is_device_package(self, candidate: Candidate) -> bool:
        if candidate.id.architecture not in (self.package.architecture, *ANY_ARCHITECTURE):
            return False
        if candidate.id.name in (self.everything, *self.packages.values()):
            return True
        return not self.names_its_packages and bool(self._processors_named_by(candidate))

    @property
    def is_known_in_full(self) -> bool:
        """Whether we know of every processor that it was built for."""
        if self.names_its_packages:
            return True
        everything = self.candidates.get(self.everything)
        return everything is not None and self.candidates.keys() >= set(everything.requires)

    def has(self, name: str) -> bool:
        """Say whether this device package is installed, at the host's version."""
        return name in self.installed and self.installed[name].id.version == self.version

    def packages_for(self, processor: str) -> set[str]:
        return {self.packages[name] for name in needed_processors(processor, self.packages)}

    def with_needs(self, wanted: Iterable[str]) -> set[str]:
        """Return these names, and those of the device packages that they depend on."""
        device_packages = {*self.candidates, *self.packages.values()}
        reached: set[str] = set()
        queue = deque(wanted)
        while queue:
            name = queue.popleft()
            if name not in reached and name in self.candidates:
                queue.extend(device_packages.intersection(self.candidates[name].requires))
            reached.add(name)
        return reached


def hosts_in(database: Database, offers: Sequence[Candidate] = ()) -> list[InstalledHost]:
    installed = list(map(Candidate.of, database.gpu_packages))
    return [
        InstalledHost(package, installed, offers)
        for package in database.gpu_packages
        if _code_dependencies(package) or has_earlier_relations(package)
    ]
