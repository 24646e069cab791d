"""kpack-pkg verify"""

from __future__ import annotations

import argparse

from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console, counted
from kpack_pkg.errors import KpackError, shown
from kpack_pkg.ops.verify import verify
from kpack_pkg.targets import sort_names


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tree", metavar="TREE", help="the tree with the offloaded binaries")
    parser.add_argument(
        "device_trees",
        nargs="*",
        default=[],
        metavar="DEVICE_TREE",
        help="trees that are installed over it, or the folder that `offload -d` filled",
    )
    parser.add_argument(
        "--complete", action="store_true", help="fail if any processor's archive is absent"
    )
    options.add_jobs(parser)


def run(args: argparse.Namespace, console: Console) -> int:
    audit = verify(args.tree, args.device_trees, console, args.jobs, args.complete)
    findings = dict.fromkeys(audit.findings)
    for finding in findings:
        print(shown(finding))
    if findings:
        raise KpackError(f"{shown(args.tree)}: {counted(len(findings), 'finding')}")
    if not audit.binaries:
        console.warn(f"{shown(args.tree)} holds no offloaded binary")
    if absent := sort_names(name for item in audit.checked for name in item.absent):
        print(f"absent, which is legal: the code for {shown(', '.join(absent))}")
    if audit.bridged:
        print(f"the bridge is attached to {counted(audit.bridged, 'binary', 'binaries')}")
    print(
        f"ok: {counted(audit.binaries, 'offloaded binary', 'offloaded binaries')}, "
        f"{counted(audit.wrappers, 'wrapper')}, {counted(audit.code_objects, 'code object')} "
        f"in {counted(len(audit.loader.opened), 'archive')}"
    )
    return 0
