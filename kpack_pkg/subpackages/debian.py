"""Debian relations: reading them, and rendering a set of packages. docs/debian.md says why."""

from __future__ import annotations

import logging
import re
from typing import NamedTuple

from debian.deb822 import PkgRelation

from kpack_pkg.gpu.groups import ALL, ANY
from kpack_pkg.gpu.table import GPUS, sibling_among, siblings_of
from kpack_pkg.package_files import names
from kpack_pkg.package_files.deb.control import Stanza
from kpack_pkg.subpackages.package_set import DevicePackage, PackageSet, Relations

VERSION = "${binary:Version}"
_OPERATORS = ("<<", "<=", "=", ">=", ">>")

# It logs what it cannot parse, which we report ourselves.
logging.getLogger("debian.deb822").addHandler(logging.NullHandler())


class Relation(NamedTuple):
    name: str
    operator: str = ""
    version: str = ""

    @property
    def is_valid(self) -> bool:
        is_name = re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", self.name) is not None
        return is_name and self.operator in ("", *_OPERATORS)

    def __str__(self) -> str:
        return f"{self.name} ({self.operator} {self.version})" if self.operator else self.name


def parse(text: str) -> list[list[Relation]]:
    """Each relation with its alternatives. A version may hold substvars."""
    variables = re.findall(r"\$\{[^}]*\}", text)
    for number, variable in enumerate(variables):  # PkgRelation takes no substvar
        text = text.replace(variable, f"SUBSTVAR{number}X")

    def restored(part: str) -> str:
        return re.sub(r"SUBSTVAR(\d+)X", lambda match: variables[int(match[1])], part)

    return [
        [Relation(*map(restored, (item["name"], *(item["version"] or ())))) for item in choices]
        for part in text.split(",")
        if part.strip()
        for choices in PkgRelation.parse_relations(part)
    ]


def render(packages: PackageSet, host: Stanza, selectors: bool) -> dict[str, Relations]:
    """package -> field -> relations."""

    def exact(suffix: str) -> str:
        return f"{packages.name(suffix)} (= {VERSION})"

    extra = [f"{names.DEBIAN_BRIDGE} (>= {names.BRIDGE_VERSION})"] if packages.bridge else []
    if not packages.devices:
        return {packages.host: {"Depends": extra}} if extra else {}
    code = [f"{exact(ALL)} | {exact(ANY)}"]
    if selectors:  # in this order: apt settles the first before it looks at the others
        code = [
            f"{names.DEFAULT} | {names.SELECTION}",
            *(
                " | ".join([exact(device.suffix), *_excuses(processor)])
                for device in packages.devices.values()
                for processor in _chosen_by(device)
            ),
            f"{code[0]} | {names.SELECTION}",
        ]
    found = {packages.host: {"Depends": [*code, *filter(None, [packages.runtime]), *extra]}}
    for suffix, device in packages.devices.items():
        found[packages.name(suffix)] = _device(packages, device, host)
    everything = found.setdefault(packages.name(ALL), {})
    everything["Depends"] = sorted(exact(suffix) for suffix in packages.devices if suffix != ALL)
    return found


def _chosen_by(device: DevicePackage) -> list[str]:
    """The processors that bring this package. A selection itself adds the generic of each."""
    borrowers = (name for name in device.serves if sibling_among(name, device.processors))
    return list(dict.fromkeys([*device.processors, *device.aliases, *borrowers]))


def _excuses(processor: str) -> list[str]:
    """The packages that say that a machine does without this processor.

    Hosts of release 0.1 know no siblings, so a selection does not skip the siblings of its GPUs.
    It names them instead. We can leave those out, as `_chosen_by` brings the one that is needed.
    """
    is_sibling = any(processor in siblings_of(name) for name in GPUS)
    sibling = [names.sibling(processor)] if is_sibling else []
    return [names.skip(processor), *sibling, names.DEFAULT]


def _device(packages: PackageSet, device: DevicePackage, host: Stanza) -> Relations:
    def each(suffixes: list[str], *operators: str) -> list[str]:
        return [f"{packages.name(s)} ({o} {VERSION})" for s in suffixes for o in operators]

    older, newer = f"{packages.host} (<< {VERSION})", f"{packages.host} (>> {VERSION})"
    # With Replaces alone, a downgrade to the fat package can unpack it first,
    # and the moved files then vanish with this package.
    rivals = [older] if device.loose else []
    # In another version, a member's files may be in any package that has or provides its name.
    rivals += each(list(device.processors), "<<", ">>") if device.is_shared else []
    former = [item for choices in parse(host.get("Replaces")) for item in choices if item.is_valid]
    former = [item for item in former if device.loose and item.name != packages.host]
    rivals += (str(_former_devices(item, host)) for item in former)
    return {
        "Depends": each(list(device.needs), "="),
        "Provides": each([ANY, *(name for name in device.serves if name != device.suffix)], "="),
        "Breaks": [older, newer],
        "Conflicts": rivals,
        "Replaces": [*rivals, *map(str, former)],
    }


def _former_devices(replaced: Relation, host: Stanza) -> Relation:
    """A renamed host replaces its old name, whose device packages have our loose files too."""
    stated = parse(f"{host.get('Breaks')}, {host.get('Conflicts')}")
    same = (item for choices in stated for item in choices if item.name == replaced.name)
    bound = replaced if replaced.operator else next(same, replaced)
    return bound._replace(name=names.package(replaced.name, ANY))
