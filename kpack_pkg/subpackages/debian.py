"""The relations of a host's packages on Debian. docs/relations.md says why each is there."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.device_code.loose_files import LooseRules, named_in
from kpack_pkg.gpu.choice import serving_processor
from kpack_pkg.gpu.groups import ALL, ANY, in_family, is_family
from kpack_pkg.gpu.table import GPUS
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_files import names
from kpack_pkg.package_files.deb.control import Stanza
from kpack_pkg.package_files.deb.relations import format_relation, is_valid, parse_relations
from kpack_pkg.package_files.relations import Named, Term, names_in
from kpack_pkg.subpackages.package_set import (
    DevicePackage,
    PackageSet,
    Relations,
    predictable_suffixes,
)
from kpack_pkg.subpackages.selection import code_dependency

VERSION = "${binary:Version}"

Fields = dict[str, list[Term]]


class DebianHost(NamedTuple):
    """What the relations must know of a host, besides its device packages."""

    version: str = VERSION
    stanza: Stanza | None = None  # with the packager's own relations
    loose_processors: Sequence[str] = ()  # those for which loose files stay in the host
    groups: Mapping[str, Collection[str]] = {}  # those that it would have, were it split


def render(packages: PackageSet, host: DebianHost) -> dict[str, Relations]:
    """Return the text of each package's relations, by its name and their field."""
    rendered = {
        name: {key: list(map(format_relation, terms)) for key, terms in fields.items()}
        for name, fields in relations(packages, host).items()
    }
    if packages.devices and packages.runtime:
        rendered[packages.host]["Depends"].append(packages.runtime)
    return rendered


def relations(packages: PackageSet, host: DebianHost) -> dict[str, Fields]:
    """Return our relations for each package, by its name and their field."""
    by_package = {packages.host: _host_relations(packages, host)}
    for suffix, device in packages.devices.items():
        by_package[packages.name(suffix)] = _device_relations(packages, device, host)
    if packages.devices:
        others = sorted(packages.devices.keys() - {ALL})
        everything = by_package.setdefault(packages.name(ALL), {})
        everything["Depends"] = _bounded(packages, others, "=", host)
    return by_package


def _host_relations(packages: PackageSet, host: DebianHost) -> Fields:
    depends = [
        code_dependency(Named(packages.name(suffix), "=", host.version), processor)
        for suffix, processor in packages.dependencies()
    ]
    if packages.bridge:
        depends.append(Named(names.DEBIAN_BRIDGE, ">=", names.BRIDGE_VERSION))
    fields = {"Depends": depends, **_taking_over(packages, host.loose_processors, host)}
    if not packages.devices:
        substitutes = [
            name
            for name in GPUS
            if serving_processor(name, host.loose_processors) not in (None, name)
        ]
        fields["Breaks"] = _bounded(packages, map(_has_files, substitutes), "<", host)
    return {key: terms for key, terms in fields.items() if terms}


def _device_relations(packages: PackageSet, device: DevicePackage, host: DebianHost) -> Fields:
    substitutes = packages.substitutes(device.suffix)
    provided = [ANY, *(p for p in sort_names([*device.held, *substitutes]) if p != device.suffix)]
    fields: Fields = {
        # With an exact version here, a leftover would hold back the package that it needs.
        "Depends": _bounded(packages, device.needs, ">=", host),
        "Provides": _bounded(packages, provided, "=", host),
        # A GPU that runs this code would open the loose files that it had in an older version.
        "Breaks": _bounded(packages, map(_has_files, substitutes), "<", host),
        "Conflicts": [],
        "Replaces": [],
    }
    if not device.loose:
        return fields

    fields["Provides"] += _bounded(packages, map(_has_files, device.held), "=", host)
    if device.suffix not in predictable_suffixes(device.held):
        fields["Provides"] += _bounded(packages, map(_has_files_in_group, device.held), "=", host)
    # The files come from the fat host. Without Conflicts, a downgrade could unpack that first,
    # and they would then vanish with this package.
    for key in ("Breaks", "Conflicts", "Replaces"):
        fields[key].append(Named(packages.host, "<", host.version))
    for key, terms in _taking_over(packages, device.held, host, device.suffix).items():
        fields[key] += terms
    for key, terms in _taking_over_from_former_names(packages, host).items():
        fields[key] += terms
    return fields


def _has_files(processor: str) -> str:
    """Return the suffix that a package provides if it has the processor's loose files."""
    return f"{processor}-files"


def _has_files_in_group(processor: str) -> str:
    """Return the suffix that such a package also provides if the packager chose its name."""
    return f"{processor}-group-files"


def _bounded(
    packages: PackageSet, suffixes: Iterable[str], sign: str, host: DebianHost
) -> list[Term]:
    return [Named(packages.name(suffix), sign, host.version) for suffix in suffixes]


def _taking_over(
    packages: PackageSet, processors: Sequence[str], host: DebianHost, own_suffix: str = ""
) -> Fields:
    """Let a package take the processors' loose files from whichever older package has them.

    dpkg heeds Replaces only for a real name. A group whose name we cannot know must go instead.
    """
    groups = [name for name, members in host.groups.items() if set(members) & set(processors)]
    grouped = {member for name in groups for member in host.groups[name]}
    known = dict.fromkeys([*predictable_suffixes(processors), *groups])
    known.pop(own_suffix, None)
    unknown = [_has_files_in_group(name) for name in processors if name not in grouped]
    return {
        "Conflicts": _bounded(packages, unknown, "<", host),
        "Replaces": _bounded(packages, known, "<", host),
    }


def _taking_over_from_former_names(packages: PackageSet, host: DebianHost) -> Fields:
    """Take the loose files from the device packages of a name that the host replaces."""
    if host.stanza is None:
        return {}
    broken = parse_relations(f"{host.stanza.get('Breaks')}, {host.stanza.get('Conflicts')}")
    bounds = {relation.name: relation for relation in names_in(broken)}
    former_hosts: list[Term] = []
    former_devices: list[Term] = []
    for replaced in names_in(parse_relations(host.stanza.get("Replaces"))):
        if is_valid(replaced) and replaced.name != packages.host:
            bound = replaced if replaced.sign else bounds.get(replaced.name, replaced)
            former_hosts.append(replaced)
            former_devices.append(bound._replace(name=names.package(replaced.plain_name, ANY)))
    return {"Conflicts": former_devices, "Replaces": [*former_devices, *former_hosts]}


def processors_of_files(paths: Iterable[str], any_name: bool) -> tuple[str, ...]:
    """Return the processors that a known library's loose files among `paths` are for.

    With `any_name`, every path that names a processor counts, since a packager's pattern or an
    earlier release may have moved it.
    """
    rules = LooseRules()
    owners = {rules.owner(path) or (any_name and named_in(path)) or "" for path in paths} - {""}
    families = set(filter(is_family, owners))
    members = [name for name in GPUS if any(in_family(name, family) for family in families)]
    return sort_names([*members, *(owners - families)])
