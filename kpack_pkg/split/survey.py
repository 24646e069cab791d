"""The only step that looks at the trees. It finds extents, and reads no payload."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from kpack_pkg.base.parallel import process_map
from kpack_pkg.device_code.digests import Inspection
from kpack_pkg.device_code.loose_files import Loose, find_loose, holds_spirv
from kpack_pkg.device_code.sources import Source
from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.formats import ar
from kpack_pkg.fs import tree
from kpack_pkg.hip.runtime import Runtimes, Verdict
from kpack_pkg.split.earlier_run import (
    OldArchive,
    debug_trees,
    device_trees,
    inspect_earlier,
    is_ours,
    old_archives,
    old_debug_archives,
)
from kpack_pkg.split.examine import (
    Crashing,
    ElfSummary,
    FatBinary,
    Finding,
    Skipped,
    SplitBinary,
    examine,
    summarise,
)
from kpack_pkg.split.request import Request
from kpack_pkg.split.unused_patterns import Remarks, remark_on_patterns


class Survey(NamedTuple):
    paths: list[str]  # of every file and symlink
    fat: list[FatBinary]
    split: list[SplitBinary]
    earlier: list[tuple[SplitBinary, Inspection]]  # those of them that use this run's archives
    crashing: list[tree.File]
    skipped: list[Skipped]
    summaries: dict[str, ElfSummary]  # of every ELF file, excluded and loose ones too
    loose: Loose
    moved: Loose  # what an earlier run put in the device trees
    leftovers: list[str]  # temporary files that a killed run left there
    old_archives: dict[str, OldArchive]
    old_debug_archives: dict[str, OldArchive]
    runtime: Verdict
    remarks: Remarks
    imported: Mapping[str, str] = {}  # loose files that a shard brings: path -> that shard
    # A shard's GPU files, as (shard, path): those used here, and those left to another package.
    from_shards: Collection[tuple[str, str]] = ()
    left_to_others: Collection[tuple[str, str]] = ()
    warnings: Sequence[str] = ()
    # With `Request.only`: the loose files that are to go, and the processors that are served.
    unneeded: Collection[str] = ()
    served: Collection[str] = ()
    built: Collection[str] = ()  # every processor that there was code for
    with_debug: Mapping[str, Collection[Source]] = {}  # by binary; see objects_with_debug


def survey(request: Request) -> Survey:
    root, selects = request.tree, request.files.selects
    listing = tree.list_tree(root, skip=request.device_folders)
    tree.refuse_scratch(listing)
    loose = loose_files(request, root, listing) if request.sorts_loose_files else Loose()
    wanted: list[str] = []
    others: list[str] = []
    for path in listing.files:
        (wanted if path not in loose.owners and selects(path) else others).append(path)
    files = tree.group_links(root, tree.starting_with(root, wanted, (ELF_MAGIC, ar.MAGIC)))
    examined = process_map(partial(examine, request=request), files, request.settings.workers)
    summaries = {path: seen for path in others if (seen := summarise(os.path.join(root, path)))}
    for file, (_, seen) in zip(files, examined):
        summaries.update(dict.fromkeys(file.paths, seen) if seen else {})
    excluded = [path for path in others if path not in loose.owners]
    found = _keeping_links(root, [item for item, _ in examined if item], excluded)
    fat = [item for item in found if isinstance(item, FatBinary)]
    split = [item for item in found if isinstance(item, SplitBinary)]
    ours = [item for item in split if is_ours(item.marker, item.file.paths, request)]
    moved, leftovers = _device_trees(request)
    hosts: list[FatBinary | SplitBinary] = [*fat, *ours]
    unbridged = [host for host in hosts if not host.has_bridge]
    runtime = Runtimes([root, *request.other_trees, "/"]).judge(
        [(host.file.path, host.links) for host in unbridged if host.can_attach],
        with_own_runtime=[host.file.path for host in unbridged if not host.can_attach],
    )
    return Survey(
        paths=[*listing.files, *listing.symlinks],
        fat=fat,
        split=split,
        earlier=inspect_earlier(request, ours),
        crashing=[item.file for item in found if isinstance(item, Crashing)],
        skipped=[item for item in found if isinstance(item, Skipped)],
        summaries=summaries,
        loose=loose,
        moved=moved,
        leftovers=leftovers,
        old_archives=old_archives(request),
        old_debug_archives=old_debug_archives(request),
        runtime=runtime,
        remarks=remark_on_patterns(request, [*listing.files, *moved.owners], summaries),
    )


def _keeping_links(root: str, found: list[Finding], excluded: Iterable[str]) -> list[Finding]:
    """A file that also has an excluded name is never changed, or the two would come apart."""
    if not any(item.file.status.st_nlink > len(item.file.paths) for item in found):
        return found
    pinned = {file.inode for file in tree.group_links(root, excluded)}
    kept: list[Finding] = []
    for item in found:
        if item.file.inode not in pinned or isinstance(item, Skipped):
            kept.append(item)
            continue
        if isinstance(item, SplitBinary):
            kept.append(item._replace(needs_repair=False, has_excluded_link=True))
        if not isinstance(item, SplitBinary) or item.needs_repair:
            kept.append(Skipped(item.file, "it is a hard link to an excluded file", True))
    return kept


def loose_files(request: Request, root: str, listing: tree.Listing) -> Loose:
    def read_link(path: str) -> str:
        return os.readlink(os.path.join(root, path))

    def selects(path: str) -> bool:
        location = os.path.join(root, path)
        seen = None if request.moves_host_binaries else summarise(location)
        stays_in_host = (seen and seen.is_host_binary) or holds_spirv(location)
        return request.files.selects(path) and not stays_in_host

    return find_loose(request.loose, listing.files, listing.symlinks, read_link, selects)


def _device_trees(request: Request) -> tuple[Loose, list[str]]:
    moved = Loose()
    leftovers: list[str] = []
    for root in (*device_trees(request), *debug_trees(request)):
        listing = tree.list_tree(root)
        moved = moved.joined(loose_files(request, root, listing))
        leftovers += (os.path.join(root, path) for path in listing.scratch)
    return moved, leftovers
