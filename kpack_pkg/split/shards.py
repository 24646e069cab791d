"""Add to a survey what other builders' trees hold, so that it reads as one build's."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.base.parallel import process_map
from kpack_pkg.device_code.loader import Loader
from kpack_pkg.device_code.loose_files import Loose, find_loose, library_folder
from kpack_pkg.device_code.sources import Code
from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.elf.image import Image
from kpack_pkg.fs import tree
from kpack_pkg.fs.file_filter import pieces
from kpack_pkg.fs.region import open_region
from kpack_pkg.hip.exports import lost_exports
from kpack_pkg.hip.fat import read_fat_code
from kpack_pkg.hip.wrappers import find_wrappers
from kpack_pkg.split.earlier_run import own_loader
from kpack_pkg.split.examine import FatBinary, HipBinary, SplitBinary, examine, summarise
from kpack_pkg.split.request import Request
from kpack_pkg.split.shard_code import BuilderCode, JoinedCode, OtherCodeError, unpacked_code
from kpack_pkg.split.shard_files import ShardFiles
from kpack_pkg.split.survey import Survey, loose_files


def add_shards(request: Request, survey: Survey) -> Survey:
    """Return the survey with the code and the loose files of each shard added."""
    if not request.shards:
        return survey
    listing = tree.list_tree(request.tree)
    files, joiner = ShardFiles(request, survey, listing), _Joiner(request, survey)
    has_code = survey.fat or survey.earlier or survey.loose.owners or survey.moved.owners
    has_kernel_folder = any(map(library_folder, listing.files))
    # dh_kpack --shard serves every package of a build, and most have no use for it.
    is_for_others = bool(request.other_trees) and not has_code and not has_kernel_folder
    for shard in request.shards:
        if is_for_others:
            _pass_over(request, shard, listing, files)
        else:
            _add_shard(request, shard, joiner, files)
    if request.sorts_loose_files and not is_for_others:
        survey = survey._replace(loose=_all_loose_files(request, survey, listing, files.imported))
    return survey._replace(
        fat=[binary._replace(code=joiner.code_of(binary)) for binary in survey.fat],
        imported=files.imported,
        from_shards=files.handled,
        left_to_others=files.left_to_others,
        warnings=[*joiner.warnings, *files.warnings],
    )


def _pass_over(request: Request, shard: str, listing: tree.Listing, files: ShardFiles) -> None:
    """Take nothing from the shard, but note what this package's choice may lose."""
    shard_listing = tree.list_tree(shard)
    loose = loose_files(request, shard, shard_listing)
    files.left_to_others += [(shard, path) for path in loose.owners]
    for path in sorted(set(listing.files) & set(shard_listing.files)):
        if not request.files.selects(path):
            files.add_excluded(shard, path)


def _add_shard(request: Request, shard: str, joiner: _Joiner, files: ShardFiles) -> None:
    listing, loader = tree.list_tree(shard), Loader([shard])
    with blame(shard):
        tree.refuse_scratch(listing)
        loose = loose_files(request, shard, listing).owners
        paths = [path for path in listing.files if path not in loose]
        paths = list(filter(request.files.selects, paths))
        elf_files = tree.group_links(shard, tree.starting_with(shard, paths, (ELF_MAGIC,)))
        examined = process_map(
            partial(examine, request=request), elf_files, request.settings.workers
        )
    binaries: dict[str, HipBinary] = {}
    for finding, _ in examined:
        if isinstance(finding, (FatBinary, SplitBinary)):
            binaries.update(dict.fromkeys(finding.file.paths, finding))
    if not (binaries or loose or (request.settings.shard_may_lack and elf_files)):
        raise KpackError(f"the shard {shown(shard)} holds no device code; name a staged tree")

    joined_paths = joiner.add(shard, binaries, loader)
    files.handled.update((shard, path) for path in joined_paths)

    for binary in binaries.values():  # so that the loader knows which files are archives
        if isinstance(binary, SplitBinary):
            loader.reach(binary.marker, binary.file.path)
    for path in (*listing.files, *listing.symlinks):
        is_archive = os.path.join(shard, path) in loader.opened
        if not (path in joined_paths or is_archive or path.startswith("DEBIAN/")):
            with blame(f"{path} in the shard {shard}"):
                files.add(shard, path, path in binaries, path in loose)


def _all_loose_files(
    request: Request, survey: Survey, listing: tree.Listing, imported: Mapping[str, str]
) -> Loose:
    """Find the loose files again, as a link in one tree may lead to a file from another."""

    def location(path: str) -> str:
        return os.path.join(imported.get(path, request.tree), path)

    def may_move(path: str) -> bool:
        return path in imported or path in survey.loose.owners or os.path.islink(location(path))

    imported_links = {path for path in imported if os.path.islink(location(path))}
    return find_loose(
        request.loose,
        sorted({*listing.files, *imported} - imported_links),
        sorted({*listing.symlinks, *imported_links}),
        lambda path: os.readlink(location(path)),
        may_move,
    )


class _Joiner:
    """Joins each shard's code to that of the tree's binaries."""

    def __init__(self, request: Request, survey: Survey) -> None:
        self._request, self._jobs = request, request.settings.workers
        self._binaries: list[HipBinary] = [*survey.fat, *(binary for binary, _ in survey.earlier)]
        self._joined = {
            binary.file.path: JoinedCode(BuilderCode(binary.file, binary.code, self._jobs))
            for binary in survey.fat
        }
        self._archived: dict[str, BuilderCode] = {}  # of the binaries that an earlier run split
        self.warnings: list[str] = []

    def code_of(self, binary: FatBinary) -> tuple[Code, ...]:
        return tuple(self._joined[binary.file.path].code)

    def add(self, shard: str, copies: Mapping[str, HipBinary], loader: Loader) -> set[str]:
        """Take the code of the shard's copy of each binary. Return those binaries' paths."""
        for binary in self._binaries:
            path = binary.file.path
            with blame(f"{path} in the shard {shard}"):
                if path in copies:
                    self._join(binary, copies[path], loader)
                else:
                    self._check_may_be_missing(shard, path)
        return {path for binary in self._binaries for path in binary.file.paths}

    def _join(self, binary: HipBinary, copy: HipBinary, loader: Loader) -> None:
        path = binary.file.path
        if isinstance(copy, FatBinary):
            code, warnings = BuilderCode(copy.file, copy.code, self._jobs), list(copy.warnings)
        else:
            code, warnings = unpacked_code(copy, loader, self._jobs), []
        if isinstance(binary, SplitBinary):
            self._check_already_joined(binary, code)
            return
        self._joined[path].add(code, self._may_lack(path), self._lack_cure(path))
        warnings += lost_exports(Image.parse(binary.file.open()), Image.parse(copy.file.open()))
        name = f"{shown(path)} in the shard {shown(copy.file.root)}"
        self.warnings += [f"{name}: {warning}" for warning in warnings]

    def _check_already_joined(self, binary: SplitBinary, code: BuilderCode) -> None:
        """Raise unless the first run took all of this code, as a second one can add none."""
        path = binary.file.path
        if path not in self._archived:
            self._archived[path] = unpacked_code(binary, own_loader(self._request), self._jobs)
        joined = JoinedCode(self._archived[path])
        with suppress(OtherCodeError):
            joined.add(code, self._may_lack(path), self._lack_cure(path))
            if not any(joined.gained()):
                return
        raise KpackError(
            f"the tree's own copy was split without this code; {self._request.cures.reinstall}"
        )

    def _check_may_be_missing(self, shard: str, path: str) -> None:
        summary = summarise(os.path.join(shard, path))
        has_code = summary is not None and summary.is_hip and _has_code(shard, path)
        if has_code or not self._may_lack(path):
            purpose = "" if has_code else f"; {self._lack_cure(path)}"
            raise KpackError(
                "it is missing, or cannot be split, so the shard's GPUs would get no code "
                f"for it; build it there too, or {self._request.cures.exclude}{purpose}"
            )

    def _may_lack(self, path: str) -> bool:
        patterns = pieces(self._request.settings.shard_may_lack, "/")
        return any(pattern.matches(path) for pattern in patterns)

    def _lack_cure(self, path: str) -> str:
        option = self._request.cures.option.format("shard-may-lack", shlex.quote(shown(path)))
        return f"if it lacks that on purpose, pass {option}"


def _has_code(root: str, path: str) -> bool:
    """Say whether any bundle of this fat binary has an entry for a device."""
    image = Image.parse(open_region(os.path.join(root, path)))
    bundles = read_fat_code(image, find_wrappers(image)).bundles
    return any(entry.size and not entry.is_host for bundle in bundles for entry in bundle.entries)
