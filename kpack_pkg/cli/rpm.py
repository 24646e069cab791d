"""kpack-pkg rpm: the private verb behind the macros."""

from __future__ import annotations

import argparse

from kpack_pkg.base.errors import KpackError
from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console
from kpack_pkg.cli.offload import print_outcome, report_gain
from kpack_pkg.cli.parser import Parser
from kpack_pkg.package_build.gain import gain_of
from kpack_pkg.package_build.rpmbuild import kpack_offload
from kpack_pkg.package_build.rpmbuild.kpack_packages import declare
from kpack_pkg.package_build.rpmbuild.manifests import write_manifests
from kpack_pkg.package_build.rpmbuild.spec import Spec
from kpack_pkg.package_files.rpm.read import name_and_size
from kpack_pkg.settings import FrontEnd


def configure(parser: Parser) -> None:
    steps = parser.add_subparsers(dest="step", required=True)
    for name in ("requires", "packages", "offload", "restore", "check"):
        step = steps.add_parser(name, prog=f"kpack_{name}")
        step.add_argument("--macro", action="append", required=True, help=argparse.SUPPRESS)
        step.add_argument("-n", dest="host", default="", metavar="HOST")
    steps.choices["check"].add_argument("packages", nargs="*")
    steps.choices["check"].add_argument("--partial", metavar="NOTES")
    offload = steps.choices["offload"]
    offload.add_argument("--again", action="store_true", help=argparse.SUPPRESS)
    options.add_settings(offload, FrontEnd.RPM, {"include": "-i", "exclude": "-x", "jobs": "-j"})


def run(args: argparse.Namespace, console: Console) -> int:
    spec = Spec(dict(pair.split("=", 1) for pair in args.macro), args.host)
    if args.step == "offload":
        console.program = "kpack_offload"
        if reason := spec.macros["_kpack_postponed"]:
            raise KpackError(reason)
        settings = spec.settings.with_values(args.settings)
        outcome = kpack_offload.offload_host(spec, settings, not args.again, console)
        with console.after_change():
            print_outcome(outcome)
    elif args.step == "restore":
        kpack_offload.restore(spec)
        write_manifests(spec, are_final=True)
    elif args.step == "check":
        from kpack_pkg.package_build.rpmbuild.last_check import check_one_package, check_packages

        if args.partial:
            check_one_package(spec, args.packages, args.partial, console)
        else:
            sizes = dict(map(name_and_size, check_packages(spec, args.packages, console)))
            for record in spec.records():
                report_gain(gain_of(record, sizes), console)
    elif reason := spec.unknown_value():
        print(f"postponed\n{reason}")
    else:
        print("\n".join(declare(spec, args.step)))
    return 0
