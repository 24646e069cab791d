"""What a run did, or in a dry run would do. The fields are also the keys of `offload --json`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.offload.plan import Plan
from kpack_pkg.targets import sort_names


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


def describe(plan: Plan, warnings: Sequence[str], written: bool) -> Outcome:
    request = plan.request
    binaries = (
        BinaryResult(
            binary.file.path,
            binary.file.paths[1:],
            binary.file.status.st_size,
            binary.rewrite.layout.size,
            len(binary.code),
            sort_names(target for code in binary.code for target in code.entries),
        )
        for binary in plan.fat
    )
    archives = []
    for processor, targets, _, objects in plan.archives:
        path = os.path.join(request.device_root(processor), request.archive_name(processor))
        size = os.path.getsize(path) if written else None
        raw = sum(found.size for found in objects)
        archives.append(ArchiveResult(path, processor, targets, len(objects), raw, size))
    return Outcome(
        tuple(binaries),
        tuple(archives),
        tuple(LooseResult(*item) for item in sorted(plan.loose.items())),
        tuple(repair.file.path for repair in plan.repairs),
        tuple(SkippedResult(item.file.path, item.reason) for item in plan.skipped),
        tuple(warnings),
    )
