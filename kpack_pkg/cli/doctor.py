"""kpack-pkg doctor"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from kpack_pkg.cli.console import Console, print_json, size
from kpack_pkg.distro.machine.checkup import check_up
from kpack_pkg.errors import FormatError, UsageError, blame, shown
from kpack_pkg.lists import split_names
from kpack_pkg.ops import topology
from kpack_pkg.ops.doctor import Diagnosis, Status
from kpack_pkg.targets import Target

_WORDS = {
    Status.OK: "has its code",
    Status.NOT_INSTALLED: "its package is not installed",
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


def _targets(words: Sequence[str], console: Console) -> list[Target]:
    if not words:
        with blame("doctor", "name a processor with --gpu"):
            words = topology.processors(console)
    try:
        names = split_names(" ".join(words)) or [""]
        return list(dict.fromkeys(map(Target.parse, names)))
    except FormatError as error:
        raise UsageError(str(error)) from None


def run(args: argparse.Namespace, console: Console) -> int:
    targets = _targets(args.gpu, console)
    found, commands, spare = check_up(args.paths, targets, console)
    is_well = all(item.status is Status.OK for item in found)
    if args.json:
        results = [{**item._asdict(), "status": item.status.value} for item in found]
        report = {"gpus": list(map(str, targets)), "ok": is_well, "results": results}
        print_json({"schema": 1, **report, "commands": commands, "other_gpus_bytes": spare})
    else:
        _print(targets, found, commands, spare)
    return int(not is_well)


def _print(targets: list[Target], found: list[Diagnosis], commands: list[str], spare: int) -> None:
    if not found:
        print("found no split binary and no loose kernel file")
        return
    for gpu in map(str, targets):
        print(f"{gpu}:")
        for item in (item for item in found if item.gpu == gpu):
            detail = f" ({shown(item.detail)})" if item.detail else ""
            print(f"  {shown(item.path)}: {_WORDS[item.status]}{detail}")
    cure = "; kpack-pkg select removes it" if spare else ""
    print(f"code for other GPUs takes {size(spare)}{cure}")
    for command in commands:
        print(f"run: {shown(command)}")
