"""Add to a survey what other builders' trees hold, so that it reads as one build's."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.base.parallel import process_map
from kpack_pkg.device_code.loader import Loader
from kpack_pkg.device_code.loose_files import find_loose, folders_above, library_folder
from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.elf.image import Image
from kpack_pkg.fs import tree
from kpack_pkg.fs.file_filter import pieces
from kpack_pkg.fs.region import open_region, same_bytes
from kpack_pkg.hip.exports import lost_exports
from kpack_pkg.hip.fat import read_fat_code
from kpack_pkg.hip.wrappers import find_wrappers
from kpack_pkg.split.earlier_run import own_loader
from kpack_pkg.split.examine import FatBinary, SplitBinary, examine, summarise
from kpack_pkg.split.request import Request
from kpack_pkg.split.shard_code import BuilderCode, Joined, OtherCodeError, unpacked_code
from kpack_pkg.split.survey import Survey, loose_files


def add_shards(request: Request, survey: Survey) -> Survey:
    if not request.shards:
        return survey
    listing = tree.list_tree(request.tree)
    has_code = survey.fat or survey.earlier or survey.loose.owners or survey.moved.owners
    if request.other_trees and not (has_code or any(map(library_folder, listing.files))):
        # The shards are for another package of the build.
        return survey._replace(left_to_others=[*_loose_in_shards(request)])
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
        from_shards=merger.used,
        left_to_others=merger.left_to_others,
        warnings=merger.warnings,
    )


def _loose_in_shards(request: Request) -> Iterator[tuple[str, str]]:
    for root in request.shards:
        yield from (
            (root, path) for path in loose_files(request, root, tree.list_tree(root)).owners
        )


class _Merger:
    def __init__(self, request: Request, survey: Survey, listing: tree.Listing) -> None:
        self.request, self.survey = request, survey
        self.own = {*listing.files, *listing.symlinks}
        jobs = request.settings.workers
        self.joined = {i.file.path: Joined(BuilderCode(i.file, i.code, jobs)) for i in survey.fat}
        self.imported: dict[str, str] = {}  # path -> the shard that brings it
        self._earlier: dict[str, BuilderCode] = {}
        self.used: set[tuple[str, str]] = set()
        self.left_to_others: list[tuple[str, str]] = []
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
        if not (binaries or loose or (request.settings.shard_may_lack and files)):
            raise KpackError(f"the shard {shown(root)} holds no device code; name a staged tree")
        used = set(self._join_binaries(root, binaries, loader))
        self.used.update((root, path) for path in used)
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
        hosts: list[FatBinary | SplitBinary] = [*self.survey.fat]
        hosts += (item for item, _ in self.survey.earlier)
        for host in hosts:
            path = host.file.path
            with blame(f"{path} in the shard {root}"):
                if item := binaries.get(path):
                    self._join(host, item, loader)
                else:
                    self._allow_missing(root, path)
            yield from host.file.paths

    def _may_lack(self, path: str) -> bool:
        return any(item.matches(path) for item in pieces(self.request.settings.shard_may_lack, "/"))

    def _lack_cure(self, path: str) -> str:
        option = self.request.cures.option.format("shard-may-lack", shlex.quote(shown(path)))
        return f"if it lacks that on purpose, pass {option}"

    def _allow_missing(self, root: str, path: str) -> None:
        summary = summarise(os.path.join(root, path))
        has_code = summary is not None and summary.is_hip and not _has_no_code(root, path)
        if has_code or not self._may_lack(path):
            purpose = "" if has_code else f"; {self._lack_cure(path)}"
            raise KpackError(
                "it is missing, or cannot be split, so the shard's GPUs would get no code "
                f"for it; build it there too, or {self.request.cures.exclude}{purpose}"
            )

    def _join(
        self, host: FatBinary | SplitBinary, item: FatBinary | SplitBinary, loader: Loader
    ) -> None:
        request, path, jobs = self.request, host.file.path, self.request.settings.workers
        if isinstance(item, FatBinary):
            code, warnings = BuilderCode(item.file, item.code, jobs), list(item.warnings)
        else:
            code, warnings = unpacked_code(item, loader, jobs), []
        terms = self._may_lack(path), self._lack_cure(path)
        if isinstance(host, FatBinary):
            self.joined[path].add(code, *terms)
        else:  # a second run, which can only see that the first took all of this
            joined = Joined(self._earlier_code(host))
            with suppress(OtherCodeError):
                joined.add(code, *terms)
                if not any(joined.gained()):
                    return
            raise KpackError(
                f"the tree's own copy was split without this code; {request.cures.reinstall}"
            )
        warnings += lost_exports(*(Image.parse(binary.file.open()) for binary in (host, item)))
        name = f"{shown(path)} in the shard {shown(item.file.root)}"
        self.warnings += (f"{name}: {warning}" for warning in warnings)

    def _earlier_code(self, host: SplitBinary) -> BuilderCode:
        if host.file.path not in self._earlier:
            jobs = self.request.settings.workers
            self._earlier[host.file.path] = unpacked_code(host, own_loader(self.request), jobs)
        return self._earlier[host.file.path]

    def _other_file(self, root: str, path: str, is_hip: bool, is_loose: bool) -> None:
        request, name = self.request, f"{shown(path)} in the shard {shown(root)}"
        exclude = request.cures.exclude
        if not request.files.selects(path):
            seen = self.survey.summaries.get(path)
            if seen and seen.is_hip and not seen.marker:
                self.warnings.append(f"{name}: it is excluded, so its code is not added")
            is_lost = path not in self.own and request.loose.owner(path)
            if is_lost and any(pattern.matches(path) for pattern in request.files.excludes):
                self.warnings.append(f"{name}: it is excluded, so it is not added")
            return
        is_for_gpus = is_hip or is_loose or library_folder(path) is not None
        other = request.tree if path in self.own else self.imported.get(path)
        if other:
            if _is_same(os.path.join(root, path), os.path.join(other, path)):
                self.used.add((root, path))
                return
            seen = self.survey.summaries.get(path)
            if is_for_gpus or (seen and seen.is_hip):
                raise KpackError(
                    f"it differs from the one in {shown(other)}, and cannot be joined with that; "
                    f"build both alike, or {exclude}"
                )
            self.warnings.append(f"{name}: it differs from the tree's own, which is kept")
        elif holder := next(_holders(request.other_trees, path), None):
            if is_for_gpus and not _is_same(os.path.join(root, path), os.path.join(holder, path)):
                self.left_to_others.append((root, path))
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
            self.used.add((root, path))
        else:
            self.left_to_others.append((root, path))


def _holders(roots: Iterable[str], path: str) -> Iterator[str]:
    return (root for root in roots if os.path.lexists(os.path.join(root, path)))


def _has_no_code(root: str, path: str) -> bool:
    """Whether all the bundles of this fat binary are empty."""
    image = Image.parse(open_region(os.path.join(root, path)))
    bundles = read_fat_code(image, find_wrappers(image)).bundles
    return not any(entry.size and not entry.is_host for item in bundles for entry in item.entries)


def unclaimed(surveys: Sequence[Survey]) -> Iterator[str]:
    """Warnings about the shards' GPU files that each package of a build left to another."""
    used = {item for survey in surveys for item in survey.from_shards}
    lost: dict[str, list[str]] = {}
    for root, path in sorted({item for s in surveys for item in s.left_to_others} - used):
        lost.setdefault(root, []).append(path)
    for root, paths in lost.items():
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        yield (
            f"no package takes {shown(paths[0])}{more} from the shard {shown(root)}; "
            "name that shard for the package that has those files too, and let it be split"
        )


def _depth(root: str, path: str) -> int:
    """How many of the folders above `path` this tree has. The package with most takes the file."""
    return sum(os.path.isdir(os.path.join(root, folder)) for folder in folders_above(path))


def _is_same(first: str, second: str) -> bool:
    if os.path.islink(first) or os.path.islink(second):
        return all(map(os.path.islink, (first, second))) and os.readlink(first) == os.readlink(
            second
        )
    return same_bytes(open_region(first).chunks(), open_region(second))
