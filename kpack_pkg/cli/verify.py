"""kpack-pkg verify"""

from __future__ import annotations

import argparse

from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console, counted
from kpack_pkg.errors import KpackError, shown
from kpack_pkg.ops.verify import verify


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tree", metavar="TREE", help="the tree with the offloaded binaries")
    parser.add_argument(
        "device_trees",
        nargs="*",
        default=[],
        metavar="DEVICE_TREE",
        help="trees that are installed over it, or the folder that `offload -d` filled",
    )
    options.add_jobs(parser)


def run(args: argparse.Namespace, console: Console) -> int:
    audit = verify(args.tree, args.device_trees, console, args.jobs)
    for finding in audit.findings:
        print(shown(finding))
    if audit.findings:
        raise KpackError(f"{shown(args.tree)}: {counted(len(audit.findings), 'finding')}")
    if not audit.binaries:
        console.warn(f"{shown(args.tree)} holds no offloaded binary")
    print(
        f"ok: {counted(audit.binaries, 'offloaded binary', 'offloaded binaries')}, "
        f"{counted(audit.wrappers, 'wrapper')}, {counted(audit.code_objects, 'code object')} "
        f"in {counted(audit.archives, 'archive')}"
    )
    return 0
