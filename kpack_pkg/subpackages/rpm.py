"""A set of packages as spec text. docs/rpm.md lists the relations.

A host must get all its code unless the machine has chosen GPUs, and then only theirs. Two kinds
of Requires say that together:

    (H-gfx-all or (H-gfxA and H-gfxB) or kpack-gfxA or kpack-gfxB or kpack-gfx-none)
    (H-gfxA if kpack-gfxA)        one for each device package

With a selector installed, the first is met already, and the second brings that GPU's code. With
none, dnf must pick an alternative of the first, and weak relations steer it to H-gfx-all. The
alternative in brackets keeps it off the selectors where H-gfx-all is excluded.

A spec's preamble is read before anything is built. So the declared form renders the packages
that %kpack_arches promises, and check_declared.py later compares those with the real ones.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.table import SELECTABLE
from kpack_pkg.package_files import names
from kpack_pkg.subpackages.package_set import PackageSet, Relations

NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"
VERSION = r"(\d+:)?[\w.+~^]+-[\w.+~^]+"


class RpmHost(NamedTuple):
    """What the relations must know of a host, whether a spec or a finished package gave it."""

    name: str
    version: str  # with its epoch and release
    isa: str  # such as (x86-64), or nothing for noarch
    obsolete: Sequence[str] = ()  # the suffixes of packages that an earlier release had
    stays_fat: bool = False

    def exact(self, package: str) -> str:
        return f"{package}{self.isa} = {self.version}"


def relations(host: RpmHost, packages: PackageSet, takes_undeclared: bool = False) -> Relations:
    dropped = [name for name in host.obsolete if name not in packages.devices]
    if host.stays_fat:  # an upgrade from the split packages must be able to remove them
        return {"Obsoletes": _older(host, [ALL, *packages.devices, *packages.processors, *dropped])}
    bridge = [f"{bridge_name(host)} >= {names.BRIDGE_VERSION}"] if packages.bridge else []
    if not packages.devices:
        return {"Requires": bridge}
    everything = f"{packages.name(ALL)} = {host.version}"
    chosen = {
        processor: host.exact(packages.name(suffix))
        for suffix, device in packages.devices.items()
        for processor in (device.processors if takes_undeclared else device.serves)
    }
    choices = [everything]
    if not takes_undeclared:  # else some code may be in H-gfx-all alone
        choices.append(_joined("and", [host.exact(packages.name(s)) for s in packages.devices]))
    choices += [*map(names.selector, chosen), names.NONE]
    if takes_undeclared:
        chosen.update((name, everything) for name in SELECTABLE if name not in chosen)
    by_package: dict[str, list[str]] = {}
    for processor, package in chosen.items():
        by_package.setdefault(package, []).append(names.selector(processor))
    return {
        "Requires": [
            _joined("or", choices),
            *(f"({package} if {_joined('or', own)})" for package, own in by_package.items()),
            *filter(None, [packages.runtime]),
            *bridge,
        ],
        "Suggests": [packages.name(ALL)],
        "Obsoletes": _older(host, dropped),
    }


def bridge_name(host: RpmHost) -> str:
    return f"{names.RPM_BRIDGE}{host.isa}"


def _joined(operator: str, items: list[str]) -> str:
    return "(" + f" {operator} ".join(items) + ")" if len(items) > 1 else items[0]


def _older(host: RpmHost, suffixes: Iterable[str]) -> list[str]:
    return [f"{names.package(host.name, s)} < {host.version}" for s in dict.fromkeys(suffixes)]


def subpackage_relations(
    host: RpmHost, packages: PackageSet, suffix: str, takes_undeclared: bool = False
) -> Relations:
    device = packages.devices.get(suffix)
    if device is None:  # H-gfx-all, which may name no ISA if it is noarch
        own = [host.exact(host.name)] if takes_undeclared else []
        return {
            "Requires": own + [f"{packages.name(s)} = {host.version}" for s in packages.devices]
        }
    provides: list[str] = []
    for other in (packages.name(item) for item in device.serves if item != suffix):
        provides += dict.fromkeys([f"{other} = {host.version}", host.exact(other)])
    return {
        "Requires": list(map(host.exact, [host.name, *map(packages.name, device.needs)])),
        "Enhances": [host.name],
        "Provides": provides,
        "Obsoletes": _older(host, device.processors) if device.is_shared else [],
    }
