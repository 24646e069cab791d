"""Scan files and trees, reading only."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from kpack_pkg.base.errors import KpackError, blame
from kpack_pkg.commands.scan.report import QUICK_BYTES, FileReport, ScanOptions
from kpack_pkg.commands.scan.walker import Walker
from kpack_pkg.device_code.loader import Loader
from kpack_pkg.fs.region import open_region, sha256
from kpack_pkg.fs.tree import list_tree


def scan(paths: Sequence[str], options: ScanOptions) -> list[list[FileReport]]:
    """Return the reports for each of `paths`. A folder has none for files without device code."""
    for path in paths:
        with blame(path):
            os.stat(path)
    folders = [path for path in paths if os.path.isdir(path)]
    results, system = [], Loader(["/"])
    for path in paths:
        reports = []
        for name, binary, loader in _files(path, folders, system):
            named = name == path
            report = _scan_file(name, options, binary, loader, named)
            if report.objects or report.discovery != "complete" or named:
                reports.append(report)
                options = options._replace(  # the limits are on the whole report
                    max_objects=options.max_objects - len(report.objects),
                    max_kernels=options.max_kernels - len(report.kernels),
                )
        results.append(reports)
    return results


def _files(path: str, folders: list[str], system: Loader) -> Iterator[tuple[str, str, Loader]]:
    """Yield each file, with the place and the loader from which its marker would be resolved."""
    if path not in folders:
        yield path, os.path.realpath(path), system
        return
    loader = Loader(list(dict.fromkeys([path, *folders])))
    for name in list_tree(path).files:
        yield os.path.join(path, name), name, loader


def _scan_file(
    path: str, options: ScanOptions, binary: str, loader: Loader, named: bool
) -> FileReport:
    report = FileReport(path)
    try:
        region = open_region(path)
        report.size = region.size
        Walker(report, options, binary, loader).walk(region)
        if options.hash_files and (report.objects or named):
            if options.kernels or region.size <= QUICK_BYTES:
                report.sha256 = sha256(region.chunks()).hex()
            else:
                report.limitations.append("only --kernels hashes a file this large")
    except (KpackError, OSError) as error:
        report.discovery = "partial"
        report.limitations.append(getattr(error, "strerror", None) or str(error))
    return report
