"""kpack-pkg control"""

from __future__ import annotations

import argparse
import difflib
import os
import subprocess

from kpack_pkg.cli.console import Console
from kpack_pkg.distro.debian import stanzas
from kpack_pkg.distro.debian.control import CONTROL, Control
from kpack_pkg.errors import KpackError, UsageError, blame, shown
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.targets import parse_processors


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-p", "--package", required=True, metavar="HOST", help="the host package")
    parser.add_argument(
        "--arches",
        nargs="+",
        metavar="LIST",
        help="its GPU targets (default: what rocm-target-arch prints)",
    )
    parser.add_argument(
        "--check", action="store_true", help="change nothing; exit 1 if the file is out of date"
    )


def _default_targets() -> str:
    try:
        done = subprocess.run(
            ["rocm-target-arch"], capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise UsageError("give --arches, or install rocm-target-arch (pkg-rocm-tools)") from None
    if done.returncode:
        raise KpackError(f"rocm-target-arch failed ({done.stderr.strip()}); give --arches")
    return done.stdout


def run(args: argparse.Namespace, console: Console) -> int:
    processors = parse_processors(" ".join(args.arches) if args.arches else _default_targets())
    if not processors:
        raise UsageError("the list of targets is empty")
    control = Control.read(CONTROL)
    before = str(control)
    with blame(CONTROL):
        for message in stanzas.declare(control, args.package, processors):
            console.warn(message)
    after = str(control)
    if after == before:
        print(f"{CONTROL} is up to date")
    elif args.check:
        for line in difflib.unified_diff(
            before.splitlines(), after.splitlines(), CONTROL, "wanted", lineterm=""
        ):
            print(shown(line))
        command = stanzas.declare_command(args.package, processors)
        raise KpackError(f"{CONTROL} is out of date; run: {command}")
    else:
        write_text(os.path.realpath(CONTROL), after, os.stat(CONTROL).st_mode)
        print(f"{CONTROL} now declares {args.package}'s code for {', '.join(processors)}")
    return 0
