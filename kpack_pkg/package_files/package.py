"""A finished package, in a file or installed, as a plain value."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.fs.region import open_region, sha256
from kpack_pkg.fs.tree import Listing
from kpack_pkg.package_files.detect import is_debug_package
from kpack_pkg.package_files.relations import Stated


class Wanted(NamedTuple):
    name: str
    exact: str | None = None  # the one version that will do, if only one will


class Package(NamedTuple):
    name: str
    version: str
    # These two are a summary of `stated`, for those who ask only which names it mentions.
    requires: Sequence[Sequence[Wanted]]  # each with its alternatives, the default first
    provides: Collection[Wanted]
    root: str
    listing: Listing
    exact_form: str  # how this format asks for a package at the exact version
    bridge_cure: str
    architecture: str
    choices: Mapping[str, str]  # of a host: processor -> the package that selecting it brings
    kind: str = ""  # "deb" or "rpm"
    stated: Stated = Stated()
    multi_arch: str = ""
    digests: Mapping[str, str] = {}  # of the files that were left empty when it was unpacked

    @property
    def paths(self) -> set[str]:
        return {*self.listing.files, *self.listing.symlinks}

    @property
    def is_debug(self) -> bool:
        return is_debug_package(self.name)

    def content(self, path: str) -> str:
        """The same text for two of its paths means that they hold the same."""
        return self.digests.get(path) or content_of(self.root, path)


def content_of(root: str, path: str) -> str:
    """A file's SHA-256, or the installed path that a symlink leads to, however it is spelt."""
    place = os.path.join(root, path)
    if os.path.islink(place):
        return os.path.normpath(os.path.join("/", os.path.dirname(path), os.readlink(place)))
    return sha256(open_region(place).chunks()).hex()
