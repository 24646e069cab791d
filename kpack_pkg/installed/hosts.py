"""Read from a machine's packages which are hosts, and which package serves which processor."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.table import needed_by
from kpack_pkg.installed.database import Database, PackageId
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package


class Piece(NamedTuple):
    """As much as we need to know of a package that may be a device package, or H-gfx-all."""

    id: PackageId
    provides: Collection[str]
    needs: Collection[str]  # what it requires with no alternative

    @classmethod
    def of(cls, package: Package) -> Piece:
        return cls(PackageId.of(package), {item.name for item in package.provides}, needs(package))


def needs(package: Package) -> set[str]:
    """Without the architecture that RPM adds in brackets."""
    return {first.name.partition("(")[0] for first, *others in package.requires if not others}


class InstalledHost:
    """A host, with those of its device packages that are installed or can be."""

    def __init__(self, package: Package, installed: Sequence[Piece], offers: Sequence[Piece]):
        self.package, self.name, self.version = package, package.name, package.version
        self.everything = names.package(self.name, ALL)
        self.installed = {item.id.name: item for item in installed if self._owns(item)}
        offers = [item for item in offers if self._owns(item)]
        self.offered = {item.id.name: item for item in offers if item.id.version == self.version}
        self.in_other_versions = {item.id.name for item in offers} - self.offered.keys()
        self.pieces = {**self.installed, **self.offered}
        # processor -> the package to install for it
        self.packages = {
            processor: name
            for name, item in self.pieces.items()
            for processor in self._served(item)
        }
        self.packages.update(package.choices)

    def _served(self, piece: Piece) -> set[str]:
        parts = filter(None, map(names.split_package, {piece.id.name, *piece.provides}))
        return {suffix for owner, suffix in parts if owner == self.name and suffix != ALL}

    def _owns(self, piece: Piece) -> bool:
        if piece.id.architecture not in (self.package.architecture, "all", "noarch"):
            return False
        is_named = piece.id.name in (self.everything, *self.package.choices.values())
        return is_named or bool(self._served(piece))

    @property
    def is_known_in_full(self) -> bool:
        """Whether we know of every processor that it was built for."""
        whole = self.pieces.get(self.everything)
        return bool(self.package.choices) or bool(whole and self.pieces.keys() >= set(whole.needs))

    def has(self, name: str) -> bool:
        return name in self.installed and self.installed[name].id.version == self.version

    def packages_for(self, processor: str) -> set[str]:
        return {self.packages[name] for name in needed_by(processor, self.packages)}

    def with_needs(self, wanted: Iterable[str]) -> set[str]:
        """These names, and those of the device packages that they depend on."""
        own = {*self.pieces, *self.packages.values()}
        found = list(wanted)
        for name in found:
            if name in self.pieces:
                found += sorted(own.intersection(self.pieces[name].needs).difference(found))
        return set(found)


def is_host(package: Package) -> bool:
    everything = names.package(package.name, ALL)
    return any(item.name == everything for choices in package.requires for item in choices)


def hosts_in(database: Database, offers: Sequence[Piece] = ()) -> list[InstalledHost]:
    installed = list(map(Piece.of, database.ours))
    return [InstalledHost(item, installed, offers) for item in database.ours if is_host(item)]
