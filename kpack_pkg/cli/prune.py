"""kpack-pkg prune"""

from __future__ import annotations

import argparse
from contextlib import nullcontext

from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console, counted, print_outcome_json, print_table, size
from kpack_pkg.cli.parser import Parser
from kpack_pkg.commands.prune.inputs import Input
from kpack_pkg.commands.prune.outcome import PruneOutcome
from kpack_pkg.commands.prune.run import prune
from kpack_pkg.installed.owners import owners_of
from kpack_pkg.settings import FrontEnd, Settings


def configure(parser: Parser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file or a tree, changed in place"
    )
    options.add_settings(parser, FrontEnd.PRUNE, {"exclude": "-X", "jobs": "-j"})
    parser.add_argument("--dry-run", action="store_true", help="give the saving and change nothing")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    settings = Settings.of(FrontEnd.PRUNE).given(args.settings)
    inputs = [Input(path) for path in args.paths]
    outcome = prune(inputs, settings, console, args.dry_run, owners_of)
    with nullcontext() if args.dry_run else console.after_change():
        if args.json:
            print_outcome_json(outcome, dry_run=args.dry_run)
        else:
            _print(outcome, args.dry_run)
    return 0


def _print(outcome: PruneOutcome, dry_run: bool) -> None:
    rows = [(item.path, item.original_size, item.new_size) for item in outcome.binaries]
    if outcome.removed:
        label = f"{counted(len(outcome.removed), 'file')} of other GPUs"
        rows.append((label, sum(item.original_size for item in outcome.removed), 0))
    if rows:
        rows.append(("all files", outcome.original_size, outcome.new_size))
        table = [(label, size(before), size(after)) for label, before, after in rows]
        print_table([(f"for {', '.join(outcome.gpus)}", "before", "after"), *table], "<>>")
    else:
        print("nothing to prune")
    if dry_run:
        print(f"dry run: nothing was changed; it would save {size(outcome.freed)}")
