"""Read from a set of packages which are hosts, and which package serves which processor."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from kpack_pkg.distro import names
from kpack_pkg.distro.package import Package
from kpack_pkg.groups import ALL


def hosts(packages: Iterable[Package]) -> list[Package]:
    def is_host(package: Package) -> bool:
        everything = names.package(package.name, ALL)
        return any(item.name == everything for choices in package.requires for item in choices)

    return list(filter(is_host, packages))


def served(host: str, package: Package) -> set[str]:
    """The processors for which `package` is the host's package to install."""
    parts = map(names.split_package, {package.name, *(item.name for item in package.provides)})
    return {suffix for owner, suffix in filter(None, parts) if owner == host and suffix != ALL}


def devices(host: str, packages: Iterable[Package]) -> list[Package]:
    """The host's device packages among these, with H-gfx-all."""
    everything = names.package(host, ALL)
    return [item for item in packages if item.name == everything or served(host, item)]


def with_needs(wanted: Collection[str], packages: Sequence[Package]) -> set[str]:
    """The names in `wanted`, and those of `packages` that they depend on."""
    by_name = {package.name: package for package in packages}
    found = list(wanted)
    for name in found:
        requires = by_name[name].requires if name in by_name else ()
        needs = {choices[0].name.partition("(")[0] for choices in requires if len(choices) == 1}
        found += sorted(needs & by_name.keys() - {*found})
    return set(found)
