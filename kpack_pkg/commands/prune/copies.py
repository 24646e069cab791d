"""`prune -d`: leave the inputs alone, and write a smaller copy of each.

Every input is unpacked or copied into a scratch folder, and all are pruned there in one run, since
libraries that are named together may be used together. Only then does anything reach the output
folder.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError, UsageError, blame, shown
from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.commands.prune.inputs import Input, resolve_input
from kpack_pkg.commands.prune.outcome import PrunedFile, PruneOutcome
from kpack_pkg.commands.prune.run import gpus_to_keep, prune
from kpack_pkg.device_code.loose_files import named_in
from kpack_pkg.fs.links import is_within
from kpack_pkg.fs.scratch import scratch_folder, writing_in
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.package_files.arguments import expand_changes
from kpack_pkg.package_files.detect import package_kind, refuse_other_archive
from kpack_pkg.package_files.original import (
    Effort,
    NewPackage,
    Original,
    has_files_of_a_split,
    remaining_paths,
    version_tag,
)
from kpack_pkg.package_files.output_folder import open_folders, publish, working_in
from kpack_pkg.package_files.package import content_of
from kpack_pkg.package_files.unpack import unpack_original, unpacked
from kpack_pkg.package_files.wheel import Wheel, unpack_wheel, write_wheel
from kpack_pkg.settings import Settings


class _Source(NamedTuple):
    """One input, where it really is."""

    name: str  # as the user typed it
    location: str
    kind: str | None  # "deb", "rpm" or "wheel", and None for any other file or a tree
    root: str | None

    @property
    def output_name(self) -> str:
        """Its name in the output folder, unless it is a package, which gets a new version."""
        typed = self.root if self.root and self.name == "/" else self.name
        return os.path.basename(os.path.abspath(typed))


class _Copy(NamedTuple):
    source: _Source
    input: Input  # the scratch file or tree that is pruned
    container: Wheel | Original | None = None


def prune_copies(
    inputs: Sequence[Input],
    output: str,
    settings: Settings,
    reporter: Reporter,
    dry_run: bool = False,
) -> PruneOutcome:
    """Write a pruned copy of each input into `output`. A dry run works in the temporary area."""
    log = WarningLog(reporter)
    tag = version_tag("prune", list(map(str, gpus_to_keep(settings, Reporter()))), settings)
    sources = _find_sources(inputs)
    _refuse_clashes(sources, output)

    folder = None if dry_run else output
    with _scratch_in(folder, reporter) as scratch, writing_in(folder):
        copies = []
        for number, source in enumerate(sources):
            with blame(source.name):
                if copy := _make_copy(source, scratch, number, tag, log):
                    copies.append(copy)
        if not copies:
            raise KpackError("there is nothing left to prune")
        read_only_folders = open_folders(scratch)

        outcome = prune([copy.input for copy in copies], settings, log, dry_run)

        outputs = []
        if folder is not None:
            results = _pack_all(copies, outcome, f"{scratch}/results", log)
            places = publish(list(results), folder, [source.location for source in sources], log)
            for copy, place in zip(results.values(), places):
                outputs.append(PrunedFile(place, _size_of(copy.source.location), _size_of(place)))
                _restore_modes(read_only_folders, copy.input.path, place)

    outcome = outcome.with_paths(lambda path: _original_name(copies, path))
    return outcome._replace(outputs=tuple(outputs), warnings=tuple(log.warnings))


def _scratch_in(folder: str | None, reporter: Reporter) -> AbstractContextManager[str]:
    return scratch_folder() if folder is None else working_in(folder, reporter)


def _find_sources(inputs: Sequence[Input]) -> list[_Source]:
    """List each input once, with the packages of a .changes file in its place."""
    sources: dict[str, _Source] = {}  # by real path
    for named in inputs:
        if named.root is None and package_kind(named.path) == "changes":
            members = list(map(Input, expand_changes(named.path, with_debug=False)))
        else:
            members = [named]
        for member in members:
            location = resolve_input(member)
            kind = package_kind(location)
            if kind is None:
                refuse_other_archive(location)
            sources.setdefault(location, _Source(member.path, location, kind, member.root))
    return list(sources.values())


def _refuse_clashes(sources: Sequence[_Source], output: str) -> None:
    """Raise if a result would take the place of an input, of a tree, or of another result."""
    real_output = os.path.realpath(output)
    taken: dict[str, _Source] = {}
    for source in sources:
        name = shown(source.name)
        if is_within(real_output, source.location):
            raise UsageError(f"the output folder lies within {name}; name one outside it")
        if source.kind in ("deb", "rpm"):
            continue
        place = os.path.join(real_output, source.output_name)
        if taken.setdefault(place, source) is not source:
            raise UsageError(
                f"{shown(taken[place].name)} and {name} would have the same name in the output "
                "folder; prune them into two"
            )
        for other in sources:
            if other.location == os.path.realpath(place):
                raise UsageError(
                    f"the copy would replace {shown(other.name)}; name another output folder"
                )
            if other is not source and other.kind is None and _holds(other, source):
                raise UsageError(f"{name} lies within {shown(other.name)}; name only one")
        if os.path.isdir(place) or (os.path.lexists(place) and os.path.isdir(source.location)):
            raise KpackError(f"{shown(place)} exists; remove it, or name another output folder")


def _holds(outer: _Source, inner: _Source) -> bool:
    return inner.kind is None and is_within(inner.location, outer.location)


def _make_copy(source: _Source, scratch: str, number: int, tag: str, log: Reporter) -> _Copy | None:
    """Unpack or copy one input. Return None for a package that is left out."""
    if source.kind is None:
        return _copy_file_or_tree(source, f"{scratch}/files")
    root = f"{scratch}/{number}"
    os.mkdir(root)
    log.note(f"unpacking {shown(source.name)}")
    if source.kind == "wheel":
        return _Copy(source, Input(root, root, source.name), unpack_wheel(source.location, root))
    if source.name.endswith(".udeb"):
        log.note(f"{shown(source.name)} is left out: it is a package of the installer")
        return None
    original = unpack_original(source.location, root, tag)
    if has_files_of_a_split(original):
        log.note(f"{shown(source.name)} is left out: it is split already; see kpack-pkg select")
        return None
    return _Copy(source, Input(root, root, source.name, original.config_files), original)


def _copy_file_or_tree(source: _Source, mirror: str) -> _Copy:
    """Copy it to the same path below `mirror`, since links and known folders go by that path."""
    top = os.path.realpath(source.root or "/")
    place = os.path.normpath(os.path.join(mirror, os.path.relpath(source.location, top)))
    os.makedirs(os.path.dirname(place), exist_ok=True)
    options = ["--archive", "--one-file-system", "--reflink=auto", "--no-target-directory"]
    programs.output("cp", *options, source.location, place)
    return _Copy(source, Input(place, mirror if source.root else None, source.name))


def _pack_all(
    copies: Sequence[_Copy], outcome: PruneOutcome, folder: str, log: Reporter
) -> dict[str, _Copy]:
    """Make the results in the new `folder`. Return their paths, each with what it was made of."""
    os.mkdir(folder)
    results = {}
    for copy in copies:
        with blame(copy.source.name):
            if result := _pack(copy, outcome, folder, log):
                results[result] = copy
    return results


def _pack(copy: _Copy, outcome: PruneOutcome, folder: str, log: Reporter) -> str | None:
    """Make the result of one input in `folder`, and return its path, if it has one."""
    top, container = copy.input.path, copy.container
    removed = _paths_below(top, [file.path for file in outcome.removed])
    has_changed = bool(removed or _paths_below(top, outcome.rewritten))
    result = os.path.join(folder, copy.source.output_name)
    if isinstance(container, Original):
        if has_changed:
            return _write_package(container, removed, folder, _size_of(copy.source.location))
        log.note(f"{shown(copy.source.name)} is left out: it has nothing to prune")
        return None
    if container is None and not os.path.lexists(top):
        log.note(f"{shown(copy.source.name)} is left out: only other GPUs use it")
        return None
    if container is None:
        os.rename(top, result)
    elif has_changed:
        for signature in container.signatures:
            log.warn(f"{shown(copy.source.name)}: the copy lacks the signature {shown(signature)}")
        write_wheel(container, removed | _paths_below(top, outcome.removed_folders), result)
    else:
        shutil.copyfile(copy.source.location, result)
    return result


def _write_package(original: Original, removed: Collection[str], folder: str, old_size: int) -> str:
    """Write the package, and read it back with the distribution's own tools."""
    processors = filter(None, map(named_in, original.paths))
    relations = original.relations_on_earlier_repacks(processors)
    package = NewPackage(original.name, remaining_paths(original, removed), relations)
    path = original.write(package, folder).path
    if os.path.getsize(path) >= old_size:  # the original was compressed harder
        os.unlink(path)
        path = original.write(package._replace(effort=Effort.MOST), folder).path

    listing = list_tree(original.root)
    with unpacked([path], folder=folder, are_fresh=True) as (written,):
        for member in sorted({*listing.files, *listing.symlinks, *written.paths}):
            is_in_both = member in written.paths and os.path.lexists(f"{original.root}/{member}")
            if not is_in_both or written.content(member) != content_of(original.root, member):
                raise KpackError(f"its new package would be faulty: /{shown(member)} differs")
    return path


def _paths_below(top: str, paths: Collection[str]) -> set[str]:
    return {os.path.relpath(path, top) for path in paths if is_within(path, top)}


def _restore_modes(modes: dict[str, int], copied: str, place: str) -> None:
    """Make the folders of a tree read-only again, after its move from `copied` to `place`."""
    for folder, mode in modes.items():
        moved = place + folder.removeprefix(copied)
        if is_within(folder, copied) and os.path.isdir(moved):
            os.chmod(moved, mode)


def _original_name(copies: Sequence[_Copy], path: str) -> str:
    for copy in copies:
        if is_within(path, copy.input.path):
            return os.path.normpath(f"{copy.source.name}/{os.path.relpath(path, copy.input.path)}")
    return path


def _size_of(path: str) -> int:
    """Return the size of a file, or that of the files in a tree."""
    if not os.path.isdir(path):
        return os.path.getsize(path)
    statuses = (os.lstat(os.path.join(path, file)) for file in list_tree(path).files)
    return sum({status.st_ino: status.st_size for status in statuses}.values())
