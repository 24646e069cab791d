"""The last word on a build: what each package really holds, whatever debian/rules did."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kpack_pkg.distro.debian import stanzas, workspace
from kpack_pkg.distro.debian.builddeb import built_control, listed_files
from kpack_pkg.distro.debian.control import CONTROL, Stanza
from kpack_pkg.distro.debian.deb import package_of
from kpack_pkg.distro.debian.relations import VERSION
from kpack_pkg.distro.debian.workspace import HOST, Build, Split
from kpack_pkg.distro.finished import Finished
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
    splits = list(filter(None, map(workspace.load_split, build.control.packages)))
    trees = {name: build.tree(name) for name in build.control.packages}
    for split in splits:
        trees[split.host] = split.tree
        trees.update((split.packages.name(s), split.root(s)) for s in split.packages.suffixes)
    listed = {name for _, name, _ in listed_files()}
    controls = {name: c for name in trees if name in listed and (c := built_control(trees[name]))}
    packages = [package_of(c.fields, trees[n], list_tree(trees[n])) for n, c in controls.items()]
    splits = [split for split in splits if split.host in build.trees or split.host in controls]
    fault = next(_faults(Finished(packages, Reporter()), splits, controls), None)
    if fault:
        raise KpackError(fault)


def _faults(finished: Finished, splits: list[Split], controls: dict[str, Stanza]) -> Iterator[str]:
    for split in splits:
        if any(os.path.isdir(split.shelter(suffix)) for suffix in (HOST, *split.packages.devices)):
            yield (
                f"the packages of {split.host} lack their loose code objects; "
                "call dh_kpack_restore after dh_kpack, and before dh_gencontrol"
            )
        yield from finished.misplaced(split.packages, _CURES)
        for name, relations in split.relations.items() if split.host in controls else ():
            version = controls[split.host].get("Version")
            for key in stanzas.ESSENTIAL_FIELDS:
                for item in (item for item in relations.get(key, ()) if VERSION in item):
                    wanted = item.replace(VERSION, version)
                    if wanted not in controls[name].get(key):
                        yield (
                            f"{name} was built without '{key}: {wanted}'; name ${{misc:{key}}} in "
                            f"{CONTROL}, and give a host and its device packages one version"
                        )
    yield from finished.faults([path for split in splits for path in split.packages.left_alone])
