"""kpack-pkg dh: the private verb behind dh_kpack, dh_kpack_restore and dh_kpack_builddeb."""

from __future__ import annotations

import argparse

from kpack_pkg.cli import options
from kpack_pkg.cli.console import Console
from kpack_pkg.cli.offload import print_outcome
from kpack_pkg.distro.debian import builddeb, restore
from kpack_pkg.distro.debian.check import check_build
from kpack_pkg.distro.debian.control import CONTROL, Control
from kpack_pkg.distro.debian.settings import Settings, parse_relation, read_settings
from kpack_pkg.distro.debian.split import Options, split_packages
from kpack_pkg.distro.debian.workspace import Build
from kpack_pkg.errors import FormatError
from kpack_pkg.groups import UNDECLARED_CHOICES, parse_groups
from kpack_pkg.ops.offload.request import BRIDGE_CHOICES

_PROGRAMS = {"split": "dh_kpack", "restore": "dh_kpack_restore", "builddeb": "dh_kpack_builddeb"}


def _relation(text: str) -> str:
    try:
        return parse_relation(text)
    except FormatError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.prog, parser.usage = "dh_kpack", "see dh_kpack(1)"
    parser.add_argument("step", choices=_PROGRAMS)
    for name in ("--package", "--settings", "--buildable", "--exclude"):
        parser.add_argument(name, action="append", default=[])
    for name in ("--dry-run", "--sequence", "--quiet"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--compat", type=int, required=True)
    parser.add_argument("--multiarch", required=True)
    parser.add_argument("--destdir", default="..")
    parser.add_argument("--runtime-depends", type=_relation)
    parser.add_argument("--skip-empty", action=argparse.BooleanOptionalAction)
    parser.add_argument("--bridge", type=str.lower, choices=BRIDGE_CHOICES)
    parser.add_argument("--selectors", action=argparse.BooleanOptionalAction)
    parser.add_argument("--group", action="append")
    parser.add_argument("--undeclared", type=str.lower, choices=UNDECLARED_CHOICES)
    parser.add_argument("--archive-dir")
    options.add_packing(parser)


def run(args: argparse.Namespace, console: Console) -> int:
    console.program, console.quiet = _PROGRAMS[args.step], args.quiet
    trees, files = (
        dict(pair.split("=", 1) for pair in pairs) for pairs in (args.package, args.settings)
    )
    build = Build(
        Control.read(CONTROL),
        trees,
        frozenset(args.buildable),
        args.compat,
        args.multiarch,
        args.destdir,
    )
    if args.step == "split":
        _split(build, files, args, console)
    elif args.dry_run:
        pass
    elif args.step == "restore":
        restore.require_split(build)
        restore.restore(build)
    else:
        builddeb.withdraw(build, console)
        builddeb.build_packages(build, args.jobs, console)
        check_build(build)
    return 0


def _split(build: Build, files: dict[str, str], args: argparse.Namespace, console: Console) -> None:
    parse_groups(args.group or ())
    flags = options.given(args, *Settings._fields)
    settings = {
        name: (read_settings(files[name]) if name in files else Settings()).overridden(flags)
        for name in build.trees
    }
    outcomes = split_packages(
        build, Options(settings, args.jobs, args.dry_run, args.sequence), console
    )
    with console.after_change():
        for host, outcome in outcomes.items() if not args.quiet else ():
            if outcome.binaries or outcome.loose_files or outcome.repaired or outcome.bridged:
                print(f"{host}:")
                print_outcome(outcome, args.dry_run)
    if not args.sequence and not args.dry_run:  # nothing will run the later steps
        restore.restore(build)
        builddeb.build_packages(build, args.jobs, console)
