"""kpack-pkg repack"""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import PurePath

from kpack_pkg.base.errors import shown
from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console, print_outcome_json, print_table, size
from kpack_pkg.cli.parser import Parser
from kpack_pkg.commands.repack.run import RepackOutcome, repack
from kpack_pkg.settings import FrontEnd, Settings


def configure(parser: Parser) -> None:
    parser.add_argument("packages", nargs="+", metavar="PACKAGE", help="a .deb, .rpm or .changes")
    parser.add_argument(
        "-d", "--output-dir", required=True, metavar="OUT", help="write the new packages here"
    )
    options.add_settings(parser, FrontEnd.REPACK, {"exclude": "-X", "jobs": "-j"})
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    settings = Settings.of(FrontEnd.REPACK).given(args.settings)
    outcome = repack(args.packages, args.output_dir, settings, console)
    with console.after_change():
        if args.json:
            print_outcome_json(outcome)
        else:
            _print(outcome, args.output_dir)
    return 0


def _print(outcome: RepackOutcome, folder: str) -> None:
    if not outcome.repacked:
        print("nothing to repack")
        return
    rows = []
    for item in outcome.repacked:
        rows.append((os.path.basename(item.path), item.size, item.installed_size))
        rows += ((f"  {new.name}", new.size, new.installed_size) for new in item.packages)
    needed = [new for item in outcome.repacked for new in item.packages if not new.is_debug]
    for label, own in (("before", outcome.repacked), ("after, without debug packages", needed)):
        rows.append((label, sum(p.size for p in own), sum(p.installed_size for p in own)))
    table = [(label, size(download), size(installed)) for label, download, installed in rows]
    print_table([("", "download", "installed"), *table], "<>>")
    for ending, manager in (("deb", "apt"), ("rpm", "dnf")):
        files = [os.path.basename(new.path) for new in needed if new.path.endswith(f".{ending}")]
        if files:
            places = (os.path.join(".", PurePath(folder, name)) for name in files)
            print("to install them, run:", shown(shlex.join([manager, "install", *places])))
    if any(new.path.endswith(".deb") for new in needed):
        print("'apt upgrade' will hold back their next official version; use 'apt full-upgrade'.")
    if outcome.also_needed:
        print(
            f"They also need {' and '.join(outcome.also_needed)}. Unless your distribution offers "
            "the bridge, run 'make deb' or 'make rpm' in the source of kpack-pkg, and add its "
            "packages from dist/."
        )
