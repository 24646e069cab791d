"""kpack-pkg control"""

from __future__ import annotations

import argparse
import difflib
import os

from kpack_pkg.base.errors import KpackError, UsageError, shown
from kpack_pkg.cli.console import Console
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.gpu.groups import parse_groups
from kpack_pkg.gpu.option import expand_names
from kpack_pkg.gpu.targets import parse_processors
from kpack_pkg.package_build.debhelper.control_command import declare_hosts, remove_host
from kpack_pkg.package_files.deb.control import CONTROL, Control
from kpack_pkg.settings import ROWS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--package",
        metavar="HOST",
        help="the host package (default: every host that has device packages declared)",
    )
    parser.add_argument(
        "--arches",
        nargs="+",
        metavar="LIST",
        help="its GPU targets (default: those that debian/rules builds for)",
    )
    parser.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="GROUP",
        help=ROWS["group"].help,
    )
    parser.add_argument("--remove", action="store_true", help="remove the host's device packages")
    parser.add_argument(
        "--check", action="store_true", help="change nothing; exit 1 if the file is out of date"
    )


def run(args: argparse.Namespace, console: Console) -> int:
    if args.remove and (not args.package or args.arches or args.group):
        raise UsageError("--remove takes --package, and neither --arches nor --group")
    processors = parse_processors(" ".join(expand_names(args.arches or (), console)))
    if args.arches and not processors:
        raise UsageError("the list of targets is empty")
    parse_groups(args.group)
    control = Control.read(CONTROL)
    before = str(control)
    if args.remove:
        changes = [remove_host(control, args.package, console)]
    else:
        changes = declare_hosts(
            control, args.package, processors, args.group, console, may_guess=not args.check
        )
    after = str(control)
    if after == before:
        print(f"{CONTROL} is up to date")
    elif args.check:
        for line in difflib.unified_diff(
            before.splitlines(), after.splitlines(), CONTROL, "wanted", lineterm=""
        ):
            print(shown(line))
        commands = "; ".join(change.command for change in changes)
        raise KpackError(f"{CONTROL} is out of date; run: {commands}")
    else:
        write_text(os.path.realpath(CONTROL), after, os.stat(CONTROL).st_mode)
        with console.after_change():
            print("\n".join(f"{CONTROL} {change.report}" for change in changes))
    return 0
