"""A run of prune, from the paths that were typed to the report."""

from __future__ import annotations

import os
import stat
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Callable, NamedTuple

from kpack_pkg.base.errors import UnsupportedError, UsageError, blame, shown
from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.commands.prune import remains
from kpack_pkg.commands.prune.bundles import MANAGED_REASON, Pruner
from kpack_pkg.commands.prune.inputs import Input, resolve_input
from kpack_pkg.commands.prune.outcome import KeptWhole, PrunedFile, PruneOutcome
from kpack_pkg.commands.prune.records import new_records
from kpack_pkg.commands.prune.survey import EXCLUDE_CURE, PruneSurvey
from kpack_pkg.commands.prune.walk import Scope
from kpack_pkg.device_code.stripping import kept_whole_note
from kpack_pkg.fs.locks import locked
from kpack_pkg.fs.metadata import copy_metadata
from kpack_pkg.fs.replace_installed import (
    Replacements,
    finish_killed_run,
    is_temporary,
    require_writable,
)
from kpack_pkg.fs.tree import File
from kpack_pkg.gpu.option import parse_gpus
from kpack_pkg.gpu.targets import Target, sort_names
from kpack_pkg.hip.fat import pruned_targets
from kpack_pkg.package_files.detect import package_kind, refuse_other_archive
from kpack_pkg.settings import Settings


class _Shrunk(NamedTuple):
    file: File
    new_size: int
    new_file: str | None  # a temporary one, which a dry run does not write


def prune(
    inputs: Sequence[Input],
    settings: Settings,
    reporter: Reporter,
    dry_run: bool = False,
    owners_of: Callable[[Sequence[str]], Sequence[str]] = lambda paths: (),
) -> PruneOutcome:
    """Prune the inputs in place. `owners_of` names the packages that some files belong to."""
    log = WarningLog(reporter)
    gpus = gpus_to_keep(settings, log)
    locations = [resolve_input(named) for named in inputs]
    for named, location in zip(inputs, locations):
        _refuse_archive(named, location)
    folders = {path if os.path.isdir(path) else os.path.dirname(path) for path in locations}

    with locked(folders, reporter, shared=dry_run):
        scope = Scope(inputs, locations, settings.exclude)
        scope.walk(log)
        if not dry_run:
            finish_killed_run(scope.leftovers, filter(scope.selects, scope.files))
        survey = PruneSurvey(scope, gpus, settings)
        survey.run()
        for processor in sort_names(survey.overrides):
            log.note(
                f"{processor}'s code stays in every file, since "
                f"{shown(scope.name_of(survey.overrides[processor]))} may need "
                "HSA_OVERRIDE_GFX_VERSION, which holds for a whole process"
            )
        statuses = {path: os.lstat(path) for path in (*scope.files, *survey.removals)}
        emptied_folders = _emptied_folders(survey.gpu_folders, survey.removals)

        # Nothing is replaced or removed until this block ends.
        with Replacements() as changes:
            if not dry_run:
                _require_writable(survey)
                changes.remove(survey.removals, emptied_folders)
            shrunk = _prune_binaries(scope, survey, settings, log, None if dry_run else changes)
            records = _update_records(scope, survey, shrunk, settings, None if dry_run else changes)
            for path, reason in survey.skipped.items():
                log.warn(f"{shown(scope.name_of(path))}: left whole: {reason}")
            packages = owners_of([*(binary.file.path for binary in shrunk), *survey.removals])
            if packages:
                log.warn(
                    f"these files belong to {', '.join(packages)}, so the package manager will "
                    "take them for damaged, and an upgrade brings the code back; "
                    "kpack-pkg repack is the cleaner way"
                )

    replaced = [path for binary in shrunk for path in binary.file.paths]
    added_size = sum(binary.new_size for binary in shrunk)
    changed = {*replaced, *survey.removals}
    freed, held = _old_space(statuses[path] for path in changed)
    untouched = (status for path, status in statuses.items() if path not in changed)
    return PruneOutcome(
        gpus=tuple(map(str, gpus)),
        binaries=tuple(
            PrunedFile(file.path, file.status.st_size, new_size) for file, new_size, _ in shrunk
        ),
        removed=tuple(PrunedFile(path, _size([statuses[path]]), 0) for path in survey.removals),
        rewritten=(*replaced, *records),
        removed_folders=tuple(emptied_folders),
        skipped=tuple(KeptWhole(path, reason) for path, reason in survey.skipped.items()),
        remains=survey.remains.largest_first(),
        packages=tuple(packages),
        original_size=_size(statuses.values()),
        new_size=_size(untouched) + added_size,
        freed=freed - added_size,
        held_by_links=held,
        warnings=tuple(log.warnings),
    )


def gpus_to_keep(settings: Settings, reporter: Reporter) -> tuple[Target, ...]:
    """Read --gpu, and refuse settings with which prune cannot work."""
    if not settings.gpu:
        raise UsageError("name the processors to keep with --gpu, or give --gpu native")
    if settings.device_debug == "split":
        raise UsageError("prune writes no archive, so --device-debug is keep or drop")
    return parse_gpus(settings.gpu, reporter)


def _refuse_archive(named: Input, location: str) -> None:
    if package_kind(location):
        raise UsageError(
            f"{shown(named.path)}: a wheel or a package is never changed in place; "
            "name an output folder with -d"
        )
    refuse_other_archive(location)


def _emptied_folders(folders: Iterable[str], removals: Iterable[str]) -> list[str]:
    """Return those of `folders` that `removals` leave empty, innermost first."""
    gone, emptied = set(removals), []
    for folder in sorted(folders, reverse=True):
        if gone.issuperset(os.path.join(folder, name) for name in os.listdir(folder)):
            gone.add(folder)
            emptied.append(folder)
    return emptied


def _require_writable(survey: PruneSurvey) -> None:
    """Fail before the slow work, and not after it."""
    for path in survey.removals:
        require_writable(path)
    for binary in survey.binaries:
        if any(binary.unwanted.values()):
            for path in binary.file.paths:
                require_writable(path)


def _prune_binaries(
    scope: Scope,
    survey: PruneSurvey,
    settings: Settings,
    log: Reporter,
    changes: Replacements | None,
) -> list[_Shrunk]:
    """Write and check a smaller file for each binary. With no `changes`, only find its size."""
    done, total = 0, sum(bundle.size for binary in survey.binaries for bundle in binary.bundles)

    def advance(size: int) -> None:
        nonlocal done
        done += size
        log.progress("pruning", done, total)

    shrunk = []
    for binary in survey.binaries:
        file, name = binary.file, scope.name_of(binary.file.path)
        folder = os.path.dirname(file.path)
        with blame(name, EXCLUDE_CURE):
            pruner = Pruner(
                binary, settings, folder if changes and os.access(folder, os.W_OK) else None
            )
            try:
                rewrite = pruner.plan(advance)
            except UnsupportedError as error:  # as it is, it works
                kind = remains.MANAGED if str(error) == MANAGED_REASON else remains.UNSAFE
                survey.leave_whole(binary, str(error), kind)
                continue
            if pruner.kept_whole:
                log.note(kept_whole_note(name, pruner.kept_whole))
            if pruner.managed_size:
                log.warn(f"{shown(name)}: some other GPUs' code stays: {MANAGED_REASON}")
            survey.remains.add(remains.MANAGED, file.path, pruner.managed_size)
            option = None if settings.device_debug == "drop" else remains.DROP_DEBUG
            survey.remains.add(remains.DEBUG, file.path, pruner.debug_size, option)
            if rewrite is None:
                continue
            new_file = None
            if changes:
                new_file = changes.create(file.path)
                pruner.check(rewrite.write(pruner.image, new_file))
                copy_metadata(file.path, file.status, new_file)
                for path in file.paths[1:]:
                    changes.link(new_file, path)
        shrunk.append(_Shrunk(file, rewrite.layout.size, new_file))
    return shrunk


def _update_records(
    scope: Scope,
    survey: PruneSurvey,
    shrunk: Sequence[_Shrunk],
    settings: Settings,
    changes: Replacements | None,
) -> list[str]:
    """Write each Python package's new RECORD, and return their paths."""
    staged = {path: binary.new_file for binary in shrunk for path in binary.file.paths}
    pruned_before = {
        path
        for binary in survey.binaries
        if settings.device_debug == "drop" or pruned_targets(binary.bundles)
        for path in binary.file.paths
    }
    records = []
    for record, content in new_records(scope, staged, set(survey.removals), pruned_before):
        records.append(record)
        if changes:
            require_writable(record)
            folder = os.path.dirname(record)  # it may lie outside the trees
            finish_killed_run([f"{folder}/{n}" for n in os.listdir(folder) if is_temporary(n)], ())
            with blame(record):
                status, new_file = os.lstat(record), changes.create(record, is_last=True)
                Path(new_file).write_bytes(content)
                copy_metadata(record, status, new_file)
    return records


def _size(statuses: Iterable[os.stat_result]) -> int:
    """Add up the regular files, counting each only once however many names it has."""
    sizes = {(s.st_dev, s.st_ino): s.st_size for s in statuses if stat.S_ISREG(s.st_mode)}
    return sum(sizes.values())


def _old_space(statuses: Iterable[os.stat_result]) -> tuple[int, int]:
    """Return the bytes that removing these names frees, and those that other names still hold."""
    going = list(statuses)
    names = Counter((status.st_dev, status.st_ino) for status in going)
    freed = _size(s for s in going if names[s.st_dev, s.st_ino] == s.st_nlink)
    return freed, _size(going) - freed
