"""A run from end to end: lock, survey, write, verify, and only then replace and remove."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Callable

from kpack_pkg.base.errors import KpackError, UnsupportedError, UsageError, blame, shown
from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.commands.prune.bundles import MANAGED_REASON, Pruner
from kpack_pkg.commands.prune.inputs import Input
from kpack_pkg.commands.prune.outcome import KeptWhole, PrunedFile, PruneOutcome
from kpack_pkg.commands.prune.survey import EXCLUDE_CURE, Findings, Prunable
from kpack_pkg.device_code.kept_for_gpus import Needs, refuse_unserved
from kpack_pkg.device_code.stripping import kept_whole_note
from kpack_pkg.fs.locks import locked
from kpack_pkg.fs.metadata import copy_metadata
from kpack_pkg.fs.replace_installed import Replacements, require_writable
from kpack_pkg.gpu.groups import parse_generics
from kpack_pkg.gpu.option import parse_gpu_processors
from kpack_pkg.settings import Settings


def prune(
    inputs: Sequence[Input],
    settings: Settings,
    reporter: Reporter,
    dry_run: bool = False,
    owners_of: Callable[[Sequence[str]], Sequence[str]] = lambda paths: (),
) -> PruneOutcome:
    """Prune the inputs in place. `owners_of` names the packages that some files belong to."""
    paths = [os.path.join(i.root, i.path.lstrip("/")) if i.root else i.path for i in inputs]
    if not settings.gpu:
        raise UsageError("name the processors to keep with --gpu, or give --gpu native")
    if settings.device_debug == "split":
        raise UsageError("prune writes no archive, so --device-debug is keep or drop")
    log = WarningLog(reporter)
    processors = parse_gpu_processors(settings.gpu, log)
    for path in paths:
        with blame(path):
            if not stat.S_ISDIR(mode := os.stat(path).st_mode) and not stat.S_ISREG(mode):
                raise KpackError("it is neither a file nor a folder")
    real = map(os.path.realpath, paths)
    folders = {path if os.path.isdir(path) else os.path.dirname(path) for path in real}
    with locked(folders, reporter, shared=dry_run):
        found = Findings(paths, settings, Needs(processors, parse_generics(settings.generic)))
        refuse_unserved(processors, found.served, found.built)
        if settings.device_debug != "drop":
            found.binaries = [item for item in found.binaries if any(item.unwanted.values())]
        original_size = _size_of(found.files)
        removed = [PrunedFile(path, os.lstat(path).st_size, 0) for path in found.removals]
        gone = set(found.removals)
        kept_size = _size_of(path for path in found.files if path not in gone)
        removed_folders: list[str] = []
        for folder in sorted(set(found.emptied), reverse=True):
            inside = {os.path.join(folder, name) for name in os.listdir(folder)}
            if not inside.difference(gone, removed_folders):
                removed_folders.append(folder)
        with Replacements() as changes:
            if not dry_run:
                for path in (*found.removals, *_names(found.binaries)):
                    require_writable(path)
                for path in found.leftovers:  # of a run that was killed; they may fill the disk
                    os.unlink(path)
                for path in found.removals:
                    changes.remove(path)
            binaries = _prune_binaries(found, settings, log, None if dry_run else changes)
            for path, reason in found.skipped.items():
                log.warn(f"{shown(path)}: left whole: {reason}")
            packages = owners_of([*(item.path for item in binaries), *found.removals])
            if packages:
                log.warn(
                    f"these files belong to {', '.join(packages)}, so the package manager will "
                    "take them for damaged, and an upgrade brings the code back; "
                    "kpack-pkg repack is the cleaner way"
                )
        if not dry_run:
            for folder in removed_folders:
                with suppress(OSError):  # something was put in it since
                    os.rmdir(folder)
    changed = {binary.path for binary in binaries}
    new_size = kept_size - sum(item.original_size - item.new_size for item in binaries)
    return PruneOutcome(
        gpus=tuple(processors),
        binaries=tuple(binaries),
        removed=tuple(removed),
        rewritten=tuple(_names(b for b in found.binaries if b.file.path in changed)),
        removed_folders=tuple(removed_folders),
        remains=(),
        skipped=tuple(KeptWhole(*item) for item in found.skipped.items()),
        packages=tuple(packages),
        original_size=original_size,
        new_size=new_size,
        freed=original_size - new_size,
        warnings=tuple(log.warnings),
    )


def _names(binaries: Iterable[Prunable]) -> list[str]:
    return [path for binary in binaries for path in binary.file.paths]


def _size_of(paths: Iterable[str]) -> int:
    return sum({(s.st_dev, s.st_ino): s.st_size for s in map(os.lstat, paths)}.values())


def _prune_binaries(
    found: Findings, settings: Settings, log: Reporter, changes: Replacements | None
) -> list[PrunedFile]:
    """With no `changes`, only work out the sizes."""
    done, total = 0, sum(bundle.size for item in found.binaries for bundle in item.bundles)

    def advance(size: int) -> None:
        nonlocal done
        done += size
        log.progress("pruning", done, total)

    results = []
    for binary in found.binaries:
        file, before = binary.file, binary.file.status.st_size
        with blame(file.path, EXCLUDE_CURE):
            pruner = Pruner(binary, settings, os.path.dirname(file.path) if changes else None)
            try:
                rewrite = pruner.plan(advance)
            except UnsupportedError as error:  # as it is, it works
                found.skipped[file.path] = str(error)
                continue
            if pruner.kept_whole:
                log.note(kept_whole_note(file.path, pruner.kept_whole))
            if rewrite is None:
                continue
            if pruner.managed_size:
                log.warn(f"{shown(file.path)}: some other GPUs' code stays: {MANAGED_REASON}")
            if changes:
                temporary = changes.create(file.path)
                pruner.check(rewrite.write(pruner.image, temporary))
                copy_metadata(file.path, file.status, temporary)
                for path in file.paths[1:]:
                    changes.link(temporary, path)
        if file.status.st_nlink > len(file.paths):
            log.warn(
                f"{shown(file.path)}: its other hard links keep the old file, and so its space"
            )
        results.append(PrunedFile(file.path, before, rewrite.layout.size))
    return results
