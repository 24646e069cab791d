"""What earlier runs left in the device trees, all of which a new run keeps."""

from __future__ import annotations

import os
from typing import NamedTuple

from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.formats.archive import Archive
from kpack_pkg.offload.request import Request
from kpack_pkg.offload.tree import File, group_links, refuse_symlinks
from kpack_pkg.targets import parse_target, processors_among


class OldArchive(NamedTuple):
    file: File
    archive: Archive


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def device_trees(request: Request) -> dict[str, str]:
    """processor -> root, for the separate device trees that exist."""
    if request.device_prefix is None:
        return {}
    parent, stem = os.path.split(request.device_prefix)
    names = (name[len(stem) :] for name in _names_in(parent) if name.startswith(stem))
    roots = {name: request.device_root(name) for name in processors_among(names)}
    return {processor: root for processor, root in roots.items() if os.path.isdir(root)}


def old_archives(request: Request) -> dict[str, OldArchive]:
    found = {}
    for root in (request.tree, *device_trees(request).values()):
        for name in _names_in(os.path.join(root, request.archive_dir)):
            middle = name.removeprefix(f"{request.name}_").removesuffix(".kpack")
            target = parse_target(middle)
            if target is None or name != f"{request.name}_{middle}.kpack":
                continue
            path = request.archive_name(middle)
            refuse_symlinks(root, path)
            (file,) = group_links(root, [path])
            if target.features or root != request.device_root(middle):
                raise KpackError(
                    f"{shown(file.locations[0])}: the loader would find this archive instead of "
                    "ours; run with the same -d as before, choose another name, or reinstall"
                )
            with blame(file.locations[0], "reinstall the tree and remove the archives"):
                found[middle] = OldArchive(file, Archive(file.open()))
    return found
