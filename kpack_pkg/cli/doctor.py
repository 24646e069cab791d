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
    Status.LEFT_OUT: "its code was left out",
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
        metavar="GPU",
        help="a processor or target to answer for, or native (default: those that programs see)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    checkup = check_up(args.paths, parse_gpus(args.gpu, console), console)
    is_well = all(result.status is Status.OK for result in checkup.results)
    if args.json:
        _print_as_json(checkup, is_well)
    else:
        _print_in_words(checkup)
    return 0 if is_well else 1


def _print_as_json(checkup: Checkup, is_well: bool) -> None:
    results = [{**result._asdict(), "status": result.status.value} for result in checkup.results]
    print_json(
        {
            "schema": 1,
            "gpus": list(map(str, checkup.gpus)),
            "ok": is_well,
            "results": results,
            "commands": checkup.commands,
            "hints": checkup.hints,
            "other_gpus_bytes": checkup.other_gpus_bytes,
            "removable_bytes": checkup.removable_bytes,
        }
    )


def _print_in_words(checkup: Checkup) -> None:
    if not checkup.results:
        print("found no HIP binary, and no known library's kernel files")
    for gpu in map(str, checkup.gpus):
        results = [result for result in checkup.results if result.gpu == gpu]
        if results:
            print(f"{gpu}:")
        for result in results:
            detail = f" ({shown(result.detail)})" if result.detail else ""
            print(f"  {shown(result.path)}: {_WORDS[result.status]}{detail}")
    if checkup.results or checkup.other_gpus_bytes:
        print(f"code for other GPUs takes {size(checkup.other_gpus_bytes)}")
    if checkup.removable_bytes:
        processors = " ".join(checkup.kept)
        print(f"  {size(checkup.removable_bytes)} would go with: kpack-pkg select {processors}")
    if checkup.fat_bytes:
        print(f"  {size(checkup.fat_bytes)} is in fat binaries; see kpack-pkg repack and prune")
    for hint in checkup.hints:
        print(shown(hint))
    for command in checkup.commands:
        print(f"run: {shown(command)}")
