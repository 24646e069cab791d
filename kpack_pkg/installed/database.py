"""What a package manager has installed, and a change to that, as plain values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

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
        """What another version of it would take over."""
        return self.name, self.architecture


class Database(NamedTuple):
    ids: frozenset[PackageId]  # every installed package
    ours: Sequence[Package]  # in full, those that mention one of our names
    held: Collection[PackageId] = ()
    unfinished: Collection[PackageId] = ()  # unpacked, half-configured and so on


class Effect(NamedTuple):
    """A package that gives way to another version of itself does not count as removed."""

    add: frozenset[PackageId] = frozenset()
    remove: frozenset[PackageId] = frozenset()

    @classmethod
    def of(cls, add: Iterable[PackageId], remove: Iterable[PackageId]) -> Effect:
        added = frozenset(add)
        slots = {package.slot for package in added}
        return cls(added, frozenset(package for package in remove if package.slot not in slots))

    @classmethod
    def between(cls, before: Database, after: Database) -> Effect:
        """A package that was left unfinished is not counted as added."""
        return cls.of(after.ids - before.ids - set(after.unfinished), before.ids - after.ids)

    def beyond(self, other: Effect) -> Effect:
        return Effect(self.add - other.add, self.remove - other.remove)

    def __bool__(self) -> bool:
        return bool(self.add or self.remove)

    def __str__(self) -> str:
        verbs = {"install": self.add, "remove": self.remove}
        return " and ".join(f"{verb} {listed(ids)}" for verb, ids in verbs.items() if ids)


class Step(NamedTuple):
    """One run of the package manager. A command starts with the program and its verb."""

    command: list[str]
    effect: Effect
    reversal: Step | None = None  # what takes it back, should a later step fail


def listed(ids: Iterable[PackageId]) -> str:
    return ", ".join(dict.fromkeys(f"{item.name} {item.version}".strip() for item in sorted(ids)))
