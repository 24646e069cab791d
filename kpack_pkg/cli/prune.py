"""kpack-pkg prune"""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from contextlib import nullcontext

from kpack_pkg.base.errors import shown
from kpack_pkg.cli import options
from kpack_pkg.cli.console import (
    WIDTH,
    Console,
    counted,
    print_outcome_json,
    print_table,
    shortened,
    size,
)
from kpack_pkg.cli.new_packages import print_install_commands
from kpack_pkg.cli.parser import Parser
from kpack_pkg.commands.prune.copies import prune_copies
from kpack_pkg.commands.prune.inputs import inputs_from
from kpack_pkg.commands.prune.outcome import PrunedFile, PruneOutcome, Remainder
from kpack_pkg.commands.prune.run import prune
from kpack_pkg.installed.owners import owners_of
from kpack_pkg.settings import FrontEnd, Settings

_INDENT = " " * len("  999.9 MB  ")
_PATHS_SHOWN = 3  # for each kind of code that remains


def configure(parser: Parser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="a file or a tree; with -d, a wheel or a package too",
    )
    parser.add_argument(
        "-d", "--output-dir", metavar="OUT", help="write smaller copies here, and change no input"
    )
    parser.add_argument(
        "--root", metavar="DIR", help="an unpacked image, within which paths and links are resolved"
    )
    options.add_settings(parser, FrontEnd.PRUNE, {"exclude": "-X", "jobs": "-j"})
    parser.add_argument("--dry-run", action="store_true", help="give the saving and change nothing")
    parser.add_argument("--list", action="store_true", help="name every file that changes or goes")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    settings = Settings.of(FrontEnd.PRUNE).with_values(args.settings)
    inputs = inputs_from(args.paths, args.root)
    if args.output_dir is None:
        outcome = prune(inputs, settings, console, args.dry_run, owners_of)
    else:
        outcome = prune_copies(inputs, args.output_dir, settings, console, args.dry_run)
    with nullcontext() if args.dry_run else console.after_change():
        if args.json:
            print_outcome_json(outcome, dry_run=args.dry_run)
            return 0
        if args.list:
            _print_list(outcome)
        _print_sizes(outcome)
        _print_outputs(outcome.outputs, args.output_dir)
        _print_saving(outcome, args.dry_run)
        _print_remains(outcome.remains)
    return 0


def _print_list(outcome: PruneOutcome) -> None:
    for path in outcome.rewritten:
        print(f"rewrite {shown(path)}")
    for file in outcome.removed:
        print(f"remove {shown(file.path)}")
    for folder in outcome.removed_folders:
        print(f"remove {shown(folder)}/")


def _print_sizes(outcome: PruneOutcome) -> None:
    rows = [(binary.path, binary.original_size, binary.new_size) for binary in outcome.binaries]
    if outcome.removed:
        label = f"{counted(len(outcome.removed), 'file')} of other GPUs"
        rows.append((label, sum(file.original_size for file in outcome.removed), 0))
    if not rows:
        print("nothing to prune")
        return
    rows.append(("all files", outcome.original_size, outcome.new_size))
    _print_before_and_after(f"for {', '.join(outcome.gpus)}", rows)


def _print_outputs(outputs: Sequence[PrunedFile], folder: str) -> None:
    if outputs:
        print()
        rows = [(os.path.basename(path), old, new) for path, old, new in outputs]
        _print_before_and_after(f"in {folder}", rows)
        print_install_commands([file.path for file in outputs], folder)


def _print_before_and_after(title: str, rows: Sequence[tuple[str, int, int]]) -> None:
    cells = [(label, size(old), size(new)) for label, old, new in rows]
    print_table([(title, "before", "after"), *cells], "<>>", paths=0)


def _print_saving(outcome: PruneOutcome, dry_run: bool) -> None:
    if outcome.freed >= 0:
        saving = f"{'it would save' if dry_run else 'saved'} {size(outcome.freed)}"
    else:
        saving = f"the disk {'would hold' if dry_run else 'holds'} {size(-outcome.freed)} more"
    if dry_run:
        print(f"dry run: nothing was changed; {saving}")
    elif outcome.binaries or outcome.removed:
        print(saving)
    if outcome.held_by_links:
        held = size(outcome.held_by_links)
        print(f"hard links from elsewhere, such as a cache, keep {held} of the old files")


def _print_remains(remains: Sequence[Remainder]) -> None:
    if remains:
        print("\nwhat remains, although no kept GPU needs it:")
    for remainder in remains:
        print(f"  {size(remainder.size):>8}  {remainder.kind}")
        for path in remainder.paths[:_PATHS_SHOWN]:
            print(_INDENT + shortened(path, WIDTH - len(_INDENT)))
        if len(remainder.paths) > _PATHS_SHOWN:
            print(f"{_INDENT}and {len(remainder.paths) - _PATHS_SHOWN} more, which --json names")
        if remainder.option:  # never shortened, since it is to be copied
            print(f"{_INDENT}to remove: {shown(remainder.option)}")
