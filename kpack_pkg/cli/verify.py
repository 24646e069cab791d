"""kpack-pkg verify"""

from __future__ import annotations

import argparse

from kpack_pkg.base.errors import KpackError, UsageError, shown
from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console, counted
from kpack_pkg.device_code.audit import Audit, verify
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.install_check.check import SetReport, check_set
from kpack_pkg.package_files.arguments import Inputs, opened


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tree",
        metavar="TREE",
        help="the tree with the offloaded binaries; or a .deb, .rpm or .changes file",
    )
    parser.add_argument(
        "device_trees",
        nargs="*",
        default=[],
        metavar="DEVICE_TREE",
        help="trees that are installed over it, the folder that `offload -d` filled, "
        "or more packages",
    )
    parser.add_argument(
        "--complete", action="store_true", help="fail if any processor's archive is absent"
    )
    options.add_jobs(parser)


def _verify_set(inputs: Inputs, console: Console, jobs: int) -> SetReport:
    if any(path not in inputs.files for path in inputs.paths):
        raise UsageError("give either trees or packages, not both")
    report = check_set(inputs.packages, inputs.reporting(console), jobs=jobs)
    return report._replace(findings=list(map(inputs.label, report.findings)))


def run(args: argparse.Namespace, console: Console) -> int:
    with opened([args.tree, *args.device_trees]) as inputs:
        if inputs.packages:
            findings, audit, loose_files, unjudged = _verify_set(inputs, console, args.jobs)
        else:
            audit = verify(args.tree, args.device_trees, console, args.jobs, args.complete)
            findings, loose_files, unjudged = audit.findings, 0, []
    for finding in dict.fromkeys(findings):
        print(shown(finding))
    if findings:
        raise KpackError(f"{shown(args.tree)}: {counted(len(set(findings)), 'finding')}")
    for remark in unjudged:
        print(shown(remark))
    if not (audit.binaries or loose_files):
        console.warn(f"{shown(args.tree)} holds no offloaded binary")
    if absent := sort_names(name for binary in audit.checked for name in binary.absent):
        print(f"absent, which is legal: the code for {shown(', '.join(absent))}")
    if audit.bridged:
        print(f"the bridge is attached to {counted(audit.bridged, 'binary', 'binaries')}")
    print(_summary(audit, loose_files))
    return 0


def _summary(audit: Audit, loose_files: int) -> str:
    archives = {
        location.path
        for binary in audit.checked
        for location in (*binary.reach.archives, *binary.reach.debug_archives)
    }
    loose = f", and {counted(loose_files, 'loose file')}" if loose_files else ""
    return (
        f"ok: {counted(audit.binaries, 'offloaded binary', 'offloaded binaries')}, "
        f"{counted(audit.wrappers, 'wrapper')}, {counted(audit.code_objects, 'code object')} "
        f"in {counted(len(archives), 'archive')}{loose}"
    )
