"""What the check must know of a package manager. Each format has a subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Named


class Style(NamedTuple):
    """One way in which a version or a setting of the package manager goes through relations."""

    follows_order: bool  # it takes the first alternative, and is not led by weak relations
    postpones_choices: bool  # until all that it has no choice about is installed
    takes_recommended: bool = False


class ManagerModel(ABC):
    any_architecture: str
    styles: Sequence[Style]
    names_every_processor: bool  # whether each built processor has a package of its name

    @abstractmethod
    def is_version(self, text: str) -> bool: ...

    @abstractmethod
    def compare(self, first: str, second: str) -> int:
        """Of two versions: negative if the first is older, and 0 if they are equal."""

    @abstractmethod
    def next_version(self, version: str) -> str:
        """That of a rebuild."""

    @abstractmethod
    def satisfies(self, offer: Named, wanted: Named) -> bool:
        """They have the same name."""

    @abstractmethod
    def selection(self, processors: Collection[str]) -> list[str]:
        """The names that a machine has installed once it has chosen these GPUs."""

    @abstractmethod
    def can_fetch(self, own_name: str) -> bool:
        """Whether an archive has this one of the names by which a machine chooses its GPUs."""

    @abstractmethod
    def may_share(self, first: Package, second: Package, path: str) -> bool:
        """Whether both can be installed, although both have this file."""

    def offers(self, package: Package) -> list[Named]:
        """The names by which a relation can ask for it."""
        return [Named(package.name, "=", package.version), *package.stated.provides]

    def offered(self, packages: Sequence[Package]) -> Sequence[Package]:
        """Those of an archive's packages that it would consider."""
        return packages

    def device_faults(self, host: Package, device: Package, paths: Sequence[str]) -> Iterator[str]:
        """What only this format can get wrong. `paths` are the device package's code."""
        yield from ()

    def is_within(self, version: str, bound: Named) -> bool:
        order = self.compare(version, bound.version)
        return ("<" if order < 0 else ">" if order > 0 else "=") in bound.sign

    def own_versions(self, package: Package) -> set[str]:
        """A repacked host also provides its own name, at the version that it was made from."""
        offers = self.offers(package)
        return {item.version for item in offers if item.name == package.name and item.version}
