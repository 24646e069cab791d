"""kpack-pkg select"""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence

from kpack_pkg.base.errors import UsageError, blame, shown
from kpack_pkg.cli.console import Console
from kpack_pkg.commands.select import Chooser
from kpack_pkg.gpu import topology
from kpack_pkg.gpu.table import GPUS
from kpack_pkg.gpu.targets import is_real_processor, parse_processors
from kpack_pkg.installed import managers
from kpack_pkg.installed.wanted import Choice
from kpack_pkg.subpackages.debian_selection import write_selection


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
        "-o", "--output-file", metavar="FILE", help="only write Debian's selection package"
    )
    parser.add_argument(
        "--manager",
        choices=(managers.APT, managers.DNF),
        help="which to use (default: the machine's own)",
    )


def _choice(words: list[str], console: Console) -> tuple[str, ...] | None:
    """None stands for all."""
    lowered = {word.lower() for word in words}
    if lowered & {"all", "none"}:
        if len(lowered) > 1:
            raise UsageError("all and none each stand alone")
        return None if "all" in lowered else ()
    if words:
        processors = parse_processors(" ".join(words))
    else:
        with blame("select", "name the processors, or all or none"):
            processors = tuple(topology.processors(console))
    if not processors or not all(map(is_real_processor, processors)):
        raise UsageError(f"'{shown(' '.join(words))}' is not a list of processors such as gfx1100")
    for name in processors:
        if name not in GPUS:
            console.warn(f"{name} is newer than this tool, or mistyped")
    return processors


def run(args: argparse.Namespace, console: Console) -> int:
    if args.undo and (args.gpus or args.output_file):
        raise UsageError("--undo takes no GPU, and writes no file")
    if args.output_file and args.manager == managers.DNF:
        raise UsageError("-o writes a Debian package; with dnf, the selectors are the choice")
    processors = None if args.undo else _choice(args.gpus, console)
    if args.output_file:
        if not args.dry_run:
            write_selection(args.output_file, processors)
        return 0
    chooser = Chooser(args.manager or managers.own_manager(), _announce, console)
    if not chooser.choose(Choice(processors, args.undo), args.yes, args.dry_run):
        print("nothing to change")
    return 0


def _announce(command: Sequence[str]) -> None:
    print(shown(shlex.join(command)), flush=True)
