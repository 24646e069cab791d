"""kpack-pkg doctor"""

from __future__ import annotations

import argparse

from kpack_pkg.base.errors import shown
from kpack_pkg.cli.console import Console, print_json, size
from kpack_pkg.commands.doctor.diagnosis import Status
from kpack_pkg.commands.doctor.run import Checkup, check_up
from kpack_pkg.gpu.option import parse_gpus

_WORDS = {
    Status.OK: "has its code",
    Status.NOT_INSTALLED: "its code is not installed",
    Status.NOT_BUILT: "was never built for it",
    Status.OTHER_BUILD: "the archive is another build's",
    Status.DAMAGED: "is damaged",
    Status.NO_RUNTIME: "the runtime cannot load it",
    Status.NO_BRIDGE: "the runtime cannot load it",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="a file, a tree, or a .deb, .rpm or .changes (default: what is installed)",
    )
    parser.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="P",
        help="a processor to answer for (default: the GPUs of this machine)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    checkup = check_up(args.paths, parse_gpus(args.gpu, console) or None, console)
    is_well = all(item.status is Status.OK for item in checkup.results)
    if args.json:
        report = {
            "schema": 1,
            "gpus": list(map(str, checkup.targets)),
            "ok": is_well,
            "results": [{**r._asdict(), "status": r.status.value} for r in checkup.results],
            "commands": checkup.commands,
            "hints": checkup.hints,
            "other_gpus_bytes": checkup.other_gpus_bytes,
            "removable_bytes": checkup.removable_bytes,
        }
        print_json(report)
    elif checkup.results:
        _print(checkup)
    else:
        print("found no HIP binary and no loose kernel file")
    return int(not is_well)


def _print(checkup: Checkup) -> None:
    for gpu in map(str, checkup.targets):
        print(f"{gpu}:")
        for item in checkup.results:
            if item.gpu == gpu:
                detail = f" ({shown(item.detail)})" if item.detail else ""
                print(f"  {shown(item.path)}: {_WORDS[item.status]}{detail}")
    print(f"code for other GPUs takes {size(checkup.other_gpus_bytes)}")
    if checkup.removable_bytes:
        choice = " ".join(checkup.kept)
        print(f"  {size(checkup.removable_bytes)} would go with: kpack-pkg select {choice}")
    if checkup.fat_bytes:
        print(f"  {size(checkup.fat_bytes)} is in fat binaries; see kpack-pkg repack and prune")
    for hint in checkup.hints:
        print(shown(hint))
    for command in checkup.commands:
        print(f"run: {shown(command)}")
