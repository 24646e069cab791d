"""kpack-pkg select"""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence

from kpack_pkg.base.errors import UsageError, shown
from kpack_pkg.cli.console import Console
from kpack_pkg.commands.select import select_gpus
from kpack_pkg.gpu.option import NATIVE, parse_gpu_processors
from kpack_pkg.gpu.table import GPUS
from kpack_pkg.installed import managers
from kpack_pkg.installed.wanted import Choice
from kpack_pkg.subpackages.selection import Chosen, write_selection


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "gpus",
        nargs="*",
        metavar="GPU",
        help="a processor, all, or none (default: the GPUs of this machine)",
    )
    parser.add_argument("-y", "--yes", action="store_true", help="let apt or dnf go on unasked")
    parser.add_argument("--dry-run", action="store_true", help="show the commands; change nothing")
    parser.add_argument(
        "--undo",
        action="store_true",
        help="bring back all code, and forget that there was a choice",
    )
    parser.add_argument(
        "-o", "--output-file", metavar="FILE", help="only write the selection, as a .deb or .rpm"
    )
    parser.add_argument(
        "--manager",
        choices=(managers.APT, managers.DNF),
        help="which to use (default: the machine's own)",
    )


def run(args: argparse.Namespace, console: Console) -> int:
    if args.undo and (args.gpus or args.output_file):
        raise UsageError("--undo takes no GPU, and writes no file")
    chosen = None if args.undo else _parse_choice(args.gpus, console)
    if args.output_file:
        kind = _format_of(args.output_file, args.manager)
        if not args.dry_run:
            write_selection(args.output_file, kind, chosen)
        return 0
    has_changed = select_gpus(
        Choice(chosen, args.undo),
        args.manager or managers.own_manager(),
        _announce,
        console,
        assume_yes=args.yes,
        dry_run=args.dry_run,
    )
    if not has_changed:
        print("nothing to change")
    return 0


def _parse_choice(words: list[str], console: Console) -> Chosen:
    lowered = {word.lower() for word in words}
    if lowered & {"all", "none"}:
        if len(lowered) > 1:
            raise UsageError("all and none each stand alone")
        return None if "all" in lowered else ()
    processors = parse_gpu_processors(words or [NATIVE], console)
    for name in processors:
        if name not in GPUS:
            console.warn(f"{name} is newer than this tool, or mistyped")
    return processors


def _format_of(file: str, manager: str | None) -> str:
    """Tell the format from the file's ending, or else from --manager."""
    by_ending = {".deb": managers.APT, ".rpm": managers.DNF}.get(file[-4:].lower())
    if by_ending and manager and by_ending != manager:
        raise UsageError(f"{manager} cannot install {shown(file)}; leave out --manager")
    return "rpm" if (by_ending or manager) == managers.DNF else "deb"


def _announce(command: Sequence[str]) -> None:
    print(shown(shlex.join(command)), flush=True)
