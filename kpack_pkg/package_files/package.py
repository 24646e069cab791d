"""A finished package, in a file or installed, as a plain value."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from kpack_pkg.fs.region import open_region, sha256
from kpack_pkg.fs.tree import Listing
from kpack_pkg.package_files.detect import is_debug_package
from kpack_pkg.package_files.relations import PackageRelations

ANY_ARCHITECTURE = ("all", "noarch")


@dataclass(frozen=True, eq=False)
class Package:
    """Two of these are equal only if they are the same, as a set may hold one name twice."""

    kind: str  # "deb" or "rpm"
    name: str
    version: str
    architecture: str
    relations: PackageRelations
    summary: str = ""
    multi_arch: str = ""
    # The rest is known only for a package that has been unpacked.
    root: str = ""
    listing: Listing = field(default_factory=lambda: Listing([], [], []))
    digests: Mapping[str, str] = field(default_factory=dict)  # of the files that were left empty

    @property
    def paths(self) -> set[str]:
        return {*self.listing.files, *self.listing.symlinks}

    @property
    def is_debug(self) -> bool:
        return is_debug_package(self.name)

    def content(self, path: str) -> str:
        """Return a text that is the same for two paths only if they hold the same."""
        return self.digests.get(path) or content_of(self.root, path)


def content_of(root: str, path: str) -> str:
    """Return a file's SHA-256, or the installed path that a symlink leads to."""
    place = os.path.join(root, path)
    if os.path.islink(place):
        return os.path.normpath(os.path.join("/", os.path.dirname(path), os.readlink(place)))
    return sha256(open_region(place).chunks()).hex()
