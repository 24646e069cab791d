"""A finished package, in a file or installed, as a plain value."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.fs.tree import Listing


class Wanted(NamedTuple):
    name: str
    exact: str | None = None  # the one version that will do, if only one will


class Package(NamedTuple):
    name: str
    version: str
    requires: Sequence[Sequence[Wanted]]  # each with its alternatives, the default first
    provides: Collection[Wanted]
    root: str
    listing: Listing
    exact_form: str  # how this format asks for a package at the exact version
    bridge_cure: str
    architecture: str
    choices: Mapping[str, str]  # of a host: processor -> the package that selecting it brings

    @property
    def paths(self) -> set[str]:
        return {*self.listing.files, *self.listing.symlinks}
