"""kpack-pkg repack"""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Sequence

from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console, print_outcome_json, print_table, size
from kpack_pkg.cli.new_packages import print_install_commands
from kpack_pkg.cli.parser import Parser
from kpack_pkg.commands.repack.run import Repacked, RepackOutcome, repack
from kpack_pkg.package_files.original import WrittenPackage
from kpack_pkg.settings import FrontEnd, Settings


def configure(parser: Parser) -> None:
    parser.add_argument("packages", nargs="+", metavar="PACKAGE", help="a .deb, .rpm or .changes")
    parser.add_argument(
        "-d", "--output-dir", required=True, metavar="OUT", help="write the new packages here"
    )
    options.add_settings(parser, FrontEnd.REPACK, {"exclude": "-X", "jobs": "-j"})
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    settings = Settings.of(FrontEnd.REPACK).with_values(args.settings)
    outcome = repack(args.packages, args.output_dir, settings, console)
    with console.after_change():
        if args.json:
            print_outcome_json(outcome)
        else:
            _print(outcome, args.output_dir)
    return 0


def _print(outcome: RepackOutcome, folder: str) -> None:
    if outcome.repacked:
        _print_sizes(outcome.repacked)
    else:
        print("nothing to repack")
    if outcome.loose_saving:
        print(
            "Loose kernel files stay in their package for every GPU.\nWith --gpu, at least "
            f"{size(outcome.loose_saving)} of them would go."
        )
    packages = [new for old in outcome.repacked for new in old.packages if not new.is_debug]
    print_install_commands([package.path for package in packages], folder)
    _print_marking_commands(outcome.repacked)
    if outcome.also_needed:
        print(
            f"They also need {' and '.join(outcome.also_needed)}.\n"
            "Unless your distribution offers it, run 'make deb' or 'make rpm' in the source\n"
            "of kpack-pkg, and add its package from dist/."
        )


def _print_sizes(repacked: Sequence[Repacked]) -> None:
    def row(label: str, packages: Sequence[Repacked | WrittenPackage]) -> tuple[str, str, str]:
        download = sum(package.size for package in packages)
        return label, size(download), size(sum(package.installed_size for package in packages))

    rows = [("", "download", "installed")]
    for old in repacked:
        rows.append(row(os.path.basename(old.path), [old]))
        rows += (row(f"  {new.name}", [new]) for new in old.packages)
    needed = [new for old in repacked for new in old.packages if not new.is_debug]
    rows += row("before", repacked), row("after, without debug packages", needed)
    print_table(rows, "<>>", paths=0)


def _print_marking_commands(repacked: Sequence[Repacked]) -> None:
    """Say how to mark the device packages, since one that is installed by name stays for good."""
    devices = [new for old in repacked for new in old.packages[1:] if not new.is_debug]
    if not devices:
        return
    print("Then let autoremove take the device packages once a new version replaces their host:")
    is_dnf5 = os.path.realpath(shutil.which("dnf") or "").endswith("dnf5")
    commands = {
        ".deb": "apt-mark auto",
        ".rpm": f"dnf mark {'dependency' if is_dnf5 else 'remove'}",
    }
    for ending, command in commands.items():
        names = [package.name for package in devices if package.path.endswith(ending)]
        if names:
            print(f"  {command} {' '.join(dict.fromkeys(names))}")
