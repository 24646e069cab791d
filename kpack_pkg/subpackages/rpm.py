"""The relations of a host's packages with RPM. docs/relations.md says why each is there.

A spec's preamble is read before anything is built. So the declared form renders the packages
that %kpack_arches promises, and check_declared.py later compares those with the real ones.
That is also why no relation here depends on whether a package has loose files.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.gpu.choice import chip_names
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.table import GPUS, is_generic
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_files import names
from kpack_pkg.package_files.relations import Named, Term
from kpack_pkg.package_files.rpm.rich_relations import format_relation
from kpack_pkg.subpackages.package_set import PackageSet, Relations, predictable_suffixes
from kpack_pkg.subpackages.selection import code_dependency

NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"
VERSION = r"(\d+:)?[\w.+~^]+-[\w.+~^]+"

Tags = dict[str, list[Term]]


class RpmHost(NamedTuple):
    """What the relations must know of a host, whether a spec or a finished package gave it."""

    version: str  # with its epoch and release
    isa: str  # such as (x86-64), or nothing for noarch
    obsolete: Sequence[str] = ()  # more suffixes that an earlier release had, such as groups
    stays_fat: bool = False
    takes_undeclared: bool = False  # whether H-gfx-all may hold code that the spec does not list

    @property
    def bridge(self) -> Named:
        return Named(f"{names.RPM_BRIDGE}{self.isa}", ">=", names.BRIDGE_VERSION)


def render(packages: PackageSet, host: RpmHost) -> dict[str, Relations]:
    """Return the text of each package's relations, by its name and their tag."""
    rendered = {
        name: {tag: list(map(format_relation, terms)) for tag, terms in tags.items()}
        for name, tags in relations(packages, host).items()
    }
    if packages.devices and packages.runtime and not host.stays_fat:
        rendered[packages.host]["Requires"].append(packages.runtime)
    return rendered


def relations(packages: PackageSet, host: RpmHost) -> dict[str, Tags]:
    """Return our relations for each package, by its name and their tag."""
    if host.stays_fat:
        return {packages.host: {"Obsoletes": _obsoletes(packages, host, built=())}}
    bridge: list[Term] = [host.bridge] if packages.bridge else []
    if not packages.devices:
        return {packages.host: {"Requires": bridge}}

    by_package: dict[str, Tags] = {
        packages.host: {
            "Requires": [*_code_dependencies(packages, host), *bridge],
            "Obsoletes": _obsoletes(packages, host, built=packages.suffixes),
        },
        # It may name no ISA, as it is noarch.
        packages.name(ALL): {
            "Requires": [Named(packages.name(s), "=", host.version) for s in packages.devices]
        },
    }
    for suffix in packages.devices:
        by_package[packages.name(suffix)] = _device_relations(packages, suffix, host)
    return by_package


def _code_dependencies(packages: PackageSet, host: RpmHost) -> list[Term]:
    pairs = packages.dependencies()
    if host.takes_undeclared:
        # A generic is left out: every chosen GPU keeps its generic wanted, declared or not.
        declared = {name for processor in packages.holders for name in chip_names(processor)}
        pairs += ((ALL, name) for name in GPUS if name not in declared and not is_generic(name))
    return [
        code_dependency(Named(packages.name(suffix) + host.isa, "=", host.version), processor)
        for suffix, processor in pairs
    ]


def _obsoletes(packages: PackageSet, host: RpmHost, built: Sequence[str]) -> list[Term]:
    """Remove the packages that an older version may have had, as their files may be in the way."""
    suffixes = dict.fromkeys([*predictable_suffixes(GPUS), *packages.devices, *host.obsolete])
    return [Named(packages.name(s), "<", host.version) for s in suffixes if s not in built]


def _device_relations(packages: PackageSet, suffix: str, host: RpmHost) -> Tags:
    device = packages.devices[suffix]
    served = sort_names([*device.held, *packages.substitutes(suffix)])
    provided = [packages.name(processor) for processor in served if processor != suffix]
    return {
        # With an exact version here, a leftover would hold back the package that it needs.
        "Requires": [Named(packages.name(s) + host.isa, ">=", host.version) for s in device.needs],
        "Provides": [
            Named(name + isa, "=", host.version)
            for name in provided
            for isa in dict.fromkeys(["", host.isa])
        ],
    }
