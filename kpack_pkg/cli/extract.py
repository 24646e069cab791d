"""kpack-pkg extract"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack

from kpack_pkg.base.errors import KpackError, UsageError, blame, shown
from kpack_pkg.cli import output
from kpack_pkg.cli.console import Console, counted
from kpack_pkg.formats.archive import Archive, Row
from kpack_pkg.formats.marker import split_key
from kpack_pkg.fs.atomic import replacing
from kpack_pkg.fs.region import open_region
from kpack_pkg.hip.stub import is_stub

_DEFAULT_NAME = "{name}.{index}.{arch}.hsaco"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", metavar="ARCHIVE", help="a .kpack file")
    parser.add_argument(
        "binary", nargs="?", metavar="BINARY", help="as `list` shows it; #n may be left off"
    )
    parser.add_argument("arch", nargs="?", metavar="ARCH", help="a target, such as gfx90a:xnack-")
    parser.add_argument("--all", action="store_true", help="write every code object")
    parser.add_argument("--target", metavar="ARCH", help="with --all: only this target's")
    output.add_options(parser)


def run(args: argparse.Namespace, console: Console) -> int:
    if args.all and args.binary:
        raise UsageError("--all takes no BINARY or ARCH; choose a target with --target")
    if not args.all and (args.arch is None or args.target):
        raise UsageError("give either BINARY and ARCH, or --all")
    settings = output.Output.of(args)
    with blame(args.archive):
        region = open_region(args.archive)
        archive = Archive(region)
        if args.all:
            rows = _of_target(archive, args.target)
        else:
            rows = [archive.find(args.binary, args.arch)]
        rows = _without_stubs(rows, console)

    def chunks(row: Row) -> Iterator[bytes]:
        with blame(f"{args.archive}: {row.key} for {row.target}"):
            yield from archive.stream(region, row)

    if settings.file == "-" and not args.all:
        sys.stdout.buffer.writelines(chunks(rows[0]))
        return 0
    paths = _paths(settings, rows, args.archive)
    with ExitStack() as renames:  # all files appear together, or none does
        for path, row in paths.items():
            temporary = renames.enter_context(replacing(path))
            with open(temporary, "wb") as file:
                file.writelines(chunks(row))
    with console.after_change():
        for path, row in paths.items():
            print(f"{shown(path)}: {row.size} bytes")
    return 0


def _without_stubs(rows: list[Row], console: Console) -> list[Row]:
    code = [row for row in rows if not is_stub(row.size)]
    if rows and not code:
        raise KpackError("that code was pruned away before the split, and only a stub is left")
    if len(code) < len(rows):
        console.warn(f"not written: {counted(len(rows) - len(code), 'stub')} that prune left")
    return code


def _of_target(archive: Archive, target: str | None) -> list[Row]:
    rows = archive.rows()
    chosen = [row for row in rows if target in (None, row.target, row.target.split(":")[0])]
    if target and not chosen:
        held = ", ".join(sorted({row.target for row in rows}))
        raise KpackError(f"it has no code for {shown(target)}; it has: {shown(held)}")
    return chosen


def _paths(settings: output.Output, rows: list[Row], archive: str) -> dict[str, Row]:
    paths: dict[str, Row] = {}
    names = {split_key(row.key)[0] for row in rows}
    short = len({os.path.basename(name) for name in names}) == len(names)
    for row in rows:
        name, index = split_key(row.key)
        name = os.path.basename(name) if short else name
        path = settings.path(_DEFAULT_NAME, name, row.target, max(index, 0))
        output.refuse_overwriting(path, [archive])
        other = paths.setdefault(os.path.normpath(path), row)
        if other is not row:
            raise KpackError(
                f"{shown(path)}: both {shown(other.key)} for {shown(other.target)} and "
                f"{shown(row.key)} for {shown(row.target)} would be written there; "
                "put {name}, {index} and {arch} in -o"
            )
    return paths
