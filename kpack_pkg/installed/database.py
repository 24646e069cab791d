"""What a package manager has installed, and a change to that, as plain values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package


class PackageId(NamedTuple):
    name: str
    architecture: str
    version: str

    @classmethod
    def of(cls, package: Package) -> PackageId:
        return cls(package.name, package.architecture, package.version)

    @property
    def slot(self) -> tuple[str, str]:
        """The name and architecture, which another version of it would take over."""
        return self.name, self.architecture


class Database(NamedTuple):
    ids: frozenset[PackageId]  # every installed package
    gpu_packages: Sequence[Package]  # in full, those with "-gfx" in their name or relations
    held: Collection[PackageId] = ()
    unfinished: Collection[PackageId] = ()  # unpacked, half-configured and so on

    def named(self, name: str) -> Package | None:
        return next((package for package in self.gpu_packages if package.name == name), None)

    @property
    def selection(self) -> Package | None:
        return self.named(names.SELECTION)


class Change(NamedTuple):
    """Packages that come and go. One that gives way to another version of itself does not go."""

    add: frozenset[PackageId] = frozenset()
    remove: frozenset[PackageId] = frozenset()

    @classmethod
    def of(cls, add: Iterable[PackageId], remove: Iterable[PackageId]) -> Change:
        added = frozenset(add)
        slots = {package.slot for package in added}
        return cls(added, frozenset(package for package in remove if package.slot not in slots))

    @classmethod
    def between(cls, before: Database, after: Database) -> Change:
        """Compare two states. A package that was left unfinished is not counted as added."""
        return cls.of(after.ids - before.ids - set(after.unfinished), before.ids - after.ids)

    def without(self, other: Change) -> Change:
        return Change(self.add - other.add, self.remove - other.remove)

    def __bool__(self) -> bool:
        return bool(self.add or self.remove)

    def __str__(self) -> str:
        verbs = {"install": self.add, "remove": self.remove}
        return " and ".join(f"{verb} {list_names(ids)}" for verb, ids in verbs.items() if ids)


class Step(NamedTuple):
    """One run of the package manager. A command starts with the program and its verb."""

    command: list[str]
    change: Change = Change()  # it is empty if the command only marks packages
    cure: str = ""  # for a failure of the command


def list_names(ids: Iterable[PackageId]) -> str:
    texts = (f"{package.name} {package.version}".strip() for package in sorted(ids))
    return ", ".join(dict.fromkeys(texts))
