"""Require of a set of packages the relations that we would have written for it.

The files say which package holds each processor's code. From that we make the host's `PackageSet`
again, ask the code that writes relations, and compare. The packager's own relations are left alone.
No package manager is modelled here: tests with the real ones judge the design.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from kpack_pkg.base.errors import shown
from kpack_pkg.gpu.choice import possible_processors
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.install_check.split_code import SplitCode
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Compound, Named, Term, names_in, without_alternative
from kpack_pkg.package_files.rpm import rich_relations
from kpack_pkg.subpackages import rpm
from kpack_pkg.subpackages.package_set import DevicePackage, PackageSet
from kpack_pkg.subpackages.selection import code_dependency, read_code_dependency

_CURE = "name all packages of one build, and leave their relations as kpack-pkg made them"
_EXACT_DEPENDENCY = {
    "deb": "Depends: {} (= ${{binary:Version}})",
    "rpm": "Requires: {}%{{?_isa}} = %{{?epoch:%{{epoch}}:}}%{{version}}-%{{release}}",
}
_BRIDGE_CURES = {
    "deb": "add ${misc:Depends} to its Depends",
    "rpm": "add '%global kpack_bridge yes' above %kpack_requires",
}


def host_faults(host: Package, codes: Sequence[SplitCode]) -> Iterator[str]:
    """Judge a host and its device packages. `codes` has one entry for each of their consumers."""
    holders = {device.name: device for code in codes for device in code.device_packages}
    if not holders:
        return
    for name, device in holders.items():
        if not name.startswith(f"{host.name}-") or device.version != host.version:
            yield f"{name} {device.version} has GPU code of {host.name} {host.version}; {_CURE}"
            return
    packages = _package_set(host, codes)
    companions = [p for p in codes[0].companions if p.version == host.version]
    by_name = {package.name: package for package in companions}
    if packages.name(ALL) not in by_name:
        yield f"the set lacks {packages.name(ALL)} {host.version}; {_CURE}"
        return

    for name, fields in _expected_relations(host, packages, by_name).items():
        for field, terms in fields.items():
            if missing := [term for term in terms if not _states(by_name[name], field, term)]:
                yield f"{name} lacks '{field}: {_text(host, missing[0])}'; {_CURE}"
    yield from _surplus_dependencies(host, packages)
    yield from _false_providers(companions, holders)
    yield from _conflicts_within([host, *holders.values()])
    yield from _foreign_devices(host, codes)


def _package_set(host: Package, codes: Sequence[SplitCode]) -> PackageSet:
    """Describe the set as far as its files tell."""
    processors: dict[str, dict[str, str]] = {}
    for code in codes:
        for device in code.device_packages:
            suffix = device.name.removeprefix(f"{host.name}-")
            processors.setdefault(suffix, {}).update(dict.fromkeys(code.processors[device], ""))
    devices = {suffix: DevicePackage(suffix, held) for suffix, held in processors.items()}
    for code in codes:
        entries = code.manifest.entries if code.manifest else {}
        for suffix, entry in entries.items():
            devices[suffix] = DevicePackage(
                suffix,
                processors=dict.fromkeys(entry.processors, ""),
                loose=list(entry.files),
                needs=dict.fromkeys(entry.needs, ""),
            )
    return PackageSet(host.name, devices)


def _expected_relations(
    host: Package, packages: PackageSet, by_name: Mapping[str, Package]
) -> Mapping[str, Mapping[str, Sequence[Term]]]:
    present = {s: device for s, device in packages.devices.items() if packages.name(s) in by_name}
    packages = packages._replace(devices=_without_needs_beyond(present))
    if host.kind == "deb":
        from kpack_pkg.subpackages import debian  # RPM systems lack python-debian

        staying = debian.processors_of_files(host.paths, any_name=False)
        facts = debian.DebianHost(host.version, loose_processors=staying)
        return debian.relations(packages, facts)

    # A spec may declare its relations before it has any files, so we ask for no more than that.
    takes_undeclared = ALL in packages.devices
    devices = {
        suffix: device._replace(loose=(), needs=_linked_packages(packages, device))
        for suffix, device in packages.devices.items()
        if suffix != ALL
    }
    isa = next((r.name for r in host.relations.provides if _is_with_isa(r, host)), host.name)
    rpm_host = rpm.RpmHost(host.version, isa[len(host.name) :], takes_undeclared=takes_undeclared)
    return rpm.relations(packages._replace(devices=_without_needs_beyond(devices)), rpm_host)


def _without_needs_beyond(devices: Mapping[str, DevicePackage]) -> dict[str, DevicePackage]:
    return {
        suffix: device._replace(needs={name: "" for name in device.needs if name in devices})
        for suffix, device in devices.items()
    }


def _linked_packages(packages: PackageSet, device: DevicePackage) -> dict[str, str]:
    """Return those of its needs that are neither its generic's package nor a sibling's."""
    related = {
        packages.holders[name]
        for processor in device.held
        for name in possible_processors(processor, packages.holders)
    }
    return {suffix: "" for suffix in device.needs if suffix not in related}


def _is_with_isa(provided: Named, host: Package) -> bool:
    return re.fullmatch(rf"{re.escape(host.name)}\([\w-]+-\d\d\)", provided.name) is not None


def _text(package: Package, term: Term) -> str:
    if package.kind == "rpm":
        return rich_relations.format_relation(term)
    from kpack_pkg.package_files.deb.relations import format_relation

    return format_relation(term)


def _states(package: Package, field: str, term: Term) -> bool:
    """Say whether the package has this relation.

    dpkg-gencontrol drops a relation where the packager has written a stronger one, so that counts.
    """
    relations = package.relations
    if field in ("Depends", "Requires"):
        first = term.parts[0] if isinstance(term, Compound) else term._replace(sign="=")
        return term in relations.requires or first in relations.requires
    if field in ("Provides", "Obsoletes"):
        return term in (relations.provides if field == "Provides" else relations.obsoletes)

    from kpack_pkg.package_files.deb.relations import covers

    stated = relations.replaces if field == "Replaces" else relations.conflicts
    return any(covers(relation, term) for relation in stated)


def _surplus_dependencies(host: Package, packages: PackageSet) -> Iterator[str]:
    """Find dependencies of our form that would bring a GPU the code of another."""
    expected = set(packages.dependencies())
    for term in host.relations.requires:
        dependency = read_code_dependency(term)
        if dependency is None or not dependency.package.name.startswith(f"{host.name}-"):
            continue
        package, processor, _ = dependency
        suffix = package.plain_name.removeprefix(f"{host.name}-")
        # Only the build knew whether a GPU lacks some kernels, and so needs a sibling's too.
        related = [packages.holders[p] for p in possible_processors(processor, packages.holders)]
        may_be_needed = suffix in (ALL, *packages.with_needs(related))
        exact = code_dependency(Named(package.name, "=", host.version), processor)
        if term != exact or not (may_be_needed or (suffix, processor) in expected):
            yield f"{host.name} has '{_text(host, term)}', which does not fit its code; {_CURE}"


def _false_providers(packages: Sequence[Package], holders: Mapping[str, Package]) -> Iterator[str]:
    """Find packages that a solver could install in place of a device package."""
    for package in packages:
        for provided in package.relations.provides:
            name = provided.plain_name
            is_skip = name.startswith(names.SKIP_PREFIX) and package.name != names.SELECTION
            if is_skip or (name in holders and name != package.name):
                yield (
                    f"{package.name} provides {name}, so a GPU could be left without its code; "
                    "remove that relation"
                )


def _conflicts_within(packages: Sequence[Package]) -> Iterator[str]:
    """Find a relation by which a host and its device packages keep each other out."""
    versions = {package.name: package.version for package in packages}
    for package in packages:
        for relation in names_in([*package.relations.conflicts, *package.relations.obsoletes]):
            name = relation.plain_name
            is_for_this_version = not relation.sign or (
                "=" in relation.sign and relation.version == versions.get(name)
            )
            if name in versions and name != package.name and is_for_this_version:
                yield f"{package.name} cannot be installed with {name}; remove that relation"


def _foreign_devices(host: Package, codes: Sequence[SplitCode]) -> Iterator[str]:
    for code in codes:
        for device in code.device_packages:
            is_per_architecture = any("-linux-" in path for path in code.files[device])
            if is_per_architecture and (host.multi_arch, device.multi_arch) == ("same", "foreign"):
                yield (
                    f"{device.name} is 'Multi-Arch: foreign', so apt could give {host.name} "
                    "another architecture's; make it 'Multi-Arch: same'"
                )


def consumer_faults(code: SplitCode) -> Iterator[str]:
    """Judge whether installing a package with split binaries brings what those need."""
    consumer = code.consumer
    brought = _exact_dependencies(consumer, code.companions)
    if code.binaries and not (code.host in brought or _has_own_dependencies(code)):
        host = shown(code.host_name)
        yield (
            f"{consumer.name} has /{shown(code.binaries[0].path)}, whose GPU code went to the "
            f"packages of {host}; make it require {host} at the exact version, with "
            f"'{_EXACT_DEPENDENCY[consumer.kind].format(host)}', or split it as a host of its own"
        )
    bridged = [binary for binary in code.binaries if binary.has_bridge]
    if bridged and not any(map(_brings_bridge, brought)):
        yield (
            f"{consumer.name} has /{shown(bridged[0].path)}, which calls the bridge, "
            f"but does not depend on it; {_BRIDGE_CURES[consumer.kind]}"
        )


def _exact_dependencies(package: Package, companions: Sequence[Package]) -> list[Package]:
    """Return the package, and all that it always brings at one exact version."""
    by_version = {(other.name, "=", other.version): other for other in companions}
    reached, queue = [], deque([package])
    while queue:
        current = queue.popleft()
        if current not in reached:
            reached.append(current)
            for relation in without_alternative(current.relations.requires):
                key = relation.plain_name, relation.sign, relation.version
                if key in by_version:
                    queue.append(by_version[key])
    return reached


def _has_own_dependencies(code: SplitCode) -> bool:
    """Say whether it has the host's dependencies on the code, as rpm's generator gives them."""
    if code.host is None:
        return False
    of_the_host = [term for term in code.host.relations.requires if read_code_dependency(term)]
    return bool(of_the_host) and set(of_the_host) <= set(code.consumer.relations.requires)


def _brings_bridge(package: Package) -> bool:
    required = without_alternative(package.relations.requires)
    if any(relation.name.startswith(names.RPM_BRIDGE) for relation in required):
        return True  # Debian's name for it starts the same
    return any(os.path.basename(path) == SONAME for path in package.paths)
