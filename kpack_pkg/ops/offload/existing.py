"""What earlier runs left in the device trees, all of which a new run keeps."""

from __future__ import annotations

import os
from typing import NamedTuple

from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.formats.archive import Archive, Blob
from kpack_pkg.formats.marker import PLACEHOLDER
from kpack_pkg.fs.tree import File, group_links, refuse_symlinks
from kpack_pkg.ops.offload.examine import Split
from kpack_pkg.ops.offload.request import Request
from kpack_pkg.store.loader import archives_at, search_path
from kpack_pkg.targets import processors_among


class OldArchive(NamedTuple):
    file: File
    archive: Archive
    blobs: list[Blob]


def is_ours(binary: Split, request: Request) -> bool:
    """Whether it looks for its code in the archives that this run writes."""
    return any(
        search_path(f"/{path}", search) == request.archive_name(PLACEHOLDER)
        for path in binary.file.paths
        for search in binary.marker.search_paths
    )


def device_trees(request: Request) -> dict[str, str]:
    """processor -> root, for the separate device trees that exist."""
    if request.device_prefix is None:
        return {}
    parent, stem = os.path.split(request.device_prefix)
    present = os.listdir(parent) if os.path.isdir(parent) else []
    names = (name.removeprefix(stem) for name in present if name.startswith(stem))
    roots = {name: request.device_prefix + name for name in processors_among(names)}
    return {name: root for name, root in roots.items() if os.path.isdir(root)}


def old_archives(request: Request) -> dict[str, OldArchive]:
    found = {}
    for root in (request.tree, *device_trees(request).values()):
        for location, target in archives_at(root, request.archive_name(PLACEHOLDER)):
            path = os.path.relpath(location, root)
            refuse_symlinks(root, path)
            if not target or target.features or root != request.device_root(target.processor):
                raise KpackError(
                    f"{shown(location)}: the loader would find this archive instead of ours; "
                    f"{request.cures.other_place}"
                )
            (file,) = group_links(root, [path])
            with blame(location, request.cures.reinstall):
                region = file.open()
                archive = Archive(region)
                found[target.processor] = OldArchive(file, archive, archive.blobs(region))
    return found
