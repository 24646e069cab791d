"""What `doctor` looks at, and how it joins what files and packages say."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, blame
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.commands.doctor.advice import Adviser, by_relations
from kpack_pkg.commands.doctor.binaries import Doctor
from kpack_pkg.commands.doctor.diagnosis import Diagnosis, Status
from kpack_pkg.gpu import topology
from kpack_pkg.gpu.targets import Target
from kpack_pkg.gpu.visibility import HIP_VARIABLE
from kpack_pkg.installed import managers
from kpack_pkg.installed.hosts import InstalledHost
from kpack_pkg.package_files.arguments import Inputs, opened

_SYSTEM = ("usr/", "opt/")
_INSTALLED = (
    *("usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "usr/libexec"),
    *("usr/share/miopen", "usr/local", "opt"),
)


class Checkup(NamedTuple):
    targets: Sequence[Target]
    results: list[Diagnosis]
    commands: list[str]
    hints: list[str]  # cures that are no commands of a package manager
    kept: Sequence[str]  # the processors whose code is not spare
    other_gpus_bytes: int
    removable_bytes: int  # the part of that which `select` would remove
    fat_bytes: int  # and the part that is within fat binaries


def check_up(paths: Sequence[str], targets: Sequence[Target] | None, reporter: Reporter) -> Checkup:
    """With no `paths`, look at what is installed. With no `targets`, take this machine's GPUs."""
    if targets is not None:
        kept = list(dict.fromkeys(target.processor for target in targets))
        return _check(paths, targets, kept, reporter)[0]
    nodes = _visible(reporter, is_hip5=False)
    kept = topology.processors(Reporter())
    checkup, majors = _check(paths, _targets(nodes), kept, reporter)
    if 5 in majors and (older := _visible(Reporter(), is_hip5=True)) != nodes:
        reporter.warn("these libraries load HIP 5, which knows neither a node's override nor UUIDs")
        nodes = older if majors == {5} else [*nodes, *older]
        checkup, _ = _check(paths, _targets(nodes), kept, Reporter())
    return checkup._replace(hints=[*checkup.hints, *_to_hide(nodes, checkup.results)])


def _visible(reporter: Reporter, is_hip5: bool) -> list[topology.Node]:
    with blame("with HIP 5" if is_hip5 else "doctor", "or name a processor with --gpu"):
        sight = topology.visible_gpus(reporter, is_hip5)
        if sight.obstacle:
            raise KpackError(sight.obstacle)
    return sight.nodes


def _targets(nodes: Sequence[topology.Node]) -> list[Target]:
    return list(dict.fromkeys(Target(node.processor) for node in nodes))


def _to_hide(nodes: Sequence[topology.Node], results: Sequence[Diagnosis]) -> Iterator[str]:
    """One visible GPU without code can make a library fail on the others too."""
    unserved = {item.gpu for item in results if item.status is Status.NOT_BUILT}
    others = dict.fromkeys(str(node.ordinal) for node in nodes if node.processor not in unserved)
    if unserved and others:
        yield (
            f"if you do not use the {' or the '.join(sorted(unserved))}, hide it from programs, "
            f"which may else fail on every GPU: set {HIP_VARIABLE}={','.join(others)}"
        )


def _check(
    paths: Sequence[str], targets: Sequence[Target], kept: Sequence[str], reporter: Reporter
) -> tuple[Checkup, set[int]]:
    """Also returns the major versions of the HIP runtimes that it met."""
    with opened(paths, everything=True) as inputs:
        places = list(dict.fromkeys(_places(inputs)))
        roots = list(dict.fromkeys(root for root, _ in places))
        doctor = Doctor(roots, targets, kept, inputs.reporting(reporter))
        for root, path in places:
            for file in _files(root, path):
                doctor.add(root, file)
        advisers = _advisers(inputs, places)
        found, hints = _treated(doctor, targets, advisers)
        spare = doctor.spare_files()
        removable = {path for adviser in advisers for path in adviser.removable(kept)}
        checkup = Checkup(
            targets=targets,
            results=[_labelled(item, inputs) for item in found],
            commands=[command for adviser in advisers for command in adviser.commands()],
            hints=[*hints, *(hint for adviser in advisers for hint in adviser.hints)],
            kept=kept,
            other_gpus_bytes=sum(spare.values()) + doctor.spare_in_fat_binaries,
            removable_bytes=sum(n for p, n in spare.items() if os.path.realpath(p) in removable),
            fat_bytes=doctor.spare_in_fat_binaries,
        )
    return checkup, doctor.hip_majors


def _advisers(inputs: Inputs, places: Sequence[tuple[str, str]]) -> dict[Adviser, bool]:
    """Each with whether the doctor has seen all the files of its packages."""
    found = {}
    if inputs.manager:
        found[Adviser.for_files(managers.manager_named(inputs.manager), inputs.packages)] = True
    for root in dict.fromkeys(root for root, _ in places):
        if manager := managers.readable_manager_of(root):
            is_whole = (root, "") in places or (root, _INSTALLED[0]) in places
            found[Adviser(manager, manager.installed(root), root)] = is_whole
    return found


def _treated(
    doctor: Doctor, targets: Sequence[Target], advisers: dict[Adviser, bool]
) -> tuple[list[Diagnosis], list[str]]:
    """All the findings, and hints for those that no package can mend."""
    hints: dict[str, None] = {}
    owners: dict[str, tuple[Adviser, InstalledHost]] = {}  # by the path of a binary
    for path, item in {item.path: item for item in doctor.binaries}.items():
        for adviser in advisers:
            if host := adviser.host_of(item, path in doctor.in_place):
                owners.setdefault(path, (adviser, host))

    def treat(item: Diagnosis, binary: Diagnosis | None) -> Diagnosis:
        if binary and binary.path in owners:
            adviser, host = owners[binary.path]
            return adviser.treat(item, host, calls_bridge=item.path in doctor.bridged)
        if hint := _by_hand(item):
            hints[hint] = None
        return item

    found = [treat(item, item) for item in doctor.binaries]
    for archive, binary in doctor.debug_archives.items():
        found.append(archive)
        owner = owners.get(binary.path)
        if not (owner and owner[0].treat_debug_archive(archive, owner[1])):
            hints[f"the debug archive {archive.path} is of no use; remove it"] = None
    with_binaries = {item.host for item in found}
    loose_only = [
        (adviser, host)
        for adviser, is_whole in advisers.items()
        for host in adviser.hosts
        if is_whole and host.name not in with_binaries
    ]
    for adviser, host in loose_only:
        found += (adviser.treat(by_relations(host, gpu), host, False) for gpu in targets)
    # What the relations say of a host with no binary is better than what its folders show.
    for folder, library in doctor.loose_folders():
        if not any(adviser.has_files_in(host, folder.path) for adviser, host in loose_only):
            found.append(treat(folder, library))
    return found, list(hints)


def _by_hand(item: Diagnosis) -> str | None:
    """The cure for a split binary that no package has put there."""
    if item.status is Status.NO_BRIDGE:
        return "put the bridge where the dynamic loader finds it; it comes with kpack-pkg"
    if item.host and item.status in (Status.NOT_INSTALLED, Status.OTHER_BUILD, Status.DAMAGED):
        return (
            f"no package brought this copy of {item.host}, so copy in the files for "
            f"{item.processor} that were split from it"
        )
    return None


def _labelled(item: Diagnosis, inputs: Inputs) -> Diagnosis:
    detail = item.detail and inputs.label(item.detail)
    return item._replace(path=inputs.label(item.path), detail=detail)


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
