"""Work out everything that a run will do, changing nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Union

from kpack_pkg import limits
from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.errors import KpackError, LimitError, blame, shown
from kpack_pkg.formats import ar
from kpack_pkg.formats.archive import Kernel
from kpack_pkg.formats.bundle import Bundle, Entry
from kpack_pkg.formats.marker import PLACEHOLDER, split_key
from kpack_pkg.offload import tree
from kpack_pkg.offload.existing import OldArchive, device_trees, old_archives
from kpack_pkg.offload.loose import follow_symlinks
from kpack_pkg.offload.request import Request
from kpack_pkg.offload.routing import route, unplaced_processors
from kpack_pkg.offload.runtime import Verdict, inspect_runtimes
from kpack_pkg.offload.survey import Fat, Offloaded, Repair, Skipped, survey
from kpack_pkg.parallel import process_map
from kpack_pkg.targets import GENERIC_OF, Target, sort_names

_REINSTALL = "install the tree afresh, without its old archives"


class InBinary(NamedTuple):
    binary: str
    bundle: Bundle
    entry: Entry

    @property
    def size(self) -> int:
        return self.entry.size


class InArchive(NamedTuple):
    processor: str
    ordinal: int
    size: int


CodeObject = Union[InBinary, InArchive]


class ArchivePlan(NamedTuple):
    processor: str
    targets: tuple[str, ...]
    kernels: tuple[Kernel, ...]
    objects: tuple[CodeObject, ...]  # by ordinal


class Device(NamedTuple):
    """What one processor's package will hold, old and new. Paths are within its tree."""

    processor: str
    archive: str | None
    targets: tuple[str, ...]
    loose: tuple[str, ...]
    first_user: str  # a file to name in messages
    needs: str | None = None  # a generic processor whose package has the rest of its code


class Plan(NamedTuple):
    request: Request
    fat: list[Fat]
    offloaded: list[Offloaded]  # by an earlier run with this name
    repairs: list[Repair]
    skipped: list[Skipped]
    archives: list[ArchivePlan]  # to be written
    old_archives: dict[str, OldArchive]
    loose: dict[str, str]  # path in the tree -> processor
    devices: dict[str, Device]
    warnings: list[str]

    @property
    def hosts(self) -> list[Fat | Offloaded]:
        return [*self.fat, *self.offloaded]

    def runtime_verdict(self) -> Verdict:
        links = [(host.file.path, host.link) for host in self.hosts]
        return inspect_runtimes(self.request.tree, links)


def make_plan(request: Request) -> Plan:
    skip = None if request.device_prefix is None else request.device_prefix + "gfx"
    listing = tree.list_tree(request.tree, skip)
    refuse_scratch(listing)
    loose = _loose_files(request, request.tree, listing)
    files, split_up = _candidates(request, [path for path in listing.files if path not in loose])
    found = process_map(partial(survey, request=request), files, request.tuning.jobs)
    fat = [item for item in found if isinstance(item, Fat) and item.file not in split_up]
    arrived = [item for item in found if isinstance(item, Offloaded)]
    skipped = [item for item in found if isinstance(item, Skipped)]
    repairs = []
    for item in found:
        if item is None or isinstance(item, Skipped) or item.rewrite is None:
            continue
        if item.file in split_up:
            skipped.append(Skipped(item.file, "it is a hard link to an excluded file", True))
        elif not isinstance(item, Fat):
            repairs.append(Repair(item.file, item.rewrite))
    ours = [item for item in arrived if _uses_our_archives(item, request)]
    old = old_archives(request)
    warnings = [f"{shown(item.file.path)}: {text}" for item in fat for text in item.warnings]
    warnings += _check_earlier_binaries(fat, ours, old)
    archives = []
    if fat:
        code = {**_kept_code(fat, ours, old), **dict(_new_code(fat))}
        archives = [_archive(processor, table) for processor, table in route(code).items()]
        warnings += [
            f"{processor} is newer than this tool: if it can run {generic} code, its archive "
            f"hides that from it; build every source file for {processor}"
            for processor, generic in unplaced_processors(list(code.values()))
        ]
    devices = _devices(request, archives, {} if fat else old, loose)
    for device in devices.values():
        for path in filter(None, (device.archive, *map(os.path.dirname, device.loose))):
            tree.refuse_symlinks(request.device_root(device.processor), path)
    return Plan(request, fat, ours, repairs, skipped, archives, old, loose, devices, warnings)


def refuse_scratch(listing: tree.Listing) -> None:
    for path in listing.scratch:
        raise KpackError(
            f"{shown(path)}: an interrupted run left it; run that command again to finish it"
        )


def _candidates(request: Request, paths: list[str]) -> tuple[list[tree.File], list[tree.File]]:
    """The files to look into, and those of them that have an excluded name too."""
    selected: list[str] = []
    excluded: list[str] = []
    for path in paths:
        (selected if request.selects(path) else excluded).append(path)
    magics = (ELF_MAGIC, ar.MAGIC)
    files = tree.group_links(request.tree, tree.starting_with(request.tree, selected, magics))
    shared = [file for file in files if file.status.st_nlink > len(file.paths)]
    others = tree.group_links(request.tree, excluded) if shared else []
    inodes = {(file.status.st_dev, file.status.st_ino) for file in others}
    return files, [file for file in shared if (file.status.st_dev, file.status.st_ino) in inodes]


def _loose_files(request: Request, root: str, listing: tree.Listing) -> dict[str, str]:
    if request.loose is None:
        return {}
    named = ((path, request.loose.processor(path)) for path in listing.files)
    owners = {path: processor for path, processor in named if processor and request.selects(path)}
    links = {path: os.readlink(os.path.join(root, path)) for path in listing.symlinks if owners}
    followers = follow_symlinks(links, listing.files, owners)
    return {**owners, **{path: owner for path, owner in followers.items() if request.selects(path)}}


def _uses_our_archives(binary: Offloaded, request: Request) -> bool:
    pattern = "/" + request.archive_name(PLACEHOLDER)
    return any(
        os.path.normpath(os.path.join("/", os.path.dirname(path), search)) == pattern
        for path in binary.file.paths
        for search in binary.marker.search_paths
    )


def _check_earlier_binaries(
    fat: Sequence[Fat], ours: Sequence[Offloaded], old: dict[str, OldArchive]
) -> Iterator[str]:
    held = {split_key(key)[0] for found in old.values() for key in found.archive.toc}
    new_names = {binary.marker.kernel_name for binary in fat}
    for binary in ours:
        name, path = binary.marker.kernel_name, shown(binary.file.path)
        if name in new_names:
            raise KpackError(
                f"{path}: it was offloaded as {shown(name)}, and would get the code of the "
                f"fat binary that is there now; {_REINSTALL}"
            )
        if name not in held:
            message = f"{path}: it was offloaded earlier, but its archives are not here"
            if fat:
                raise KpackError(
                    f"{message}, and new ones would replace them; "
                    f"run with the same -d as before, or {_REINSTALL}"
                )
            yield message


def _kept_code(
    fat: Sequence[Fat], ours: Sequence[Offloaded], old: dict[str, OldArchive]
) -> dict[str, dict[Target, CodeObject]]:
    """The old archives' entries, but for binaries that have been built again."""
    rebuilt = {path for binary in fat for path in binary.file.paths}
    rebuilt -= {binary.marker.kernel_name for binary in ours}
    code: dict[str, dict[Target, CodeObject]] = {}
    for processor, (file, archive) in old.items():
        with blame(file.locations[0], _REINSTALL):
            for key, name, ordinal, size in archive.rows():
                target = Target.parse(name)
                if target.processor != processor:
                    raise KpackError(f"it holds code for another processor, {target}")
                if split_key(key)[0] not in rebuilt:
                    code.setdefault(key, {})[target] = InArchive(processor, ordinal, size)
    return code


def _new_code(fat: Sequence[Fat]) -> Iterator[tuple[str, dict[Target, CodeObject]]]:
    for binary in fat:
        path = binary.file.path
        for index, (bundle, entries) in enumerate(binary.code):
            for target, entry in entries.items():
                if entry.size > limits.OBJECT_BYTES:
                    raise LimitError(
                        f"{shown(path)}: its code object for {target} has {entry.size} bytes, past "
                        f"the loader's limit of {limits.OBJECT_BYTES}; split its source file"
                    )
            objects = {target: InBinary(path, bundle, entry) for target, entry in entries.items()}
            yield binary.marker.key(index), dict(objects)


def _archive(processor: str, table: dict[str, dict[Target, CodeObject]]) -> ArchivePlan:
    ordinals: dict[CodeObject, int] = {}
    kernels = [
        Kernel(key, str(target), ordinals.setdefault(found, len(ordinals)), found.size)
        for key in sorted(table, key=split_key)
        for target, found in sorted(table[key].items())
    ]
    targets = sort_names(kernel.target for kernel in kernels)
    return ArchivePlan(processor, targets, tuple(kernels), tuple(ordinals))


def _devices(
    request: Request,
    archives: Sequence[ArchivePlan],
    unchanged: dict[str, OldArchive],
    loose: dict[str, str],
) -> dict[str, Device]:
    kernels = {name: tuple(found.archive.rows()) for name, found in unchanged.items()}
    kernels.update((archive.processor, archive.kernels) for archive in archives)
    files: dict[str, set[str]] = {}
    for path, processor in loose.items():
        files.setdefault(processor, set()).add(path)
    for processor, root in device_trees(request).items() if request.loose else ():
        if moved := _loose_files(request, root, tree.list_tree(root)):
            files.setdefault(processor, set()).update(moved)
    devices = {}
    for processor in sort_names([*files, *(name for name, rows in kernels.items() if rows)]):
        rows, paths = kernels.get(processor, ()), tuple(sorted(files.get(processor, ())))
        generic = GENERIC_OF.get(processor, "")
        devices[processor] = Device(
            processor,
            request.archive_name(processor) if rows else None,
            sort_names(row.target for row in rows) or (processor,),
            paths,
            split_key(rows[0].key)[0] if rows else paths[0],
            # An archive has its generic code copied in. Loose files cannot be copied.
            generic if generic in files or (generic in kernels and not rows) else None,
        )
    return devices
