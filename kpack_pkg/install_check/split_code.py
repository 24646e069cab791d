"""Find where the GPU code of a set of packages lies, and which packages use it.

This goes by files, and never by a package's name. A split binary's marker leads to its archives,
and a host's manifest lists its loose files. A package that has such a binary or manifest is a
*consumer*; mostly it is the host itself. A package that has the files is a device package.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.device_code.audit import Audit, CheckedBinary
from kpack_pkg.device_code.loader import Loader
from kpack_pkg.gpu.targets import parse_target
from kpack_pkg.package_files import names
from kpack_pkg.package_files.manifest import Manifest, is_manifest, read_manifest
from kpack_pkg.package_files.package import ANY_ARCHITECTURE, Package
from kpack_pkg.package_files.relations import names_in


@dataclass
class SplitCode:
    """The code that one host gave away, as far as one consumer needs it."""

    consumer: Package
    host_name: str
    companions: Sequence[Package]  # the packages in which the code was sought
    binaries: list[CheckedBinary] = field(default_factory=list)
    manifest: Manifest | None = None
    # What was found:
    files: dict[Package, list[str]] = field(default_factory=dict)
    processors: dict[Package, set[str]] = field(default_factory=dict)

    @property
    def host(self) -> Package | None:
        return next((p for p in self.companions if p.name == self.host_name), None)

    @property
    def device_packages(self) -> list[Package]:
        return [package for package in self.files if package not in (self.consumer, self.host)]

    def add(self, holder: Package, path: str, processors: Collection[str]) -> None:
        self.files.setdefault(holder, []).append(path)
        self.processors.setdefault(holder, set()).update(processors)


def built_with(package: Package, packages: Sequence[Package]) -> list[Package]:
    """Return the package, those that it requires, and all that share a version with one of them.

    A set may hold several formats, architectures and releases, and this keeps them apart.
    """
    is_portable = package.architecture in ANY_ARCHITECTURE
    fitting = [
        other
        for other in packages
        if other.kind == package.kind
        and (is_portable or other.architecture in (package.architecture, *ANY_ARCHITECTURE))
    ]
    versions = {package.version}
    for relation in names_in(package.relations.requires):
        named = {other.version for other in fitting if other.name == relation.plain_name}
        if relation.sign == "=":
            versions |= named & {relation.version}
        elif package.version not in named:
            versions |= named
    return [package, *(p for p in fitting if p.version in versions and p is not package)]


def find_split_code(
    package: Package, companions: Sequence[Package], audit: Audit, left_alone: Collection[str]
) -> list[SplitCode]:
    """Return the code that the package needs from each host. Add any fault to `audit`."""
    by_host: dict[str, SplitCode] = {}

    def code_of(host_name: str) -> SplitCode:
        return by_host.setdefault(host_name, SplitCode(package, host_name, companions))

    checked_before = len(audit.checked)
    audit.loader = Loader([companion.root for companion in companions])
    audit.add_files(package.root, package.listing.files, f"{package.name}: ")
    for binary in audit.checked[checked_before:]:
        if not (binary.reach.is_empty and binary.path in left_alone):
            _add_archives(code_of(binary.marker.package or package.name), binary)

    for path in filter(is_manifest, package.listing.files):
        try:
            with blame(f"{package.name}: {path}"):
                manifest = read_manifest(os.path.join(package.root, path))
        except KpackError as error:
            audit.findings.append(str(error))
        else:
            audit.findings += _add_loose_files(code_of(manifest.host), manifest)
    return list(by_host.values())


def _add_archives(code: SplitCode, binary: CheckedBinary) -> None:
    code.binaries.append(binary)
    by_root = {PurePath(os.path.abspath(package.root)): package for package in code.companions}
    for location, archive in binary.reach.archives.items():
        path = PurePath(location.path)
        root = next((folder for folder in path.parents if folder in by_root), None)
        if root and binary.marker.kernel_name in archive.binaries:
            # Another tool's marker may name one archive for all processors.
            targets = [location.name] if location.name else map(parse_target, archive.targets)
            processors = [target.processor for target in targets if target]
            code.add(by_root[root], str(path.relative_to(root)), processors)


def _add_loose_files(code: SplitCode, manifest: Manifest) -> Iterator[str]:
    """Yield one fault for each package whose files are missing or have changed."""
    code.manifest = manifest
    holders: dict[str, list[Package]] = {}
    for package in code.companions:
        for path in package.paths:
            holders.setdefault(path, []).append(package)

    for suffix, entry in manifest.entries.items():
        faults = []
        for path, content in entry.files.items():
            if path not in holders:
                faults.append(
                    f"{manifest.host} gave /{shown(path)} to "
                    f"{names.package(manifest.host, suffix)}, but no package of the set has it; "
                    "name them all, or build them again"
                )
                continue
            # Another package of the build may have this path too, as an alternative to the host.
            rightful = names.package(manifest.host, suffix)
            holder = next((p for p in holders[path] if p.name == rightful), holders[path][0])
            code.add(holder, path, entry.processors)
            if holder.name != rightful:
                faults.append(
                    f"{holder.name} has /{shown(path)}, which {manifest.host} gave to {rightful}; "
                    "leave it in its place"
                )
            elif content and holder.content(path) != content:
                faults.append(
                    f"{holder.name}: /{shown(path)} is not what {manifest.host} gave away; take "
                    "all packages from one build, and do not change their loose files afterwards"
                )
        if faults:
            more = f" (and {len(faults) - 1} more like it)" if len(faults) > 1 else ""
            yield min(faults) + more
