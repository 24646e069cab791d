"""kpack-pkg dh: the private verb behind dh_kpack and the other commands of the add-on."""

from __future__ import annotations

import argparse
from dataclasses import replace

from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console
from kpack_pkg.cli.offload import print_outcome, report_gain
from kpack_pkg.cli.parser import Parser
from kpack_pkg.package_build.debhelper import dh_kpack_builddeb, dh_kpack_restore, workspace
from kpack_pkg.package_build.debhelper.dh_kpack import split_packages
from kpack_pkg.package_build.debhelper.dh_kpack_gencontrol import complete_controls
from kpack_pkg.package_build.debhelper.last_check import check_build
from kpack_pkg.package_build.debhelper.settings_file import expanded, read_settings, with_words
from kpack_pkg.package_build.debhelper.workspace import Build
from kpack_pkg.package_build.gain import gain_of
from kpack_pkg.package_files.deb.control import CONTROL, Control
from kpack_pkg.settings import FrontEnd

_PROGRAMS = {
    "split": "dh_kpack",
    "restore": "dh_kpack_restore",
    "gencontrol": "dh_kpack_gencontrol",
    "builddeb": "dh_kpack_builddeb",
}


def configure(parser: Parser) -> None:
    parser.prog, parser.usage = "dh_kpack", "see dh_kpack(1)"
    parser.add_argument("step", choices=_PROGRAMS)
    for name in ("--package", "--settings-file", "--buildable", "--dpkg-deb-option"):
        parser.add_argument(name, action="append", default=[])
    for name in ("--dry-run", "--sequence", "--quiet"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--compat", type=int, required=True)
    parser.add_argument("--multiarch", required=True)
    parser.add_argument("--source-version", default="")
    parser.add_argument("--dbgsym-type", default="deb")
    parser.add_argument("--destdir", default="..")
    options.add_jobs(parser)
    options.add_settings(parser, FrontEnd.DEBIAN)


def run(args: argparse.Namespace, console: Console) -> int:
    console.program, console.quiet = _PROGRAMS[args.step], args.quiet
    build = Build(
        control=Control.read(CONTROL),
        trees=dict(pair.split("=", 1) for pair in args.package),
        buildable=frozenset(args.buildable),
        compat=args.compat,
        multiarch=args.multiarch,
        destdir=args.destdir,
        version=args.source_version,
        dbgsym_type=args.dbgsym_type,
        in_sequence=args.sequence,
    )
    if args.step == "split":
        _split(build, args, console)
    elif args.dry_run:
        pass
    elif args.step == "restore":
        dh_kpack_restore.require_split(build)
        dh_kpack_restore.restore(build)
    elif args.step == "gencontrol":
        complete_controls(build)
    else:
        dh_kpack_builddeb.discard_unwanted(build, console)
        dh_kpack_builddeb.build_packages(build, args.jobs, console, args.dpkg_deb_option)
        check_build(build, console)
        _report_gains(build, console)
    return 0


def _report_gains(build: Build, console: Console) -> None:
    for record in workspace.load_records(build.trees):
        if record.packages.devices:
            report_gain(gain_of(record, workspace.installed_sizes(record)), console)


def _split(build: Build, args: argparse.Namespace, console: Console) -> None:
    files = dict(pair.split("=", 1) for pair in args.settings_file)
    settings = {}
    for name in build.trees:
        combined = with_words(read_settings(files.get(name)), args.settings, "--{}")
        settings[name] = replace(expanded(combined, build.multiarch), jobs=args.jobs)
    outcomes = split_packages(build, settings, args.dry_run, console)
    with console.after_change():
        for host, outcome in outcomes.items():
            is_changed = (
                outcome.binaries or outcome.loose_files or outcome.repaired or outcome.bridged
            )
            if is_changed and not args.quiet:
                print(f"{host}:")
                print_outcome(outcome, args.dry_run)
    if not args.sequence and not args.dry_run:  # nothing will run the later steps
        dh_kpack_restore.restore(build)
        dh_kpack_builddeb.build_packages(build, args.jobs, console)
        _report_gains(build, console)
