"""Faults in the files of a set, which no solver looks at."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from kpack_pkg.base.errors import shown
from kpack_pkg.device_code.loose_files import folders_above
from kpack_pkg.install_check.consumers import User
from kpack_pkg.install_check.pool import Candidate, Pool
from kpack_pkg.package_files.manifest import is_manifest
from kpack_pkg.package_files.package import Package


def leftovers(package: Package) -> Iterator[str]:
    for path in package.listing.scratch:
        yield f"{package.name} has /{shown(path)}, which an interrupted run left"


def file_faults(pool: Pool, user: User) -> Iterator[str]:
    package, code, installed = user.candidate.package, user.needs.code, user.plain.packages
    for device in dict.fromkeys([*code, *pool.devices_of(user.candidate)]):
        if device is user.candidate or device not in installed:
            continue
        yield from _clashes(pool, device, installed)
        if user.is_host and user.candidate.offers_a_choice:
            yield from pool.model.device_faults(package, device.package, code.get(device, ()))
    own = [binary.path for binary in user.binaries] or filter(is_manifest, package.listing.files)
    if _first_private(package, own):  # a library that is for some users only needs no more
        return
    for holder, paths in code.items():
        if path := _first_private(holder.package, paths):
            yield (
                f"{holder.name}: not every user can read /{shown(path)}; "
                "give it mode 644, and the folders above it 755"
            )


def _clashes(pool: Pool, device: Candidate, installed: Collection[Candidate]) -> Iterator[str]:
    """dpkg and rpm give up on a file that another package has."""
    rivals = set()
    for path in sorted(device.package.paths):
        for other in pool.holders(path):
            is_new = other is not device and other in installed and other not in rivals
            if is_new and not pool.model.may_share(device.package, other.package, path):
                rivals.add(other)
                first, second = sorted([device.name, other.name])
                yield (
                    f"{first} and {second} both have /{shown(path)}, so they cannot be "
                    "installed together; leave it in only one"
                )


def _first_private(package: Package, paths: Iterable[str]) -> str | None:
    """The first of `paths` that not every user can read."""

    @cache
    def allows(path: str, permission: int) -> bool:
        return bool(os.lstat(os.path.join(package.root, path)).st_mode & permission)

    for path in paths:
        is_reached = all(allows(folder, stat.S_IXOTH) for folder in folders_above(path))
        if not (is_reached and allows(path, stat.S_IROTH)):
            return path
    return None
