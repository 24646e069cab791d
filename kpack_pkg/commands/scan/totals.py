"""Add a report up by target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kpack_pkg.commands.scan.code_objects import DECODED, NAMED_ONLY
from kpack_pkg.commands.scan.report import FileReport, ScannedObject
from kpack_pkg.gpu.targets import sort_names


@dataclass
class Total:
    objects: int = 0
    kernels: int = 0
    decoded: int = 0
    stored: float = 0  # inside a compressed bundle, in proportion
    debug: int | None = None  # of `decoded`; None if no object was looked into


def _code(report: FileReport) -> Iterator[tuple[ScannedObject, float]]:
    ratios: dict[str, float] = {}
    seen = set()
    for scanned in report.objects:
        ratio = ratios.get(scanned.parent, 1.0)
        ratios[scanned.id] = (
            ratio * scanned.size / scanned.decoded_size if scanned.decoded_size else ratio
        )
        place = scanned.parent, scanned.offset  # an archive's entries may share their bytes
        if (
            scanned.kind in (*DECODED, *NAMED_ONLY)
            and scanned.size
            and scanned.inspection != "malformed"
        ):
            yield scanned, 0 if place in seen else scanned.size * ratio
            seen.add(place)


def totals(reports: Iterable[FileReport]) -> dict[tuple[str, str], Total]:
    """Add up the code for each target and kind, with the oldest GPU first."""
    by_target: dict[tuple[str, str], Total] = {}
    for report in reports:
        kernels = Counter(kernel["object_id"] for kernel in report.kernels)
        # What was not expanded is taken to have the same share of debug information as the rest.
        seen = [code for code in report.objects if code.debug_size is not None]
        share = sum(c.debug_size or 0 for c in seen) / (sum(c.decoded_size for c in seen) or 1)
        for code, stored in _code(report):
            total = by_target.setdefault((code.target or "-", code.kind), Total())
            total.objects += 1
            total.kernels += kernels[code.id]
            total.decoded += code.decoded_size
            total.stored += stored
            if seen and code.kind == "amdgpu":
                guess = round(code.decoded_size * share)
                debug = guess if code.debug_size is None else code.debug_size
                total.debug = (total.debug or 0) + debug
    order = sort_names(target for target, _ in by_target)
    return dict(sorted(by_target.items(), key=lambda pair: (order.index(pair[0][0]), pair[0][1])))
