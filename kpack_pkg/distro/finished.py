"""The last check, the same for both formats. It goes by what is in each finished package."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence

from kpack_pkg.distro import names
from kpack_pkg.distro.package import Package, Wanted
from kpack_pkg.distro.packages import PackageSet
from kpack_pkg.errors import shown
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.ops.verify import Audit, CheckedBinary
from kpack_pkg.reporter import Reporter


class Finished:
    """A set of packages, of which a user may install any that the relations allow."""

    def __init__(self, packages: Sequence[Package], reporter: Reporter) -> None:
        self.packages = packages
        self._by_root = {package.root: package for package in packages}
        self._providers: dict[Wanted, list[Package]] = {}
        for package in packages:
            for offer in {Wanted(package.name, package.version), *package.provides}:
                self._providers.setdefault(offer, []).append(package)
        self.audit = Audit([package.root for package in packages], reporter)
        for package in packages:
            self.audit.add_files(package.root, package.listing.files, f"{package.name}: ")
        self.audit.check_readers()

    def holder(self, binary: CheckedBinary) -> Package:
        return self._by_root[binary.root]

    def faults(self, left_alone: Collection[str] = ()) -> Iterator[str]:
        """Each split binary's code is in the set, is its own, and is required by its package."""
        audit = self.audit
        binaries = [
            item for item in audit.checked if not item.reach.is_empty or item.path not in left_alone
        ]
        audit.require_archives(binaries, True, "no package of the set has it")
        yield from audit.findings
        for package in self.packages:
            for path in package.listing.scratch:
                yield f"{package.name} has /{shown(path)}, which an interrupted run left"
        for binary in binaries:
            yield from self._relation_faults(binary)

    def _relation_faults(self, binary: CheckedBinary) -> Iterator[str]:
        holder = self.holder(binary)
        brought = self.brought_by(holder)
        roots = tuple(os.path.join(os.path.abspath(package.root), "") for package in brought)
        for location, archive in binary.reach.archives.items():
            if binary.marker.kernel_name in archive.binaries and not location.path.startswith(
                roots
            ):
                yield unrequired(holder, binary.path, archive.group_name)
                break
        yield from self.bridge_faults(binary)

    def bridge_faults(self, binary: CheckedBinary) -> Iterator[str]:
        holder = self.holder(binary)
        brought = self.brought_by(holder)
        needs = (item.name for p in brought for (item, *others) in p.requires if not others)
        ships = (path for package in brought for path in package.paths)
        if binary.has_bridge and not (
            any(name.startswith(names.RPM_BRIDGE) for name in needs)
            or any(os.path.basename(path) == SONAME for path in ships)
        ):
            yield (
                f"{holder.name} has /{shown(binary.path)}, which calls the bridge, "
                f"but does not depend on it; {holder.bridge_cure}"
            )

    def brought_by(self, first: Package) -> list[Package]:
        """`first`, and what installing it brings by default at an exact version."""
        found = [first]
        for package in found:
            for default, *others in package.requires:
                # A choice among our own packages is the user's choice of GPUs.
                if all(o in self._providers or o.name.startswith(names.OWN_PREFIX) for o in others):
                    providers = self._providers.get(default, []) if default.exact else []
                    found += [p for p in providers[:1] if not any(p is known for known in found)]
        return found

    def misplaced(
        self, expected: PackageSet, cures: Mapping[str, str], partial: bool = False
    ) -> Iterator[str]:
        """Compare the set with what the split made. With `partial`, more packages are to come.

        `cures` has the advice for an "unbuilt" package, and for a stray "archive" or "loose" file.
        """
        built = {package.name: package.paths for package in self.packages}
        for name in (expected.host, *map(expected.name, expected.suffixes)):
            if name not in built and expected.devices and not partial:
                yield f"no package {name} was built, so GPU code would be lost; {cures['unbuilt']}"
        for device in expected.devices.values():
            rightful = expected.name(device.suffix)
            for kind, paths in (("archive", device.archives), ("loose", device.loose)):
                for name, held in built.items():
                    for path in (path for path in paths if (path in held) != (name == rightful)):
                        if name == rightful:
                            yield f"/{shown(path)} is missing from {name}; leave it in its place"
                        else:
                            cure = cures[kind].format(folder=f"/{os.path.dirname(path)}")
                            taken = f"{name} would take /{shown(path)}"
                            yield f"{taken}, which belongs to {rightful}; {cure}"
        if partial:
            return
        used = {
            os.path.basename(location.path)
            for binary in self.audit.checked
            for location, archive in binary.reach.archives.items()
            if binary.marker.kernel_name in archive.binaries
        }
        for device in expected.devices.values():
            for path in device.archives:
                if os.path.basename(path) not in used:
                    yield (
                        f"{expected.name(device.suffix)} has code for binaries that no package "
                        f"holds, such as {shown(next(iter(device.processors.values())))}; "
                        "remove or exclude them before the split"
                    )


def unrequired(holder: Package, path: str, host: str) -> str:
    return (
        f"{holder.name} has /{shown(path)}, whose GPU code went to the packages of {shown(host)}; "
        f"make it require {shown(host)} at the exact version, with "
        f"'{holder.exact_form.replace('HOST', shown(host))}', or split it as a host of its own"
    )
