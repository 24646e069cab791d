"""What `doctor` looks at, and how it joins what files and packages say."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.distro.inputs import Inputs, opened
from kpack_pkg.distro.machine import advice, managers
from kpack_pkg.ops.doctor import Diagnosis, Doctor
from kpack_pkg.reporter import Reporter
from kpack_pkg.targets import Target

_SYSTEM = ("usr/", "opt/")
_INSTALLED = (
    *("usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "usr/libexec"),
    *("usr/share/miopen", "usr/local", "opt"),
)


class Checkup(NamedTuple):
    results: list[Diagnosis]
    commands: list[str]
    other_gpus_bytes: int


def check_up(paths: Sequence[str], targets: Sequence[Target], reporter: Reporter) -> Checkup:
    """With no `paths`, look at what is installed."""
    with opened(paths, everything=True) as inputs:
        places = list(dict.fromkeys(_places(inputs)))
        roots = list(dict.fromkeys(root for root, _ in places))
        doctor = Doctor(roots, targets, inputs.reporting(reporter))
        for root, path in places:
            for file in _files(root, path):
                doctor.add(root, file)
        whole = [root for root, path in places if not path or path == _INSTALLED[0]]
        packages = [*inputs.packages, *(p for root in whole for p in managers.installed_in(root))]
        found = list(doctor.binaries)
        related = list(advice.by_relations(packages, targets, found))
        # What the relations say of a host with no binary is better than what its folders show.
        found += related + [item for item in doctor.loose_folders() if item.host or not related]
        manager = inputs.manager or managers.guess_manager(roots, doctor.search_paths)
        found = [
            item._replace(
                path=inputs.label(item.path), detail=item.detail and inputs.label(item.detail)
            )
            for item in found
        ]
    return Checkup(found, advice.commands(manager, found), sum(doctor.spare.values()))


def _places(inputs: Inputs) -> Iterator[tuple[str, str]]:
    """Each root with a path in it. A folder is a root of its own, unless it is the system's."""
    if not inputs.paths:
        yield from (("/", path) for path in _INSTALLED if not os.path.islink(f"/{path}"))
    for path in map(os.path.realpath, inputs.paths):
        is_root = os.path.isdir(path) and not f"{path[1:]}/".startswith(_SYSTEM)
        if path == "/":
            yield from _places(inputs._replace(paths=[]))
        else:
            yield (path, "") if is_root else ("/", path[1:])


def _files(root: str, path: str) -> Iterator[str]:
    """Unlike a build, pass over what cannot be read: not all of a machine is its user's."""
    top = os.path.join(root, path)
    if os.path.isfile(top):
        yield path
    for folder, folders, files in os.walk(top):
        folders.sort()
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        inside = os.path.relpath(folder, root)
        yield from (os.path.normpath(os.path.join(inside, name)) for name in sorted(files + links))
