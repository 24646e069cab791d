"""`doctor`: find the files to examine, judge them for each GPU, and work out the cures."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.reporter import Reporter
from kpack_pkg.commands.doctor.advice import Adviser, by_relations
from kpack_pkg.commands.doctor.binaries import Examination, SplitTraits
from kpack_pkg.commands.doctor.diagnosis import Diagnosis, Status
from kpack_pkg.commands.doctor.gpus_to_check import GpusToCheck
from kpack_pkg.gpu.targets import Target
from kpack_pkg.installed import managers
from kpack_pkg.installed.hosts import InstalledHost
from kpack_pkg.package_files.arguments import Inputs, opened

_SYSTEM_PREFIXES = ("usr/", "opt/")
_SYSTEM_FOLDERS = (
    "usr/bin",
    "usr/sbin",
    "usr/lib",
    "usr/lib64",
    "usr/libexec",
    "usr/share/miopen",
    "usr/local",
    "opt",
)


class Checkup(NamedTuple):
    gpus: Sequence[Target]
    results: list[Diagnosis]
    commands: list[str]
    hints: list[str]  # cures that are no commands of a package manager
    kept: Sequence[str]  # the processors whose code is not spare
    other_gpus_bytes: int
    removable_bytes: int  # the part of that which `select` would remove
    fat_bytes: int  # and the part that is within fat binaries


class _Place(NamedTuple):
    """A file or folder to examine."""

    root: str  # of the installation that it is in
    path: str  # within that


def check_up(paths: Sequence[str], named_gpus: Sequence[Target], reporter: Reporter) -> Checkup:
    """Examine `paths`, or else what is installed, for the named GPUs or this machine's."""
    gpus = GpusToCheck(named_gpus, reporter)
    with opened(paths, everything=True) as inputs:
        places = list(dict.fromkeys(_find_places(inputs.paths or ["/"])))
        roots = list(dict.fromkeys(place.root for place in places))
        examination = Examination(roots, gpus, inputs.reporting(reporter))
        for place in places:
            for path in _list_files(place):
                examination.add(place.root, path)

        advisers = _make_advisers(inputs, places)
        results, hints = _find_cures(examination, gpus.names(), advisers)
        for adviser in advisers:
            hints += adviser.hints
        hints += gpus.advise_hiding(results)

        spare = examination.spare_files()
        removable = {path for adviser in advisers for path in adviser.removable(gpus.kept)}
        return Checkup(
            gpus=gpus.names(),
            results=[_name_packages(result, inputs) for result in results],
            commands=[command for adviser in advisers for command in adviser.commands()],
            hints=hints,
            kept=gpus.kept,
            other_gpus_bytes=sum(spare.values()) + examination.spare_in_fat_binaries,
            removable_bytes=sum(
                size for path, size in spare.items() if os.path.realpath(path) in removable
            ),
            fat_bytes=examination.spare_in_fat_binaries,
        )


def _find_places(paths: Sequence[str]) -> Iterator[_Place]:
    """Give each path its root. A folder is a root of its own, unless it is the system's."""
    for path in map(os.path.realpath, paths):
        if path == "/":
            for folder in _SYSTEM_FOLDERS:
                if not os.path.islink(f"/{folder}"):
                    yield _Place("/", folder)
        elif os.path.isdir(path) and not f"{path[1:]}/".startswith(_SYSTEM_PREFIXES):
            yield _Place(path, "")
        else:
            yield _Place("/", path[1:])


def _list_files(place: _Place) -> Iterator[str]:
    """List the files and links. Pass over what this user may not read."""
    top = os.path.join(place.root, place.path)
    if os.path.isfile(top):
        yield place.path
    for folder, subfolders, files in os.walk(top):
        subfolders.sort()
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        within_root = os.path.relpath(folder, place.root)
        for name in sorted(files + links):
            yield os.path.normpath(os.path.join(within_root, name))


def _make_advisers(inputs: Inputs, places: Sequence[_Place]) -> dict[Adviser, bool]:
    """Make one for each set of packages, and say of each whether all its files were examined."""
    advisers = {}
    if inputs.manager:
        advisers[Adviser.for_files(managers.manager_named(inputs.manager), inputs.packages)] = True
    for root in dict.fromkeys(place.root for place in places):
        if manager := managers.readable_manager_of(root):
            is_whole = _Place(root, "") in places or _Place(root, _SYSTEM_FOLDERS[0]) in places
            advisers[Adviser(manager, manager.installed(root), root)] = is_whole
    return advisers


def _find_cures(
    examination: Examination, gpus: Sequence[Target], advisers: dict[Adviser, bool]
) -> tuple[list[Diagnosis], list[str]]:
    """Hand each diagnosis to the adviser of its package, which may correct it and notes its cure.

    Return them all, with hints for those that no package can mend.
    """
    owners = _find_owners(examination, advisers)
    hints = []

    def find_cure(diagnosis: Diagnosis, binary: Diagnosis | None) -> Diagnosis:
        split = examination.split_binaries.get(binary.path) if binary else None
        if binary and binary.path in owners:
            adviser, host = owners[binary.path]
            calls_bridge = bool(split and split.calls_bridge) and diagnosis is binary
            return adviser.find_cure(diagnosis, host, calls_bridge)
        if hint := _cure_by_hand(diagnosis, split):
            hints.append(hint)
        return diagnosis

    results = [find_cure(binary, binary) for binary in examination.binaries]

    for archive, binary in examination.debug_archives.items():
        results.append(archive)
        if binary.path in owners:
            adviser, host = owners[binary.path]
            if adviser.find_debug_cure(archive, host):
                continue
        hints.append(f"the debug archive {archive.path} is of no use; remove it")

    # For a host that has only loose files, its relations say more than its folders do.
    hosts_with_binaries = {result.host for result in results}
    loose_only = [
        (adviser, host)
        for adviser, is_whole in advisers.items()
        for host in adviser.hosts
        if is_whole and host.name not in hosts_with_binaries
    ]
    for adviser, host in loose_only:
        results += (adviser.find_cure(by_relations(host, gpu), host, False) for gpu in gpus)
    for folder, library in examination.diagnose_loose_folders():
        if not any(adviser.has_files_in(host, folder.path) for adviser, host in loose_only):
            results.append(find_cure(folder, library))
    return results, list(dict.fromkeys(hints))


def _find_owners(
    examination: Examination, advisers: dict[Adviser, bool]
) -> dict[str, tuple[Adviser, InstalledHost]]:
    """Return the host package of each binary that has one, by the binary's path."""
    owners = {}
    for path, binary in {binary.path: binary for binary in examination.binaries}.items():
        split = examination.split_binaries.get(path)
        for adviser in advisers:
            if host := adviser.host_of(binary, bool(split and split.is_in_place)):
                owners[path] = adviser, host
                break
    return owners


def _cure_by_hand(diagnosis: Diagnosis, binary: SplitTraits | None) -> str | None:
    """Return the cure for a split binary, or its loose files, that no device package can mend."""
    if diagnosis.status is Status.NO_BRIDGE:
        return "put the bridge where the dynamic loader finds it; it comes with kpack-pkg"
    lacks_files = diagnosis.status in (Status.NOT_INSTALLED, Status.OTHER_BUILD, Status.DAMAGED)
    if not (diagnosis.host and lacks_files):
        return None
    if binary and binary.host_has_archives and binary.is_in_place:
        return f"{diagnosis.host} holds its code itself, so install that package's file again"
    return (
        f"no package brought this copy of {diagnosis.host}, so copy in the files for "
        f"{diagnosis.processor} that were split from it"
    )


def _name_packages(diagnosis: Diagnosis, inputs: Inputs) -> Diagnosis:
    """Name each package's file in place of the folder that it was unpacked into."""
    detail = diagnosis.detail and inputs.label(diagnosis.detail)
    return diagnosis._replace(path=inputs.label(diagnosis.path), detail=detail)
