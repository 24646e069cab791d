"""Work out which device packages a choice of GPUs adds and removes.

A device package is always taken at its host's version. Asked for by name alone, a package manager
would take the newest, and upgrade or remove the host to make room for it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu.choice import possible_processors
from kpack_pkg.gpu.table import siblings_of
from kpack_pkg.installed.database import Change, Database, PackageId
from kpack_pkg.installed.hosts import InstalledHost
from kpack_pkg.package_files import names
from kpack_pkg.package_files.relations import names_in
from kpack_pkg.subpackages.earlier_releases import is_selector, selected_processor
from kpack_pkg.subpackages.selection import Chosen, provided_names, summary_of

Wanted = Mapping[InstalledHost, Collection[str]]  # the names of the packages that each should have


class Choice(NamedTuple):
    processors: Chosen
    is_undo: bool = False  # with every GPU, leave no record that there ever was a choice


def wanted_packages(hosts: Sequence[InstalledHost], chosen: Chosen) -> Wanted:
    """Return the device packages that each host should have. One left out stays as it is."""
    wanted = {}
    for host in hosts:
        if not host.names_its_packages:
            packages = _wanted_by_old_host_without_selectors(host, chosen)
        elif chosen is None:
            packages = {*host.packages.values(), *host.installed}
        elif host.dependencies:
            provided = set(provided_names(host.package.kind, chosen))
            needed = (d for d in host.dependencies if provided.isdisjoint(d.alternatives))
            packages = {dependency.package.plain_name for dependency in needed}
        else:
            packages = _wanted_by_old_rpm_host(host, chosen)
        if packages is not None:
            wanted[host] = packages
    return wanted


def _wanted_by_old_host_without_selectors(host: InstalledHost, chosen: Chosen) -> set[str] | None:
    """Choose for an old Debian host that needs any one device package, and names none."""
    is_served = chosen is not None and all(map(host.packages_for, chosen))
    if not (host.is_known_in_full or is_served):
        # What is missing may be in a package that we have not heard of.
        return {host.everything} if host.offered_in_other_versions else None
    if chosen is None:
        return {*host.candidates, *host.packages.values()}
    return {name for processor in chosen for name in host.packages_for(processor)} or None


def _wanted_by_old_rpm_host(host: InstalledHost, chosen: Collection[str]) -> set[str]:
    """Choose for an old RPM host. It takes all code, unless it accepts one of our selectors."""
    selectors = set(filter(is_selector, provided_names("rpm", chosen)))
    if selectors.isdisjoint(r.name for r in names_in(host.package.relations.requires)):
        return {host.everything, *host.packages.values()}
    selected = set(map(selected_processor, selectors))
    return {package for processor, package in host.packages.items() if processor in selected}


def change_for(wanted: Wanted, database: Database) -> Change:
    """Return the device packages to add and to remove. Raise if one cannot be had."""
    add = set()
    for host, packages in wanted.items():
        for name in sorted(host.with_needs(packages)):
            if host.has(name):
                continue
            if name not in host.offered:
                raise KpackError(describe_unavailable(host, name))
            add.add(host.offered[name].id)
    return Change.of(add, surplus(wanted, database))


def surplus(wanted: Wanted, database: Database) -> set[PackageId]:
    """Return the device packages that no host wants, with their debug packages."""
    installed, kept = set(), set()
    for host, packages in wanted.items():
        needed = host.with_needs(packages)
        for name, candidate in host.installed.items():
            installed.add(candidate.id)
            if name in needed:
                kept.add(candidate.id)
    unwanted = installed - kept
    debug_slots = {
        (name, package.architecture)
        for package in unwanted
        for name in names.debug_packages(package.name)
    }
    return unwanted | {package for package in database.ids if package.slot in debug_slots}


def describe_unavailable(host: InstalledHost, name: str) -> str:
    """Say why a device package cannot be installed, and what to do."""
    lack = f"{host.name} {host.version} needs {name} of the same version"
    if "kpack1" in host.version:
        return f"{lack}, which repack made; install that file, and try again"
    if host.offered_in_other_versions:
        return f"{lack}, which is no longer on offer; upgrade {host.name}, and try again"
    return (
        f"{lack}, which is not on offer; refresh the lists of packages and check for excludes, "
        "or install its file"
    )


def report_missing_code(hosts: Sequence[InstalledHost], chosen: Chosen, reporter: Reporter) -> None:
    """Say which library will have no code of its own for a chosen GPU."""
    for processor in chosen or ():
        lacking = [
            host.name
            for host in hosts
            if host.is_known_in_full and not possible_processors(processor, host.packages)
        ]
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


def is_recorded(database: Database, chosen: Chosen) -> bool:
    """Say whether the installed selection is the one that this choice would write."""
    selection = database.selection
    if selection is None:
        return False
    provided = {relation.name for relation in selection.relations.provides} - {selection.name}
    is_same_choice = selection.summary == summary_of(chosen)
    return is_same_choice and provided == set(provided_names(selection.kind, chosen))
