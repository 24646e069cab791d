"""What `scan` shows a person."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kpack_pkg.base.errors import shown
from kpack_pkg.cli.console import counted, print_table, size
from kpack_pkg.commands.scan.forecast import Forecast, LooseFile, forecast
from kpack_pkg.commands.scan.report import FileReport, ScanOptions
from kpack_pkg.commands.scan.totals import totals

_BAR = 24


def print_tables(
    reports: list[FileReport], options: ScanOptions, loose: Mapping[str, LooseFile]
) -> None:
    for report in reports:
        print(f"{shown(report.path)}: {report.format}, {size(report.size)}")
        _print_totals([report], options)
        for found in report.objects:
            if found.marker:
                _print_marker(found.marker)
            if found.target_agreement == "conflict":
                print(
                    f"  conflict: object {found.id} is labelled {shown(found.target or '')}, "
                    f"but was compiled for {found.payload_target}"
                )
        _print_kernels(report)
        for limitation in report.limitations:
            print(f"  note: {shown(limitation)}")
        if not report.objects and report.discovery == "complete":
            print("  no device code")
        print()
    if not reports:
        print("no device code")
    if len(reports) > 1 and totals(reports):
        print(f"total of {counted(len(reports), 'file')}")
        _print_totals(reports, options)
        print()
    _print_forecast(forecast(reports, loose))


def _print_totals(reports: list[FileReport], options: ScanOptions) -> None:
    selected = {
        found.target or "-"
        for report in reports
        for found in report.objects
        if options.selects(found)
    }
    rows = {key: total for key, total in totals(reports).items() if key[0] in selected}
    if not rows:
        return
    largest = max(total.decoded for total in rows.values()) or 1
    table: list[list[object]] = [
        ["target", "kind", "objects", "kernels", "stored", "code", "debug", ""]
    ]
    for (target, kind), total in rows.items():
        bar = "#" * max(1, round(_BAR * total.decoded / largest))
        sizes = size(round(total.stored)), size(total.decoded)
        debug = "-" if total.debug is None else f"{total.debug / (total.decoded or 1):.0%}"
        table.append([target, kind, total.objects, total.kernels, *sizes, debug, bar])
    if not options.kernels:
        table = [row[:3] + row[4:] for row in table]
    print_table(table, "<<" + ">" * (len(table[0]) - 3) + "<", "  ")


def _print_marker(marker: dict[str, Any]) -> None:
    wrappers = marker["wrappers"]
    if marker["state"] != "split":
        print(
            f"  not offloaded: no wrapper points at its marker for {shown(marker['kernel_name'])}"
        )
        return
    print(f"  offloaded as {shown(marker['kernel_name'])}, {counted(wrappers, 'wrapper')}")
    if marker["bridge"]:
        print("  loads its code through the bridge, libhipkpack")
    for path in marker["kpack_search_paths"]:
        print(f"  searches {shown(path)}")
    rows = [
        (row["target"], f"{row['wrappers']} of {wrappers}", size(row["bytes"]), row["archive"])
        for row in marker["resolves"]
    ]
    if rows:
        print_table([("resolves", "wrappers", "code", "archive"), *rows], "<>><", "  ")
    else:
        print("  no target resolves: its archives are not here")
    if marker["absent"]:
        print(f"  also built for {shown(', '.join(marker['absent']))}")
    for problem in marker["unreadable_archives"]:
        print(f"  note: {shown(problem)}")


def _print_kernels(report: FileReport) -> None:
    if not report.kernels:
        return
    targets = {found.id: found.target or "-" for found in report.objects}
    numbers = ("sgpr_count", "vgpr_count", "lds_bytes", "scratch_bytes")
    rows: list[tuple[object, ...]] = [
        ("object", "target", "args", "sgpr", "vgpr", "lds", "scratch", "kernel")
    ]
    for kernel in report.kernels:
        arguments = len(kernel["arguments"]) if "arguments" in kernel else "-"
        values = ("-" if kernel.get(key) is None else kernel[key] for key in numbers)
        identity = kernel["object_id"]
        rows.append((identity, targets[identity], arguments, *values, kernel["name"]))
    print()
    print_table(rows, "<<>>>>><", "  ")


def _print_forecast(found: Forecast) -> None:
    whole, shed = found
    if not any(n > 0 for n in shed.values()):
        return
    print(f"of {size(whole)}, a one-GPU install of split packages would shed about:")
    rows = [(name, size(max(n, 0)), f"{max(n, 0) / whole:.0%}") for name, n in shed.items()]
    print_table(rows, "<>>", "  ")
    print("That counts other GPUs' code and loose kernel files, the debug information in its own")
    print("code, and the compression of the rest, which is estimated from a sample.")
