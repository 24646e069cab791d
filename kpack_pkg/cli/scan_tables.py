"""What `scan` shows a person."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kpack_pkg.base.errors import shown
from kpack_pkg.cli.console import WIDTH, counted, print_table, size
from kpack_pkg.commands.scan.forecast import Forecast, LooseFile, forecast
from kpack_pkg.commands.scan.report import FileReport, ScanOptions
from kpack_pkg.commands.scan.totals import totals

_LONGEST_BAR = 24
_LARGEST_FILES = 10  # in a summary


def print_tables(
    reports: list[FileReport], options: ScanOptions, loose: Mapping[str, LooseFile]
) -> None:
    for report in reports:
        print(f"{shown(report.path)}: {report.format}, {size(report.size)}")
        _print_totals([report], options)
        for scanned in report.objects:
            if scanned.marker:
                _print_marker(scanned.marker)
            if scanned.target_agreement == "conflict":
                print(
                    f"  conflict: object {scanned.id} is labelled {shown(scanned.target or '')}, "
                    f"but was compiled for {scanned.payload_target}"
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


def print_summary(
    reports: list[FileReport], options: ScanOptions, loose: Mapping[str, LooseFile]
) -> None:
    """Print the largest files, the totals and the forecast, and every file that is at fault."""
    with_code = [report for report in reports if report.objects]
    # Bitcode is not decoded, and alone in a file it may as well be for a CPU.
    has_bitcode = any(report.objects[0].kind == "llvm-bitcode" for report in with_code)
    what = "device code or LLVM bitcode" if has_bitcode else "device code"
    print(f"{counted(len(with_code), 'file')} with {what}; --no-summary shows each")
    largest = sorted(with_code, key=lambda report: -report.size)[:_LARGEST_FILES]
    if largest:
        rows = [(report.path, size(report.size)) for report in largest]
        print_table([("largest", "size"), *rows], "<>", "  ", paths=0)
        print()
        _print_totals(reports, options)
    for report in reports:
        if report.discovery != "complete":
            print(f"{shown(report.path)}: {shown('; '.join(report.limitations))}")
    print()
    _print_forecast(forecast(reports, loose))


def _print_totals(reports: list[FileReport], options: ScanOptions) -> None:
    selected = {
        scanned.target or "-"
        for report in reports
        for scanned in report.objects
        if options.selects(scanned)
    }
    rows = {key: total for key, total in totals(reports).items() if key[0] in selected}
    if not rows:
        return
    table = [["target", "kind", "objects", "kernels", "stored", "code", "debug"]]
    for (target, kind), total in rows.items():
        counts = str(total.objects), str(total.kernels)
        sizes = size(round(total.stored)), size(total.decoded)
        debug = "-" if total.debug is None else f"{total.debug / (total.decoded or 1):.0%}"
        table.append([target, kind, *counts, *sizes, debug])
    if not options.kernels:
        table = [row[:3] + row[4:] for row in table]

    used = sum(2 + max(map(len, column)) for column in zip(*table))
    room = min(_LONGEST_BAR, WIDTH - used - 2)
    largest = max(total.decoded for total in rows.values()) or 1
    lengths = (min(max(1, round(room * total.decoded / largest)), room) for total in rows.values())
    for row, length in zip(table, [0, *lengths]):
        row.append("#" * length)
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
        print_table([("resolves", "wrappers", "code", "archive"), *rows], "<>><", "  ", paths=3)
    else:
        print("  no target resolves: its archives are not here")
    if marker["absent"]:
        print(f"  also built for {shown(', '.join(marker['absent']))}")
    for problem in marker["unreadable_archives"]:
        print(f"  note: {shown(problem)}")


def _print_kernels(report: FileReport) -> None:
    if not report.kernels:
        return
    targets = {scanned.id: scanned.target or "-" for scanned in report.objects}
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


def _print_forecast(saving: Forecast) -> None:
    whole, shed = saving
    if not any(n > 0 for n in shed.values()):
        return
    print(f"of {size(whole)}, a one-GPU install of split packages would shed about:")
    rows = [(name, size(max(n, 0)), f"{max(n, 0) / whole:.0%}") for name, n in shed.items()]
    print_table(rows, "<>>", "  ")
    print("That counts other GPUs' code and loose kernel files, the debug information in")
    print("its own code, and the compression of the rest, which is estimated from a sample.")
