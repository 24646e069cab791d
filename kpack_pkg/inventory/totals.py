"""Add a report up by target, and work out what a split would save."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kpack_pkg.gpus import GENERIC_OF
from kpack_pkg.inventory.code_objects import DECODED, NAMED_ONLY
from kpack_pkg.inventory.report import FileReport, ScannedObject
from kpack_pkg.targets import sort_names


@dataclass
class Total:
    objects: int = 0
    kernels: int = 0
    decoded: int = 0
    stored: float = 0  # inside a compressed bundle, in proportion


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
        for code, stored in _code(report):
            total = found.setdefault((code.target or "-", code.kind), Total())
            total.objects += 1
            total.kernels += kernels[code.id]
            total.decoded += code.decoded_size
            total.stored += stored
    order = sort_names(target for target, _ in found)
    return dict(sorted(found.items(), key=lambda item: (order.index(item[0][0]), item[0][1])))


def savings(reports: Iterable[FileReport]) -> dict[str, int]:
    """processor -> the stored bytes of AMD code that a machine with that GPU has no use for."""
    stored: Counter[str] = Counter()
    for (target, kind), total in totals(reports).items():
        if kind == "amdgpu" and target != "-":
            stored[target.split(":")[0]] += round(total.stored)
    everything = sum(stored.values())
    return {
        name: everything - size - stored[GENERIC_OF.get(name, "")] for name, size in stored.items()
    }
