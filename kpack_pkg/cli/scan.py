"""kpack-pkg scan"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.cli import options, output
from kpack_pkg.cli.console import Console
from kpack_pkg.cli.scan_tables import print_summary, print_tables
from kpack_pkg.commands.scan.forecast import LooseFile, loose_files
from kpack_pkg.commands.scan.report import FileReport, ScanOptions
from kpack_pkg.commands.scan.run import scan
from kpack_pkg.fs.atomic import replacing
from kpack_pkg.gpu.option import expand_names
from kpack_pkg.package_files.arguments import opened

_MANY_FILES = 20
_LIMITS = {
    "max_object_bytes": "decode no object that is larger",
    "max_objects": "report no more objects",
    "max_kernels": "report no more kernels",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a file, a tree, a wheel, or a .deb, .rpm or .changes",
    )
    parser.add_argument(
        "--kernels", action="store_true", help="decode the selected objects and list their kernels"
    )
    parser.add_argument(
        "--target",
        action="append",
        default=[],
        metavar="T",
        help="select the objects of this target or processor",
    )
    parser.add_argument(
        "--object",
        action="append",
        default=[],
        metavar="ID",
        help="select this object and those inside it",
    )
    parser.add_argument(
        "-s",
        "--summary",
        action=argparse.BooleanOptionalAction,
        help=f"give only totals and the largest files, as by default past {_MANY_FILES} files",
    )
    parser.add_argument("--json", action="store_true", help="report as JSON")
    output.add_options(parser)
    for name, meaning in _LIMITS.items():
        parser.add_argument(
            "--" + name.replace("_", "-"),
            type=options.positive,
            default=getattr(ScanOptions(), name),
            metavar="N",
            help=f"{meaning} (default: %(default)s)",
        )


def run(args: argparse.Namespace, console: Console) -> int:
    targets = expand_names(args.target, console)
    limits = {name: getattr(args, name) for name in _LIMITS}
    chosen = ScanOptions(
        args.kernels, targets, args.object, hash_files=args.json, samples=not args.json, **limits
    )
    destinations = _destinations(args, targets)
    results = _scan(args.paths, chosen)
    everything = [report for result in results for report in result.reports]
    _check_selection(everything, chosen, console)
    grouped: dict[str | None, _Result] = {}
    for destination, result in zip(destinations, results):
        joined = grouped.setdefault(destination, _Result([], {}))
        joined.reports.extend(result.reports)
        joined.loose.update(result.loose)
    for destination, result in grouped.items():
        if destination is None:
            _print(result, chosen, args)
            continue
        output.refuse_overwriting(
            destination, [*args.paths, *(report.path for report in everything)]
        )
        with (
            replacing(destination) as temporary,
            open(temporary, "w", encoding="utf-8") as file,
            redirect_stdout(file),
        ):
            _print(result, chosen, args)
        console.note(f"wrote {shown(destination)}")
    damaged = [report for report in everything if report.discovery != "complete"]
    for report in damaged:
        console.error(f"{shown(report.path)}: could not be read in full; see the report")
    return int(bool(damaged))


class _Result(NamedTuple):
    reports: list[FileReport]
    loose: dict[str, LooseFile]


def _scan(paths: Sequence[str], chosen: ScanOptions) -> list[_Result]:
    """Scan each of `paths`. A file in a package is named as if that were a folder."""
    results = [_Result([], {}) for _ in paths]
    with opened(paths, everything=True) as inputs:
        for position, path, reports in zip(
            inputs.origins, inputs.paths, scan(inputs.paths, chosen)
        ):
            results[position].reports.extend(reports)
            if chosen.samples:
                results[position].loose.update((inputs.label(n), f) for n, f in loose_files(path))
            if inputs.files:
                for report in reports:
                    report.relabel(inputs.label)
    return results


def _destinations(args: argparse.Namespace, targets: Sequence[str]) -> list[str | None]:
    settings = output.Output.of(args)
    if settings.file == "-" or not any(settings):
        return [None] * len(args.paths)
    default = "{name}.scan.json" if args.json else "{name}.scan.txt"
    names = (os.path.basename(os.path.abspath(path)) for path in args.paths)
    arch = "+".join(targets) or "all"
    return [settings.path(default, name, arch, index) for index, name in enumerate(names)]


def _check_selection(reports: list[FileReport], chosen: ScanOptions, console: Console) -> None:
    objects = [scanned for report in reports for scanned in report.objects]
    if missing := set(chosen.objects) - {scanned.id for scanned in objects}:
        raise KpackError(f"no object has the id {shown(min(missing))}; `scan --json` lists the ids")
    for target in chosen.targets:
        if not any(map(ScanOptions(targets=[target]).selects, objects)):
            console.warn(f"no object has the target {shown(target)}")


def _print(result: _Result, chosen: ScanOptions, args: argparse.Namespace) -> None:
    asks_for_details = chosen.kernels or chosen.objects
    is_long = len(result.reports) > _MANY_FILES and not asks_for_details
    if args.json:
        _print_json(result.reports)
    elif args.summary or (args.summary is None and is_long):
        print_summary(result.reports, chosen, result.loose)
    else:
        print_tables(result.reports, chosen, result.loose)


def _print_json(reports: Sequence[FileReport]) -> None:
    """Print one object or kernel a line, so that a large report never has to be one string."""
    print('{"schema": 1, "files": [')
    for number, report in enumerate(reports, 1):
        apart = ("objects", "kernels", "sample")
        rest = {key: value for key, value in vars(report).items() if key not in apart}
        print(json.dumps(rest)[:-1], end="")
        for key, entries in (
            ("objects", list(map(vars, report.objects))),
            ("kernels", report.kernels),
        ):
            print(f',\n "{key}": [', end="")
            for index, entry in enumerate(entries):
                print("," if index else "", json.dumps(entry), sep="\n  ", end="")
            print("]", end="")
        print("}," if number < len(reports) else "}")
    print("]}")
