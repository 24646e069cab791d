"""Add to a survey what other builders' trees hold, so that it reads as one build's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial

from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.fs import tree
from kpack_pkg.fs.region import open_region, same_bytes
from kpack_pkg.ops.offload.examine import FatBinary, SplitBinary, examine
from kpack_pkg.ops.offload.request import Request
from kpack_pkg.ops.offload.shard_code import BuilderCode, Joined, unpacked_code
from kpack_pkg.ops.offload.survey import Survey, loose_files
from kpack_pkg.parallel import process_map
from kpack_pkg.store.loader import Loader
from kpack_pkg.store.loose import find_loose, folders_above, library_folder


def add_shards(request: Request, survey: Survey) -> Survey:
    if not request.shards:
        return survey
    listing = tree.list_tree(request.tree)
    has_code = survey.fat or survey.earlier or survey.loose.owners or survey.moved.owners
    if request.other_trees and not (has_code or any(map(library_folder, listing.files))):
        return survey  # the shards are for another package of the build
    merger = _Merger(request, survey, listing)
    for shard in request.shards:
        merger.add(shard)
    imported = merger.imported

    def location(path: str) -> str:
        return os.path.join(imported.get(path, request.tree), path)

    links = [path for path in imported if os.path.islink(location(path))]
    loose = find_loose(
        request.loose,
        sorted({*listing.files, *imported} - {*links}),
        sorted({*listing.symlinks, *links}),
        lambda path: os.readlink(location(path)),
        lambda path: (
            path in imported or path in survey.loose.owners or os.path.islink(location(path))
        ),
    )
    return survey._replace(
        fat=[item._replace(code=tuple(merger.joined[item.file.path].code)) for item in survey.fat],
        loose=loose if request.sorts_loose_files else survey.loose,
        imported=imported,
        warnings=merger.warnings,
    )


class _Merger:
    def __init__(self, request: Request, survey: Survey, listing: tree.Listing) -> None:
        self.request, self.survey = request, survey
        self.own = {*listing.files, *listing.symlinks}
        jobs = request.settings.workers
        self.joined = {i.file.path: Joined(BuilderCode(i.file, i.code, jobs)) for i in survey.fat}
        self.imported: dict[str, str] = {}  # path -> the shard that brings it
        self.warnings: list[str] = []

    def add(self, root: str) -> None:
        request = self.request
        listing, loader = tree.list_tree(root), Loader([root])
        with blame(root):
            tree.refuse_scratch(listing)
            loose = loose_files(request, root, listing).owners
            selects = request.files.selects
            paths = [path for path in listing.files if selects(path) and path not in loose]
            files = tree.group_links(root, tree.starting_with(root, paths, (ELF_MAGIC,)))
            found = process_map(partial(examine, request=request), files, request.settings.workers)
        binaries = {
            p: item
            for item, _ in found
            if isinstance(item, (FatBinary, SplitBinary))
            for p in item.file.paths
        }
        if not (binaries or loose):
            raise KpackError(f"the shard {shown(root)} holds no device code; name a staged tree")
        used = set(self._join_binaries(root, binaries, loader))
        for item in binaries.values():  # their archives are not files to copy
            if isinstance(item, SplitBinary):
                loader.reach(item.marker, item.file.path)
        for path in (*listing.files, *listing.symlinks):
            is_archive = os.path.join(root, path) in loader.opened
            if path in used or is_archive or path.startswith("DEBIAN/"):
                continue
            with blame(f"{path} in the shard {root}"):
                self._other_file(root, path, path in binaries, path in loose)

    def _join_binaries(
        self, root: str, binaries: dict[str, FatBinary | SplitBinary], loader: Loader
    ) -> Iterator[str]:
        """Yields the paths that it has dealt with."""
        request, jobs = self.request, self.request.settings.workers
        hosts: list[FatBinary | SplitBinary] = [
            *self.survey.fat,
            *(item for item, _ in self.survey.earlier),
        ]
        for host in hosts:
            path = host.file.path
            with blame(f"{path} in the shard {root}"):
                if (item := binaries.get(path)) is None:
                    raise KpackError(
                        "it is missing, or cannot be split, so the shard's GPUs would get no code "
                        f"for it; build it there too, or {request.cures.exclude}"
                    )
                if isinstance(item, FatBinary):
                    self.warnings += (f"{shown(path)} in {shown(root)}: {w}" for w in item.warnings)
                    build = BuilderCode(item.file, item.code, jobs)
                else:
                    build = unpacked_code(item, loader, jobs)
                if isinstance(host, FatBinary):
                    self.joined[path].add(build)
                elif {
                    t.processor for code in build.code for t in code
                } - host.marker.digests.keys():
                    raise KpackError(
                        f"the tree's own copy was split without it; {request.cures.reinstall}"
                    )
            yield from host.file.paths

    def _other_file(self, root: str, path: str, is_hip: bool, is_loose: bool) -> None:
        request, name = self.request, f"{shown(path)} in the shard {shown(root)}"
        exclude = request.cures.exclude
        if not request.files.selects(path):
            seen = self.survey.summaries.get(path)
            if seen and seen.is_hip and not seen.marker:
                self.warnings.append(f"{name}: it is excluded, so its code is not added")
            return
        is_for_gpus = is_hip or is_loose or library_folder(path) is not None
        other = request.tree if path in self.own else self.imported.get(path)
        if other:
            if _is_same(os.path.join(root, path), os.path.join(other, path)):
                return
            seen = self.survey.summaries.get(path)
            if is_for_gpus or (seen and seen.is_hip):
                raise KpackError(
                    f"it differs from the one in {shown(other)}, and cannot be joined with that; "
                    f"build both alike, or {exclude}"
                )
            self.warnings.append(f"{name}: it differs from the tree's own, which is kept")
        elif any(
            os.path.lexists(os.path.join(other_tree, path)) for other_tree in request.other_trees
        ):
            return
        elif is_hip:
            raise KpackError(
                f"only the shard has this binary; build it in the tree too, or {exclude}"
            )
        elif not is_for_gpus:
            self.warnings.append(f"{name}: only the shard has it, so it is left out")
        elif _depth(request.tree, path) >= max(
            (_depth(s, path) for s in request.other_trees), default=0
        ):
            tree.refuse_symlinks(request.tree, os.path.dirname(path))
            self.imported[path] = root


def _depth(root: str, path: str) -> int:
    """How many of the folders above `path` this tree has. The package with most takes the file."""
    return sum(os.path.isdir(os.path.join(root, folder)) for folder in folders_above(path))


def _is_same(first: str, second: str) -> bool:
    if os.path.islink(first) or os.path.islink(second):
        return all(map(os.path.islink, (first, second))) and os.readlink(first) == os.readlink(
            second
        )
    return same_bytes(open_region(first).chunks(), open_region(second))
