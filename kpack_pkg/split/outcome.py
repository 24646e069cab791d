"""What a run did, or in a dry run would do. The fields are also the keys of `offload --json`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.device_code.contents import ArchiveContents
from kpack_pkg.elf.rewrite import Rewrite
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.split.plan import Plan


class BinaryResult(NamedTuple):
    path: str
    hard_links: tuple[str, ...]
    original_size: int
    new_size: int
    wrappers: int
    targets: tuple[str, ...]


class ArchiveResult(NamedTuple):
    path: str
    processor: str
    targets: tuple[str, ...]
    code_objects: int
    original_size: int
    size: int | None  # unknown in a dry run


class LooseResult(NamedTuple):
    path: str
    processor: str


class SkippedResult(NamedTuple):
    path: str
    reason: str


class Outcome(NamedTuple):
    binaries: tuple[BinaryResult, ...]
    archives: tuple[ArchiveResult, ...]
    loose_files: tuple[LooseResult, ...]
    repaired: tuple[str, ...]
    skipped: tuple[SkippedResult, ...]
    warnings: tuple[str, ...]
    bridged: tuple[str, ...] = ()
    debug_archives: tuple[ArchiveResult, ...] = ()


def describe(
    plan: Plan, rewrites: Sequence[Rewrite], warnings: Sequence[str], written: bool
) -> Outcome:
    sizes = {change.file.path: new.layout.size for change, new in zip(plan.changes, rewrites)}
    binaries = []
    for binary in plan.survey.fat:
        path, *links = binary.file.paths
        targets = sort_names(target for objects in binary.code for target in objects)
        before, wrappers = binary.file.status.st_size, len(binary.code)
        binaries.append(
            BinaryResult(
                path=path,
                hard_links=tuple(links),
                original_size=before,
                new_size=sizes[path],
                wrappers=wrappers,
                targets=targets,
            )
        )

    def archive(contents: ArchiveContents, path: str) -> ArchiveResult:
        return ArchiveResult(
            path=path,
            processor=contents.processor,
            targets=contents.targets,
            code_objects=len(contents.objects),
            original_size=sum(source.size for source in contents.objects),
            size=os.path.getsize(path) if written else None,
        )

    request = plan.request
    return Outcome(
        binaries=tuple(binaries),
        archives=tuple(archive(c, request.archive_path(c.processor)) for c in plan.archives),
        debug_archives=tuple(
            archive(c, request.debug_path(c.processor)) for c in plan.debug_archives
        ),
        loose_files=tuple(LooseResult(*entry) for entry in sorted(plan.loose.items())),
        repaired=tuple(file.path for file in plan.repairs),
        skipped=tuple(
            SkippedResult(entry.file.path, entry.reason) for entry in plan.survey.skipped
        ),
        warnings=tuple(warnings),
        bridged=tuple(change.file.path for change in plan.changes if change.attach),
    )
