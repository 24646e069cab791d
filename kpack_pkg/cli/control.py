"""kpack-pkg control"""

from __future__ import annotations

import argparse
import difflib
import os
import shutil

from kpack_pkg.cli.console import Console
from kpack_pkg.distro import tools
from kpack_pkg.distro.debian import stanzas
from kpack_pkg.distro.debian.control import CONTROL, Control
from kpack_pkg.distro.debian.settings import settings_of
from kpack_pkg.errors import KpackError, UsageError, blame, shown
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.groups import parse_groups
from kpack_pkg.targets import parse_processors

_LISTER = "rocm-target-arch"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--package",
        metavar="HOST",
        help="the host package (default: every host that has device packages declared)",
    )
    parser.add_argument(
        "--arches",
        nargs="+",
        metavar="LIST",
        help="its GPU targets (default: what rocm-target-arch prints)",
    )
    parser.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="GROUP",
        help="one package for several processors: NAME=P,P…, a family such as gfx110x, or families",
    )
    parser.add_argument("--remove", action="store_true", help="remove the host's device packages")
    parser.add_argument(
        "--check", action="store_true", help="change nothing; exit 1 if the file is out of date"
    )


def _processors(args: argparse.Namespace) -> tuple[str, ...] | None:
    """None means that each host keeps the ones that it has."""
    if args.arches:
        text = " ".join(args.arches)
    elif shutil.which(_LISTER):
        with blame(_LISTER, "give --arches"):
            text = tools.output(_LISTER)
    elif args.package:
        raise UsageError(f"give --arches, or install {_LISTER} (pkg-rocm-tools)")
    else:
        return None
    if not (processors := parse_processors(text)):
        raise UsageError("the list of targets is empty")
    return processors


def run(args: argparse.Namespace, console: Console) -> int:
    if args.remove and (not args.package or args.arches or args.group):
        raise UsageError("--remove takes --package, and neither --arches nor --group")
    processors = None if args.remove else _processors(args)
    parse_groups(args.group)
    control = Control.read(CONTROL)
    before, was_single = str(control), len(control.packages) == 1
    with blame(CONTROL):
        done = _remove(control, args.package, console) if args.remove else []
    if not args.remove:
        done = _declare(control, args, processors, console)
    after = str(control)
    if after == before:
        print(f"{CONTROL} is up to date")
    elif args.check:
        for line in difflib.unified_diff(
            before.splitlines(), after.splitlines(), CONTROL, "wanted", lineterm=""
        ):
            print(shown(line))
        commands = "; ".join(command for command, _ in done)
        raise KpackError(f"{CONTROL} is out of date; run: {commands}")
    else:
        write_text(os.path.realpath(CONTROL), after, os.stat(CONTROL).st_mode)
        with console.after_change():
            print("\n".join(f"{CONTROL} {result}" for _, result in done))
        if was_single and len(control.packages) > 1:
            console.warn(
                "the source now has several packages, so dh_auto_install fills debian/tmp, and no "
                f"longer debian/{args.package}; if you rely on it, pass it --destdir=debian/"
                f"{args.package}, or list the files in debian/{args.package}.install"
            )
    return 0


def _removal(host: str) -> tuple[str, str]:
    return f"kpack-pkg control --package {host} --remove", f"no longer declares {host}'s code"


def _remove(control: Control, host: str, console: Console) -> list[tuple[str, str]]:
    own = stanzas.orphans(control).get(host)
    if own is None:
        stanzas.host_stanza(control, host)
        own = list(stanzas.declared(control).get(host, {}).values())
    for message in stanzas.withdraw(control, own):
        console.warn(message)
    return [_removal(host)]


def _declare(
    control: Control, args: argparse.Namespace, given: tuple[str, ...] | None, console: Console
) -> list[tuple[str, str]]:
    """Edit `control`. Return, for each change, the command that makes it and a report of it."""
    declared, orphans = stanzas.declared(control), stanzas.orphans(control)
    if not (args.package or declared or orphans):
        raise UsageError(f"{CONTROL} declares no device package yet; name a host with --package")
    done = []
    for host in [args.package] if args.package else declared:
        own, before = declared.get(host, {}), str(control)
        groups: stanzas.Groups = parse_groups([*settings_of(control, host).group, *args.group])
        with blame(CONTROL):
            groups = groups if groups or args.package else stanzas.groups_of(own)
            for name in stanzas.groups_of(own) if not groups else ():
                console.warn(f"this dissolves the group {name}; to keep it, pass --group again")
            processors = given or stanzas.processors_of(own)
            for message in stanzas.declare(control, host, processors, groups):
                console.warn(message)
        if str(control) != before:
            command = stanzas.declare_command(host, processors, groups)
            done.append((command, f"now declares {host}'s code for {', '.join(processors)}"))
    for host in orphans:  # it was renamed or dropped
        done += _remove(control, host, console)
    return done
