"""What becomes of a shard's files, other than the binaries whose code is joined."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.device_code.loose_files import library_folder
from kpack_pkg.fs import tree
from kpack_pkg.fs.links import folders_above
from kpack_pkg.fs.region import open_region, same_bytes
from kpack_pkg.split.request import Request
from kpack_pkg.split.survey import Survey

ShardFile = tuple[str, str]  # a shard's root, and a path in it


class ShardFiles:
    """Sorts the files of one shard after another, and gathers the results."""

    def __init__(self, request: Request, survey: Survey, listing: tree.Listing) -> None:
        self._request, self._summaries = request, survey.summaries
        self._tree_paths = {*listing.files, *listing.symlinks}
        self.imported: dict[str, str] = {}  # path -> the shard that brings it
        self.handled: set[ShardFile] = set()
        self.left_to_others: list[ShardFile] = []  # for another package of the build
        self.warnings: list[str] = []

    def add(self, shard: str, path: str, is_hip_binary: bool, is_loose: bool) -> None:
        """Import the file, find that we have it already, warn that it is left out, or refuse."""
        request = self._request
        is_for_gpus = is_hip_binary or is_loose or library_folder(path) is not None
        earlier_root = request.tree if path in self._tree_paths else self.imported.get(path)
        if not request.files.selects(path):
            self.add_excluded(shard, path)
        elif earlier_root:
            self._compare(shard, path, earlier_root, is_for_gpus)
        elif other_root := self._other_package_with(path):
            if self._may_hold_code(shard, path) and not _is_same(shard, other_root, path):
                self.left_to_others.append((shard, path))
        elif is_hip_binary:
            raise KpackError(
                "only the shard has this binary; build it in the tree too, "
                f"or {request.cures.exclude}"
            )
        elif not is_for_gpus:
            self._warn(shard, path, "only the shard has it, so it is left out")
        elif self._is_nearest_package(path):
            tree.refuse_symlinks(request.tree, os.path.dirname(path))
            self.imported[path] = shard
            self.handled.add((shard, path))
        else:
            self.left_to_others.append((shard, path))

    def add_excluded(self, shard: str, path: str) -> None:
        """Warn if leaving this file out may lose code that only the shard has."""
        if path in self._request.files.decided or not self._may_hold_code(shard, path):
            return
        if path in self._tree_paths:
            if not _is_same(shard, self._request.tree, path):
                self._warn(shard, path, "it is excluded, so only the tree's own code is kept")
        elif other_root := self._other_package_with(path):
            if not _is_same(shard, other_root, path):
                self.left_to_others.append((shard, path))
        else:
            self._warn(shard, path, "it is excluded, so it is not added")

    def _compare(self, shard: str, path: str, earlier_root: str, is_for_gpus: bool) -> None:
        summary = self._summaries.get(path)
        if _is_same(shard, earlier_root, path):
            self.handled.add((shard, path))
        elif is_for_gpus or (summary and summary.is_hip):
            raise KpackError(
                f"it differs from the one in {shown(earlier_root)}, and cannot be joined with "
                f"that; build both alike, or {self._request.cures.exclude}"
            )
        else:
            self._warn(shard, path, "it differs from the tree's own, which is kept")

    def _warn(self, shard: str, path: str, message: str) -> None:
        self.warnings.append(f"{shown(path)} in the shard {shown(shard)}: {message}")
        self.handled.add((shard, path))

    def _may_hold_code(self, shard: str, path: str) -> bool:
        """Say whether it may be GPU code. Only text outside the kernel folders cannot be."""
        if library_folder(path) or self._request.loose.owner(path):
            return True
        location = os.path.join(shard, path)
        return not os.path.islink(location) and b"\0" in open_region(location).peek(8192)

    def _other_package_with(self, path: str) -> str | None:
        roots = self._request.other_trees
        return next((root for root in roots if os.path.lexists(os.path.join(root, path))), None)

    def _is_nearest_package(self, path: str) -> bool:
        """Say whether a new file is ours: it goes to the package with most of its folders."""

        def folder_count(root: str) -> int:
            return sum(os.path.isdir(os.path.join(root, name)) for name in folders_above(path))

        others = max(map(folder_count, self._request.other_trees), default=0)
        return folder_count(self._request.tree) >= others


def _is_same(first_root: str, second_root: str, path: str) -> bool:
    first, second = os.path.join(first_root, path), os.path.join(second_root, path)
    if os.path.islink(first) and os.path.islink(second):
        return os.readlink(first) == os.readlink(second)
    if os.path.islink(first) or os.path.islink(second):
        return False
    return same_bytes(open_region(first).chunks(), open_region(second))


def unclaimed_file_warnings(surveys: Sequence[Survey]) -> Iterator[str]:
    """Warn of the shards' GPU files that each package of a build left to another."""
    handled = {file for survey in surveys for file in survey.from_shards}
    passed_on = {file for survey in surveys for file in survey.left_to_others}
    lost: dict[str, list[str]] = {}
    for shard, path in sorted(passed_on - handled):
        lost.setdefault(shard, []).append(path)
    for shard, paths in lost.items():
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        yield (
            f"no package takes {shown(paths[0])}{more} from the shard {shown(shard)}; "
            "name that shard for the package that has those files too, and let it be split"
        )
