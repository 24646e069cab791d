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
    for found in report.objects:
        ratio = ratios.get(found.parent, 1.0)
        ratios[found.id] = ratio * found.size / found.decoded_size if found.decoded_size else ratio
        place = found.parent, found.offset  # an archive's entries may share their bytes
        if found.kind in (*DECODED, *NAMED_ONLY) and found.size and found.inspection != "malformed":
            yield found, 0 if place in seen else found.size * ratio
            seen.add(place)


def totals(reports: Iterable[FileReport]) -> dict[tuple[str, str], Total]:
    """(target, kind) -> total, oldest GPU first."""
    found: dict[tuple[str, str], Total] = {}
    for report in reports:
        kernels = Counter(kernel["object_id"] for kernel in report.kernels)
        # What was not expanded is taken to have the same share of debug information as the rest.
        seen = [code for code in report.objects if code.debug_size is not None]
        share = sum(c.debug_size or 0 for c in seen) / (sum(c.decoded_size for c in seen) or 1)
        for code, stored in _code(report):
            total = found.setdefault((code.target or "-", code.kind), Total())
            total.objects += 1
            total.kernels += kernels[code.id]
            total.decoded += code.decoded_size
            total.stored += stored
            if seen and code.kind == "amdgpu":
                guess = round(code.decoded_size * share)
                debug = guess if code.debug_size is None else code.debug_size
                total.debug = (total.debug or 0) + debug
    order = sort_names(target for target, _ in found)
    return dict(sorted(found.items(), key=lambda item: (order.index(item[0][0]), item[0][1])))
