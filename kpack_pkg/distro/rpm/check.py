"""Check the finished packages: only they show what each %files section really took."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from kpack_pkg.distro import names
from kpack_pkg.distro.rpm.install import Split, load_splits
from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.formats.rpm_header import Package, read_package
from kpack_pkg.fs.region import open_region


def check_packages(state: str, paths: Sequence[str], partial: bool) -> None:
    """Raise on the first fault, and delete the packages so that nobody ships them.

    With `partial`, the build has more packages than these.
    """
    packages = {}
    for path in paths:
        with blame(path):
            package = read_package(open_region(path))
        packages[package.name] = package
    for split in load_splits(state):
        for fault in _faults(split, packages, partial):
            for path in paths:
                os.unlink(path)
            raise KpackError(fault)


def _faults(split: Split, packages: dict[str, Package], partial: bool) -> Iterator[str]:
    host = split.host
    code = {**split.archives, **split.loose}
    suffixes = dict.fromkeys((names.ALL, *code.values()))
    for name in (host, *(names.package(host, suffix) for suffix in suffixes)):
        if name not in packages and not partial:
            yield f"the spec builds no package {name}; name the host with -n in each kpack macro"
        if name in packages and packages[name].version != split.version:
            yield f"{name} must have the main package's Epoch, Version and Release"
    for path, processor in code.items():
        rightful = names.package(host, processor)
        for package in packages.values():
            if (path in package.files) == (package.name == rightful):
                continue
            if package.name == rightful:
                yield f"/{shown(path)} is missing from {rightful}; leave it in the build root"
                continue
            cure = (
                f"narrow the glob in its %files, or add: %exclude /{os.path.dirname(path)}"
                if path in split.archives
                else "move its %files section below %kpack_offload"
            )
            yield f"{package.name} would take /{shown(path)}, which belongs to {rightful}; {cure}"
    for package in packages.values():
        missing = [item for item in split.requires if not _requires(package, item)]
        if missing and package.name == host:
            yield (
                f"{host} lacks 'Requires: {missing[0]}'; put %kpack_requires in its preamble, "
                "below the definitions of %kpack_arches and %kpack_runtime_requires"
            )
        for path in package.files.intersection(split.binaries):
            if missing and package.name != host and not _requires(package, host):
                yield (
                    f"{package.name} has /{shown(path)}, whose GPU code went to the packages of "
                    f"{host}; make it require {host}, or give it a %kpack_offload -n of its own"
                )


def _requires(package: Package, relation: str) -> bool:
    """rpm keeps a rich relation as it was written, and takes a plain one apart."""
    if relation.startswith("("):
        return relation.split() in (item.split() for item in package.requires)
    name = re.split(r"[\s,<>=]", relation)[0]
    return any(item == name or item.startswith(f"{name}(") for item in package.requires)
