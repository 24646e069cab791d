"""The only step that looks at the trees. It finds extents, and reads no payload."""

from __future__ import annotations

import os
from functools import partial
from typing import NamedTuple

from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.formats import ar
from kpack_pkg.fs import tree
from kpack_pkg.hip.runtime import Verdict, inspect_runtimes
from kpack_pkg.ops.offload.examine import Crashing, Fat, Finding, Skipped, Split, examine
from kpack_pkg.ops.offload.existing import OldArchive, device_trees, is_ours, old_archives
from kpack_pkg.ops.offload.request import Request
from kpack_pkg.parallel import process_map
from kpack_pkg.store.loose import follow_symlinks


class Survey(NamedTuple):
    fat: list[Fat]
    earlier: list[Split]  # split by an earlier run with this name
    repairs: list[tree.File]
    skipped: list[Skipped]
    loose: dict[str, str]  # path in the tree -> processor
    moved: dict[str, str]  # the same, for what an earlier run put in the device trees
    old_archives: dict[str, OldArchive]
    runtime: Verdict


def survey(request: Request) -> Survey:
    skip = None if request.device_prefix is None else request.device_prefix + "gfx"
    listing = tree.list_tree(request.tree, skip)
    tree.refuse_scratch(listing)
    loose = _loose_files(request, request.tree, listing)
    found = _examine_all(request, [path for path in listing.files if path not in loose])
    fat = [item for item in found if isinstance(item, Fat)]
    split = [item for item in found if isinstance(item, Split)]
    earlier = [item for item in split if is_ours(item, request)]
    moved = {}
    for root in device_trees(request).values() if request.loose else ():
        moved.update(_loose_files(request, root, tree.list_tree(root)))
    hosts: list[Fat | Split] = [*fat, *earlier]
    return Survey(
        fat,
        earlier,
        [item.file for item in found if item and _needs_repair(item)],
        [item for item in found if isinstance(item, Skipped)],
        loose,
        moved,
        old_archives(request),
        inspect_runtimes(request.tree, [(host.file.path, host.link) for host in hosts]),
    )


def _needs_repair(item: Finding) -> bool:
    return isinstance(item, Crashing) or (isinstance(item, Split) and item.needs_repair)


def _examine_all(request: Request, paths: list[str]) -> list[Finding]:
    """A file that also has an excluded name is never changed, or the two would come apart."""
    selected: list[str] = []
    excluded: list[str] = []
    for path in paths:
        (selected if request.selects(path) else excluded).append(path)
    magics = (ELF_MAGIC, ar.MAGIC)
    files = tree.group_links(request.tree, tree.starting_with(request.tree, selected, magics))
    has_links = any(file.status.st_nlink > len(file.paths) for file in files)
    pinned = {file.inode for file in tree.group_links(request.tree, excluded if has_links else ())}
    found: list[Finding] = []
    for item in process_map(partial(examine, request=request), files, request.tuning.jobs):
        if item and item.file.inode in pinned and (isinstance(item, Fat) or _needs_repair(item)):
            found.append(Skipped(item.file, "it is a hard link to an excluded file", True))
            item = item._replace(needs_repair=False) if isinstance(item, Split) else None
        found.append(item)
    return found


def _loose_files(request: Request, root: str, listing: tree.Listing) -> dict[str, str]:
    if request.loose is None:
        return {}
    named = ((path, request.loose.processor(path)) for path in listing.files)
    owners = {path: processor for path, processor in named if processor and request.selects(path)}
    links = {path: os.readlink(os.path.join(root, path)) for path in listing.symlinks if owners}
    followers = follow_symlinks(links, listing.files, owners)
    return {**owners, **{path: owner for path, owner in followers.items() if request.selects(path)}}
