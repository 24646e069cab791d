"""kpack-pkg offload"""

from __future__ import annotations

import argparse
import os
from collections import Counter
from contextlib import nullcontext

from kpack_pkg.base.errors import shown
from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console, counted, print_outcome_json, print_table, size
from kpack_pkg.cli.parser import Parser
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_build.gain import WORTHWHILE_BYTES, Gain
from kpack_pkg.settings import FrontEnd, Settings
from kpack_pkg.split.job import offload
from kpack_pkg.split.outcome import Outcome
from kpack_pkg.split.request import tree_request


def configure(parser: Parser) -> None:
    parser.add_argument("tree", metavar="TREE", help="a staged install tree, changed in place")
    parser.add_argument("--name", required=True, help="archives are called NAME_<processor>.kpack")
    parser.add_argument(
        "-d",
        "--output-dir",
        metavar="OUT",
        help="put each processor's files under OUT/<processor>/ (default: into TREE)",
    )
    options.add_settings(parser, FrontEnd.OFFLOAD, {"exclude": "-X", "jobs": "-j"})
    parser.add_argument("--dry-run", action="store_true", help="show the plan and change nothing")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    settings = Settings.of(FrontEnd.OFFLOAD).with_values(args.settings)
    request = tree_request(args.tree, args.name, settings, args.output_dir)
    outcome = offload(request, console, args.dry_run)
    with nullcontext() if args.dry_run else console.after_change():
        if args.json:
            print_outcome_json(outcome, dry_run=args.dry_run)
        else:
            print_outcome(outcome, args.dry_run)
    return 0


def print_outcome(outcome: Outcome, dry_run: bool = False) -> None:
    rows: list[tuple[str, str, str]] = []
    if outcome.binaries:
        rows.append(("binary", "before", "after"))
        rows += ((b.path, size(b.original_size), size(b.new_size)) for b in outcome.binaries)
        rows.append(("archive", "code", "size"))
        rows += (
            (os.path.basename(a.path), size(a.original_size), size(a.size) if a.size else "-")
            for a in (*outcome.archives, *outcome.debug_archives)
        )
        print_table(rows, "<>>")
    loose = Counter(file.processor for file in outcome.loose_files)
    for processor in sort_names(loose):
        print(f"{processor}: {counted(loose[processor], 'loose kernel file')}")
    for path in outcome.repaired:
        print(f"{shown(path)}: {'needs repair' if dry_run else 'repaired'}")
    if outcome.bridged:
        binaries = counted(len(outcome.bridged), "binary", "binaries")
        print(f"the bridge {'would be' if dry_run else 'is'} attached to {binaries}")
    if not (rows or loose or outcome.repaired or outcome.bridged):
        print("no device code to move")
    if dry_run:
        print("dry run: nothing was changed")


def report_gain(gain: Gain | None, console: Console) -> None:
    """Tell a packager what the split of one host was worth."""
    if gain is None:
        return
    one_gpu = " to ".join(dict.fromkeys([size(gain.one_gpu_least), size(gain.one_gpu_most)]))
    console.note(
        f"{gain.host} installs {size(gain.fat)} when fat, {size(gain.every_gpu)} with every GPU, "
        f"and {one_gpu} with one"
    )
    if gain.best_saving < WORTHWHILE_BYTES:
        saving = f"at most {size(gain.best_saving)}" if gain.best_saving > 0 else "nothing"
        console.warn(
            f"{gain.host} gains {gain.new_packages} packages to save {saving}; "
            "consider leaving it fat"
        )
