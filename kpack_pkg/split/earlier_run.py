"""What earlier runs left in the device trees, all of which a new run keeps."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Callable, NamedTuple

from kpack_pkg.base.errors import FormatError, KpackError, blame, shown
from kpack_pkg.device_code.digests import Inspection, inspect
from kpack_pkg.device_code.loader import Loader, archives_at, search_path
from kpack_pkg.device_code.sources import InArchive
from kpack_pkg.formats.archive import Archive, Blob, Row
from kpack_pkg.formats.marker import PLACEHOLDER, Marker
from kpack_pkg.fs.tree import File, group_links, refuse_symlinks
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.targets import processors_among
from kpack_pkg.split.examine import SplitBinary
from kpack_pkg.split.request import Request


class OldArchive(NamedTuple):
    file: File
    archive: Archive
    blobs: list[Blob]

    def source(self, row: Row) -> InArchive:
        return InArchive(self.file, self.archive.compression, self.blobs[row.ordinal], row.size)


def is_ours(marker: Marker, paths: Sequence[str], request: Request) -> bool:
    """Say whether the binary at `paths` looks for its code in the archives of this run."""
    return any(
        search_path(f"/{path}", search) == request.archive_name(PLACEHOLDER)
        for path in paths
        for search in marker.search_paths
    )


def device_trees(request: Request) -> list[str]:
    """List the separate device trees that exist."""
    if request.device_prefix is None:
        return []
    parent, stem = os.path.split(request.device_prefix)
    present = os.listdir(parent) if os.path.isdir(parent) else []
    names = [name.removeprefix(stem) for name in present if name.startswith(stem)]
    suffixes = [*processors_among(names), *request.grouping.groups, ALL]
    if request.device_suffixes is not None:
        suffixes = list(request.device_suffixes)
    roots = dict.fromkeys(request.device_prefix + suffix for suffix in suffixes)
    return [root for root in roots if os.path.isdir(root) and root not in request.other_trees]


def debug_trees(request: Request) -> list[str]:
    """List the separate trees of debug archives that exist."""
    prefix = request.device_prefix or ""
    roots = (request.debug_root(root.removeprefix(prefix)) for root in device_trees(request))
    return [root for root in roots if root != request.tree and os.path.isdir(root)]


def own_loader(request: Request) -> Loader:
    return Loader([request.tree, *device_trees(request), *debug_trees(request)])


def inspect_earlier(
    request: Request, ours: Sequence[SplitBinary]
) -> list[tuple[SplitBinary, Inspection]]:
    loader = own_loader(request)
    return [
        (
            binary,
            inspect(binary.marker, binary.indexes, loader.reach(binary.marker, binary.file.path)),
        )
        for binary in ours
    ]


def old_archives(request: Request) -> dict[str, OldArchive]:
    return _read_all(request, device_trees(request), request.archive_name, request.archive_path)


def old_debug_archives(request: Request) -> dict[str, OldArchive]:
    return _read_all(request, debug_trees(request), request.debug_name, request.debug_path)


def _read_all(
    request: Request,
    roots: Sequence[str],
    name_of: Callable[[str], str],
    place_of: Callable[[str], str],
) -> dict[str, OldArchive]:
    archives = {}
    for root in (request.tree, *roots):
        for location, target in archives_at(root, name_of(PLACEHOLDER)):
            path = os.path.relpath(location, root)
            refuse_symlinks(root, path)
            if not target or target.features or location != place_of(target.processor):
                raise KpackError(
                    f"{shown(location)}: the loader would find this archive instead of ours; "
                    f"{request.cures.other_place}"
                )
            (file,) = group_links(root, [path])
            with blame(location, request.cures.reinstall):
                region = file.open()
                archive = Archive(region)
                archives[target.processor] = OldArchive(file, archive, archive.blobs(region))
                if archive.damage:
                    raise FormatError(archive.damage)
    return archives
