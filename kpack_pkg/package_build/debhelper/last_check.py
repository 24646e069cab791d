"""The last word on a build: what each package really holds, whatever debian/rules did."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.install_check.check import check_set
from kpack_pkg.package_build.compare_with_record import BuiltPackages
from kpack_pkg.package_build.debhelper import dbgsym, workspace
from kpack_pkg.package_build.debhelper.dh_kpack_builddeb import listed_files
from kpack_pkg.package_build.debhelper.dh_kpack_gencontrol import built_control
from kpack_pkg.package_build.debhelper.workspace import HOST, Build
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_files.deb.control import Stanza
from kpack_pkg.package_files.deb.read import package_in
from kpack_pkg.package_files.package import Package

_CURES = {
    "unbuilt": "do not leave it out with -N or -p",
    "archive": "do not install or copy it there",
    "loose": "do not install or copy it there",
    "debug": "leave it in its dbgsym package, or pass dh_kpack --device-debug=drop",
    "manifest": "call dh_kpack_restore, and leave that file in its place",
}


def check_build(build: Build, reporter: Reporter) -> None:
    """Check the packages. dh_builddeb has just packed each tree as it is, so we read those."""
    records = workspace.load_records(build.control.packages)
    trees = _trees(build, records)
    listed = {name for _, name, _ in listed_files()}
    controls = {name: c for name in trees if name in listed and (c := built_control(trees[name]))}
    packages = [package_in(trees[name]) for name in controls]
    records = [
        record for record in records if record.host in build.trees or record.host in controls
    ]
    if fault := next(_faults(packages, records, controls, reporter), None):
        raise KpackError(fault)


def _trees(build: Build, records: list[Record]) -> dict[str, str]:
    """Return the tree of each package that this build may have made."""
    trees = {name: build.tree(name) for name in build.control.packages}
    trees.update((name + dbgsym.SUFFIX, workspace.dbgsym_root(name)) for name in list(trees))
    for record in records:
        trees[record.host] = record.tree
        for suffix in record.packages.suffixes:
            name = record.packages.name(suffix)
            trees[name] = workspace.root_of(record, suffix)
            if not record.declared:
                trees[name + dbgsym.SUFFIX] = workspace.debug_root_of(record, suffix)
    return trees


def _faults(
    packages: list[Package], records: list[Record], controls: dict[str, Stanza], reporter: Reporter
) -> Iterator[str]:
    """Yield the faults. Those that only a build can see come first, as it knows their cure."""
    built = BuiltPackages(packages, _CURES)
    for record in records:
        waiting = (workspace.aside_of(record, s) for s in (HOST, *record.packages.devices))
        if any(map(os.path.isdir, waiting)):
            yield (
                f"the packages of {record.host} lack their loose code objects; "
                "call dh_kpack_restore after dh_kpack, and before dh_gencontrol"
            )
        yield from built.misplaced(record.packages)
        yield from built.lost(record.packages, reporter)
        if record.host in controls:
            yield from _other_versions(record, controls)
    left_alone = [path for record in records for path in record.packages.left_alone]
    yield from check_set(packages, Reporter(), left_alone=left_alone).findings


def _other_versions(record: Record, controls: dict[str, Stanza]) -> Iterator[str]:
    version = controls[record.host].get("Version")
    for name in map(record.packages.name, record.packages.suffixes):
        if name in controls and controls[name].get("Version") != version:
            yield (
                f"{name} was built as version {controls[name].get('Version')}, and {record.host} "
                f"as {version}; give a host and its device packages one version"
            )
