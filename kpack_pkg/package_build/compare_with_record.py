"""Compare a build's packages with what its split made. Only a build knows that."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from kpack_pkg.base.errors import shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.package_files.package import Package
from kpack_pkg.subpackages.package_set import PackageSet


class BuiltPackages:
    """`cures` has the format's advice for an "unbuilt" package, for a stray "archive" or "loose"
    file, and for a lost "debug" archive or "manifest".
    """

    def __init__(self, packages: Sequence[Package], cures: Mapping[str, str]) -> None:
        self._paths = {package.name: package.paths for package in packages}
        self._debug = {package.name for package in packages if package.is_debug}
        self._cures = cures

    def misplaced(self, expected: PackageSet) -> Iterator[str]:
        """Yield the faults that show in one package, even if the others are still to come."""
        for device in expected.devices.values():
            rightful = expected.name(device.suffix)
            for kind, paths in (("archive", device.archives), ("loose", device.loose)):
                for path in paths:
                    holders = self._holders(path)
                    if rightful in self._paths and rightful not in holders:
                        yield f"/{shown(path)} is missing from {rightful}; leave it in its place"
                    for name in sorted(holders - {rightful}):
                        cure = self._cures[kind].format(folder=f"/{os.path.dirname(path)}")
                        taken = f"{name} would take /{shown(path)}"
                        yield f"{taken}, which belongs to {rightful}; {cure}"
            for path in device.debug_archives:
                for name in sorted(self._holders(path) - self._debug):
                    cure = self._cures["archive"].format(folder=f"/{os.path.dirname(path)}")
                    yield f"{name} would take /{shown(path)}, which is for a debug package; {cure}"

    def lost(self, expected: PackageSet, reporter: Reporter) -> Iterator[str]:
        """Yield the faults that show only once all packages are there."""
        for name in (expected.host, *map(expected.name, expected.suffixes)):
            if expected.devices and name not in self._paths:
                cure = self._cures["unbuilt"]
                yield f"no package {name} was built, so GPU code would be lost; {cure}"
        for device in expected.devices.values():
            for path in device.debug_archives:
                if not self._holders(path):
                    yield (
                        f"no package has /{shown(path)}, so the debug information of "
                        f"{expected.name(device.suffix)} would be lost; {self._cures['debug']}"
                    )
        # Rules and specs that are older than manifests may drop one, and must still build.
        if expected.manifest and expected.host not in self._holders(expected.manifest):
            reporter.warn(
                f"{expected.host} lacks /{shown(expected.manifest)}, so kpack-pkg verify cannot "
                f"tell whether its loose files are all there; {self._cures['manifest']}"
            )

    def _holders(self, path: str) -> set[str]:
        return {name for name, paths in self._paths.items() if path in paths}
