"""Check the finished packages: only they show what each %files section really took."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.install_check.check import check_set
from kpack_pkg.package_build.compare_with_record import BuiltPackages
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_build.rpmbuild.spec import Spec
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Named, names_in
from kpack_pkg.package_files.rpm.rich_relations import parse_relation
from kpack_pkg.package_files.unpack import unpacked

_CURES = {
    "unbuilt": "name the host with -n in each kpack macro, and give it a %files section. "
    "On rpm 4.19, generated subpackages also need %setup in %prep",
    "archive": "narrow the glob in its %files, or add: %exclude {folder}",
    "loose": "move its %files section below %kpack_offload",
    "debug": "leave it to rpm's own debuginfo packages, or add '%global kpack_device_debug drop'",
    "manifest": "put its %files section below %kpack_offload, and do not exclude that file",
}


def check_packages(spec: Spec, words: Sequence[str], reporter: Reporter) -> list[str]:
    """Check all the packages of a build, and return their paths.

    If that fails, delete them, so that nobody ships them.
    """
    paths = list(_rejoined(words))
    try:
        _check(spec, paths, False, reporter)
    except BaseException:
        _delete(paths)
        raise
    return paths


def check_one_package(spec: Spec, words: Sequence[str], notes: str, reporter: Reporter) -> None:
    """Check a package that an old rpm has just written, while others may be yet to come.

    A fault must remove the build's other packages too, and rpm may write several at once.
    So each call leaves a link to its package in the folder `notes`, before it looks for a fault.
    """
    path, failed = os.path.abspath(" ".join(words)), Path(notes, "failed")
    os.makedirs(notes, exist_ok=True)
    Path(notes, os.path.basename(path)).symlink_to(path)
    try:
        if not failed.exists():
            _check(spec, [path], True, reporter)
    except BaseException:
        if not failed.exists():  # else another call has deleted the package under us
            failed.touch()
            raise
    finally:
        if failed.exists():
            _delete(os.readlink(link) for link in Path(notes).iterdir() if link.is_symlink())


def _check(spec: Spec, paths: Sequence[str], partial: bool, reporter: Reporter) -> None:
    folder = spec.state if os.path.isdir(spec.state) else None
    with unpacked(paths, folder=folder, are_fresh=True) as packages:
        if fault := next(_faults(packages, spec.records(), partial, reporter), None):
            raise KpackError(fault)


def _delete(paths: Iterable[str]) -> None:
    for path in paths:
        Path(path).unlink(missing_ok=True)


def _rejoined(words: Sequence[str]) -> Iterator[str]:
    """Yield the packages' paths. rpm does not quote them, so the shell splits them at spaces."""
    pending: list[str] = []
    for word in words:
        pending.append(word)
        if os.path.isfile(" ".join(pending)):
            yield " ".join(pending)
            pending = []
    yield from filter(None, [" ".join(pending)])


def _faults(
    packages: Sequence[Package], records: list[Record], partial: bool, reporter: Reporter
) -> Iterator[str]:
    """Yield the faults. Those that only a build can see come first, as it knows their cure."""
    built = BuiltPackages(packages, _CURES)
    for record in records:
        yield from built.misplaced(record.packages)
        if not partial:
            yield from built.lost(record.packages, reporter)
        for package in packages:
            yield from _header_faults(package, record)
    if not partial:
        left_alone = [path for record in records for path in record.packages.left_alone]
        yield from check_set(packages, Reporter(), left_alone=left_alone).findings


def _header_faults(package: Package, record: Record) -> Iterator[str]:
    expected, host = record.packages, record.host
    is_ours = package.name in (host, *map(expected.name, expected.suffixes))
    if is_ours and expected.devices and package.version != record.version.removeprefix("0:"):
        yield f"{package.name} must have the main package's Epoch, Version and Release"
    if package.name == host:
        for relation in record.relations[host]["Requires"]:
            if not _requires(package, relation):
                yield (
                    f"{host} lacks 'Requires: {relation}'; put %kpack_requires in its preamble, "
                    "below the definitions of %kpack_arches and the other settings"
                )


def _requires(package: Package, wanted: str) -> bool:
    """Say whether it has this relation. rpm keeps a rich one as it was written, but no other."""
    requires = package.relations.requires
    if wanted.startswith("("):
        return parse_relation(wanted) in requires
    name = Named(re.split(r"[\s,<>=]", wanted)[0]).plain_name
    return any(relation.plain_name == name for relation in names_in(requires))
