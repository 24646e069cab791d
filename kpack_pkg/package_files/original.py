"""A finished package that is unpacked, changed and packed again, by `repack` or `prune -d`.

Neither dpkg-deb nor rpmbuild can be told every fact of the original without root. So the unpacked
tree supplies only the files' contents. Modes, owners, times, links and scripts come from the
original's own tables, which each format's subclass keeps.
"""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatch
from typing import ClassVar, NamedTuple

from kpack_pkg import __version__
from kpack_pkg.base.errors import KpackError
from kpack_pkg.device_code.loose_files import gpu_folders
from kpack_pkg.fs.links import folders_above
from kpack_pkg.package_files.manifest import is_manifest
from kpack_pkg.settings import Settings

TAG_DIGITS = 8


class Effort(Enum):
    """How hard to compress a package."""

    LEAST = auto()  # for content that is mostly compressed already
    USUAL = auto()
    MOST = auto()  # as distributions do, which takes longer than all the rest of our work

    @staticmethod
    def for_content(is_compressed: bool) -> Effort:
        return Effort.LEAST if is_compressed else Effort.USUAL


class NewPackage(NamedTuple):
    """A package to write. With the original's name, it also has all its fields and scripts."""

    name: str
    paths: Sequence[str]  # members of the original, and new files in the unpacked tree
    relations: Mapping[str, Sequence[str]] = {}  # field -> the relations to add to it
    summary: str = ""
    description: Sequence[str] = ()
    is_debug: bool = False
    effort: Effort = Effort.USUAL


class WrittenPackage(NamedTuple):
    path: str
    name: str
    size: int
    installed_size: int
    is_debug: bool


@dataclass(frozen=True)
class Original(ABC):
    """A finished package, unpacked at `root`."""

    kind: ClassVar[str]  # "deb" or "rpm"

    root: str
    name: str
    version: str
    new_version: str  # of the packages that are made of it
    architecture: str
    paths: Sequence[str]  # of all its members, in their order
    config_files: Collection[str]  # these must not change
    prefixes: Sequence[str]  # the folders that `rpm --relocate` may move
    libdir: str
    installed_size: int

    def write(self, package: NewPackage, folder: str) -> WrittenPackage:
        """Write a new package into `folder`. Several threads may call this at once."""
        try:
            path, installed_size = self._write(package, folder)
        except FileExistsError:
            raise KpackError(
                "another of the packages has the same name, version and architecture; name only one"
            ) from None
        size = os.path.getsize(path)
        return WrittenPackage(path, package.name, size, installed_size, package.is_debug)

    def relations_on_earlier_repacks(self, processors: Iterable[str]) -> dict[str, list[str]]:
        """Return what a new package needs to replace an earlier repack for these processors."""
        return {}

    @abstractmethod
    def _write(self, package: NewPackage, folder: str) -> tuple[str, int]:
        """Write the package in this format, and return its path and its installed size."""


def version_tag(command: str, gpus: Sequence[str], settings: Settings) -> str:
    """Return the end of the new version, which differs wherever the content may.

    Neither apt nor dnf installs a file whose version is installed already. Without this, a package
    that was made again for another GPU would be passed over, and that GPU would have no code.
    """
    recipe = repr((__version__, command, replace(settings, gpu=tuple(gpus), jobs=None)))
    return hashlib.sha256(recipe.encode()).hexdigest()[:TAG_DIGITS]


def has_files_of_a_split(original: Original) -> bool:
    """Tell whether a package holds an archive or a manifest, as only a split one does."""
    return any(fnmatch(path, "*_gfx*.kpack") or is_manifest(path) for path in original.paths)


def remaining_paths(original: Original, removed: Collection[str]) -> list[str]:
    """Return the original's paths, less the `removed` files and the GPU folders that they empty."""
    emptied = {folder for path in removed for folder in gpu_folders(path)}
    staying = (path for path in original.paths if path not in removed and path not in emptied)
    emptied.difference_update(folder for path in staying for folder in folders_above(path))
    return [path for path in original.paths if path not in removed and path not in emptied]
