"""Scan files and trees, reading only."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from kpack_pkg.errors import KpackError, blame
from kpack_pkg.inventory.report import QUICK_BYTES, FileReport, Options
from kpack_pkg.inventory.walker import Walker
from kpack_pkg.offload.tree import list_tree
from kpack_pkg.region import open_region, sha256


def scan(paths: Sequence[str], options: Options) -> list[list[FileReport]]:
    """The reports for each of `paths`. Of a folder, only the files with something to report."""
    for path in paths:
        with blame(path):
            os.stat(path)
    folders = [path for path in paths if os.path.isdir(path)]
    results = []
    for path in paths:
        reports = []
        for name, binary, roots in _files(path, folders):
            named = name == path
            report = _scan_file(name, options, binary, roots, named)
            if report.objects or report.discovery != "complete" or named:
                reports.append(report)
                options = options._replace(  # the limits are on the whole report
                    max_objects=options.max_objects - len(report.objects),
                    max_kernels=options.max_kernels - len(report.kernels),
                )
        results.append(reports)
    return results


def _files(path: str, folders: list[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each file, with the place and the roots from which its marker would be resolved."""
    if path not in folders:
        yield path, os.path.realpath(path), ["/"]
        return
    roots = list(dict.fromkeys([path, *folders]))
    for name in list_tree(path).files:
        yield os.path.join(path, name), name, roots


def _scan_file(
    path: str, options: Options, binary: str, roots: list[str], named: bool
) -> FileReport:
    report = FileReport(path)
    try:
        region = open_region(path)
        report.size = region.size
        Walker(report, options, binary, roots).walk(region)
        if options.hash_files and (report.objects or named):
            if options.kernels or region.size <= QUICK_BYTES:
                report.sha256 = sha256(region.chunks()).hex()
            else:
                report.limitations.append("only --kernels hashes a file this large")
    except (KpackError, OSError) as error:
        report.discovery = "partial"
        report.limitations.append(getattr(error, "strerror", None) or str(error))
    return report
