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
from kpack_pkg.hip.runtime import RuntimeCheck, Runtimes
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
    ElfSummary,
    ExaminedFile,
    FatBinary,
    OldKernelCrash,
    Skipped,
    SplitBinary,
    examine,
    summarise,
)
from kpack_pkg.split.request import Request
from kpack_pkg.split.unused_patterns import PatternReport, report_on_patterns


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
    runtime: RuntimeCheck
    patterns: PatternReport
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
    """List the tree, examine each ELF file, and read what earlier runs left."""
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
    findings = _keeping_links(root, [finding for finding, _ in examined if finding], excluded)
    fat = [finding for finding in findings if isinstance(finding, FatBinary)]
    split = [finding for finding in findings if isinstance(finding, SplitBinary)]
    ours = [finding for finding in split if is_ours(finding.marker, finding.file.paths, request)]
    moved, leftovers = _device_trees(request)
    hosts: list[FatBinary | SplitBinary] = [*fat, *ours]
    unbridged = [host for host in hosts if not host.has_bridge]
    runtime = Runtimes([root, *request.other_trees, "/"]).judge(
        [(host.file.path, host.links) for host in unbridged if host.can_attach],
        with_own_runtime=[
            (host.file.path, host.links) for host in unbridged if not host.can_attach
        ],
    )
    return Survey(
        paths=[*listing.files, *listing.symlinks],
        fat=fat,
        split=split,
        earlier=inspect_earlier(request, ours),
        crashing=[finding.file for finding in findings if isinstance(finding, OldKernelCrash)],
        skipped=[finding for finding in findings if isinstance(finding, Skipped)],
        summaries=summaries,
        loose=loose,
        moved=moved,
        leftovers=leftovers,
        old_archives=old_archives(request),
        old_debug_archives=old_debug_archives(request),
        runtime=runtime,
        patterns=report_on_patterns(request, [*listing.files, *moved.owners], summaries),
    )


def _keeping_links(
    root: str, findings: list[ExaminedFile], excluded: Iterable[str]
) -> list[ExaminedFile]:
    """Leave alone each file that also has an excluded name, or the two would come apart."""
    if not any(finding.file.status.st_nlink > len(finding.file.paths) for finding in findings):
        return findings
    pinned = {file.inode for file in tree.group_links(root, excluded)}
    kept: list[ExaminedFile] = []
    for finding in findings:
        if finding.file.inode not in pinned or isinstance(finding, Skipped):
            kept.append(finding)
            continue
        if isinstance(finding, SplitBinary):
            kept.append(finding._replace(needs_repair=False, has_excluded_link=True))
        if not isinstance(finding, SplitBinary) or finding.needs_repair:
            kept.append(Skipped(finding.file, "it is a hard link to an excluded file", True))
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
