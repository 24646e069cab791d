"""From the device packages that each host should have, work out what to add and to remove.

A device package is always taken at its host's version. Asked for by name alone, a package manager
would take the newest, and upgrade or remove the host to make room for it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu.table import GENERIC_OF, siblings_of
from kpack_pkg.installed.database import Database, Effect, PackageId
from kpack_pkg.installed.hosts import InstalledHost
from kpack_pkg.package_files import names

Wishes = Mapping[InstalledHost, Collection[str]]  # the names of the packages that each should have


class Choice(NamedTuple):
    processors: Sequence[str] | None  # None stands for all
    is_undo: bool = False  # with all, leave no record that there ever was a choice


def effect_of(wishes: Wishes, database: Database) -> Effect:
    """Raises if a package cannot be had."""
    add = set()
    for host, wanted in wishes.items():
        for name in sorted(host.with_needs(wanted)):
            if host.has(name):
                continue
            if name not in host.offered:
                raise KpackError(unavailable(host, name))
            add.add(host.offered[name].id)
    return Effect.of(add, surplus(wishes, database))


def surplus(wishes: Wishes, database: Database) -> set[PackageId]:
    """The device packages that no host wants, with their debug packages."""
    owned, kept = set(), set()
    for host, wanted in wishes.items():
        keep = host.with_needs(wanted)
        for name, piece in host.installed.items():
            owned.add(piece.id)
            if name in keep:
                kept.add(piece.id)
    unwanted = owned - kept
    debug = {
        (name, item.architecture) for item in unwanted for name in names.debug_packages(item.name)
    }
    return unwanted | {item for item in database.ids if item.slot in debug}


def unavailable(host: InstalledHost, name: str) -> str:
    lack = f"{host.name} {host.version} needs {name} of the same version"
    if host.in_other_versions:
        return f"{lack}, which is no longer on offer; upgrade {host.name}, and try again"
    return f"{lack}, which is not on offer; refresh the lists of packages, and check for excludes"


def report_gaps(hosts: Sequence[InstalledHost], choice: Choice, reporter: Reporter) -> None:
    """Say which library will have no code of its own for a chosen GPU."""
    for processor in choice.processors or ():
        runs = {processor, GENERIC_OF.get(processor), *siblings_of(processor)}
        lacking = [h.name for h in hosts if h.is_known_in_full and runs.isdisjoint(h.packages)]
        if lacking:
            reporter.warn(
                f"there is no code for {processor} in {', '.join(dict.fromkeys(lacking))}; "
                "if you use HSA_OVERRIDE_GFX_VERSION, choose the processor that it names"
            )
        for sibling in siblings_of(processor):
            if any(names.package(h.name, sibling) in h.packages_for(processor) for h in hosts):
                reporter.note(
                    f"{processor} gets {sibling}'s code where it has none of its own; "
                    "kpack-pkg doctor says whether your HIP runtime will run that"
                )
