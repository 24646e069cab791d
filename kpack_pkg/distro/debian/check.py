"""The last word on a build: what each package really holds, whatever debian/rules did."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kpack_pkg.distro.debian import stanzas, workspace
from kpack_pkg.distro.debian.builddeb import built_control, listed_files
from kpack_pkg.distro.debian.control import CONTROL, Stanza
from kpack_pkg.distro.debian.deb import package_of
from kpack_pkg.distro.debian.relations import VERSION
from kpack_pkg.distro.debian.workspace import HOST, Build
from kpack_pkg.distro.finished import Finished
from kpack_pkg.distro.record import Record
from kpack_pkg.errors import KpackError
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.reporter import Reporter

_CURES = {
    "unbuilt": "do not leave it out with -N or -p",
    "archive": "do not install or copy it there",
    "loose": "do not install or copy it there",
}


def check_build(build: Build) -> None:
    """dh_builddeb has just packed each tree as it is, so we read those, and unpack nothing."""
    records = workspace.load_records(build.control.packages)
    trees = {name: build.tree(name) for name in build.control.packages}
    for record in records:
        trees[record.host] = record.tree
        trees.update(
            (record.packages.name(s), workspace.root_of(record, s))
            for s in record.packages.suffixes
        )
    listed = {name for _, name, _ in listed_files()}
    controls = {name: c for name in trees if name in listed and (c := built_control(trees[name]))}
    packages = [package_of(c.fields, trees[n], list_tree(trees[n])) for n, c in controls.items()]
    records = [
        record for record in records if record.host in build.trees or record.host in controls
    ]
    fault = next(_faults(Finished(packages, Reporter()), records, controls), None)
    if fault:
        raise KpackError(fault)


def _faults(
    finished: Finished, records: list[Record], controls: dict[str, Stanza]
) -> Iterator[str]:
    for record in records:
        if any(
            os.path.isdir(workspace.aside_of(record, suffix))
            for suffix in (HOST, *record.packages.devices)
        ):
            yield (
                f"the packages of {record.host} lack their loose code objects; "
                "call dh_kpack_restore after dh_kpack, and before dh_gencontrol"
            )
        yield from finished.misplaced(record.packages, _CURES)
        if record.host not in controls:
            continue
        for name, relations in record.relations.items():
            version = controls[record.host].get("Version")
            for key in stanzas.ESSENTIAL_FIELDS:
                for item in (item for item in relations.get(key, ()) if VERSION in item):
                    wanted = item.replace(VERSION, version)
                    if wanted not in controls[name].get(key):
                        yield (
                            f"{name} was built without '{key}: {wanted}'; name ${{misc:{key}}} in "
                            f"{CONTROL}, and give a host and its device packages one version"
                        )
    yield from finished.faults([path for record in records for path in record.packages.left_alone])
