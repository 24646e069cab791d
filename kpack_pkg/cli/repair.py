"""kpack-pkg repair"""

from __future__ import annotations

import argparse
from contextlib import nullcontext

from kpack_pkg.base.errors import shown
from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console
from kpack_pkg.commands.repair import repair


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a binary, or a folder of them")
    parser.add_argument(
        "--check", action="store_true", help="change nothing; exit 1 if a binary needs repair"
    )
    options.add_jobs(parser)


def run(args: argparse.Namespace, console: Console) -> int:
    faulty = repair(args.paths, console, args.check, args.jobs)
    with nullcontext() if args.check else console.after_change():
        for path, faults in faulty:
            print(f"{shown(path)}: {'needs repair' if args.check else 'repaired'}")
            for fault in faults:
                print(f"  {shown(fault)}")
        if not faulty:
            print("nothing to repair")
    return int(args.check and bool(faulty))
