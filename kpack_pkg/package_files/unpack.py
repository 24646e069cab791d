"""Unpack .deb and .rpm files into a scratch folder, for any verb that reads packages."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kpack_pkg.base.errors import blame
from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.formats.archive import MAGIC as ARCHIVE_MAGIC
from kpack_pkg.fs.scratch import scratch_folder, writing_in
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.package_files.detect import package_kind
from kpack_pkg.package_files.extract import Extractor, tar_from
from kpack_pkg.package_files.manifest import is_manifest
from kpack_pkg.package_files.original import Original
from kpack_pkg.package_files.package import Package


@contextmanager
def unpacked(
    paths: Sequence[str],
    everything: bool = False,
    folder: str | None = None,
    are_fresh: bool = False,
) -> Iterator[list[Package]]:
    """Unpack packages. Without `everything`, files that the check of a set never reads are empty.

    Packages that `are_fresh` have just been built, so their checksums are not compared.
    """
    with scratch_folder(folder) as scratch:
        packages = []
        for number, path in enumerate(paths):
            package_kind(path)  # its errors name the file themselves
            with blame(path), writing_in(folder):
                root = f"{scratch}/{number}.root"
                os.mkdir(root)
                package, command = read_package(path, root, are_fresh)
                packages.append(_filled(package, command, path, everything))
        yield packages


def read_package(path: str, root: str, is_fresh: bool) -> tuple[Package, list[str]]:
    """Return the package, with no files yet, and the command that turns it into a tar file."""
    if package_kind(path) == "deb":  # python-debian is not there on RPM systems
        from kpack_pkg.package_files.deb.read import read_deb

        return read_deb(path, root)
    from kpack_pkg.package_files.rpm.read import check_digests, read_rpm

    package_and_command = read_rpm(path, root)
    if not is_fresh:
        check_digests(path)
    return package_and_command


def _filled(package: Package, command: Sequence[str], path: str, everything: bool) -> Package:
    def is_wanted(name: str, head: bytes) -> bool:
        is_binary = head == ELF_MAGIC and not package.is_debug
        return everything or is_binary or head == ARCHIVE_MAGIC or is_manifest(name)

    extractor = Extractor(package.root, is_wanted)
    with tar_from(command, path, scratch=package.root) as tar:
        extractor.extract(tar)
    return replace(package, listing=list_tree(package.root), digests=extractor.digests)


def unpack_original(path: str, root: str, tag: str) -> Original:
    """Unpack a package into `root`, to be packed again under a version that ends in `tag`."""
    if package_kind(path) == "deb":
        from kpack_pkg.package_files.deb.original import unpack_deb

        return unpack_deb(path, root, tag)
    from kpack_pkg.package_files.rpm.original import unpack_rpm

    return unpack_rpm(path, root, tag)
