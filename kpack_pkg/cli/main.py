"""Pick the verb, and turn errors into one message and an exit status."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from collections.abc import Collection, Sequence
from importlib import import_module

from kpack_pkg import __version__
from kpack_pkg.base.errors import KpackError, UsageError, shown
from kpack_pkg.cli.console import Console, discard
from kpack_pkg.cli.parser import Parser

VERBS = {
    "scan": "show what device code files hold, and what a split would save",
    "offload": "move a tree's device code into one archive per processor",
    "repack": "split finished .deb and .rpm packages, without a rebuild",
    "prune": "remove other GPUs' code from installed files, leaving ordinary binaries",
    "verify": "check an offloaded tree, or a set of packages, against its archives",
    "repair": "mend the layout of binaries that other tools rewrote",
    "list": "show what an archive holds",
    "extract": "write code objects out of an archive",
    "gpus": "print the processors of this machine's AMD GPUs",
    "doctor": "say whether HIP libraries will work here, and what to install",
    "select": "choose the GPUs whose code this machine installs",
    "control": "declare the device packages in debian/control",
}
# What dh_kpack and the RPM macros call. These may change between releases.
_PRIVATE_VERBS = ("dh", "getopt", "rpm")


def build_parser(verbs: Collection[str] = tuple(VERBS)) -> argparse.ArgumentParser:
    """Only the modules of `verbs` are imported: start-up time counts."""
    parser = Parser(
        prog="kpack-pkg",
        description="Split HIP fat binaries into a host package and one package per GPU.",
    )
    parser.add_argument("--version", action="version", version=f"kpack-pkg {__version__}")
    commands = parser.add_subparsers(dest="verb", metavar="COMMAND", required=True)
    for verb, summary in VERBS.items():
        commands.add_parser(verb, help=summary, description=summary)
    for verb in verbs:
        if verb in _PRIVATE_VERBS:
            commands.add_parser(verb)
        if verb in commands.choices:
            module = import_module(f"kpack_pkg.cli.{verb}")
            module.configure(commands.choices[verb])
            commands.choices[verb].set_defaults(run=module.run)
    return parser


def _terminate(number: int, _frame: object) -> None:
    raise SystemExit(128 + number)  # unwinding rolls the tree back


def _set_up_streams() -> None:
    # In this order, so that no file of ours is given the number of a closed one.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else list(argv)
    _set_up_streams()
    console = Console("kpack-pkg")
    signal.signal(signal.SIGTERM, _terminate)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, _terminate)
    try:
        args = build_parser(words[:1]).parse_args(words)
        status: int = args.run(args, console)
        sys.stdout.flush()
        return status
    except KpackError as error:
        console.error(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        discard(sys.stdout)
        return 128 + signal.SIGPIPE
    except OSError as error:
        name = f"{shown(error.filename)}: " if isinstance(error.filename, str) else ""
        console.error(f"{name}{error.strerror or error}")
        return 1
    except MemoryError:
        console.error("out of memory; try fewer jobs or a lower compression level")
        return 1
    except KeyboardInterrupt:
        console.error("interrupted")
        return 128 + signal.SIGINT
    except Exception as error:
        if os.environ.get("KPACK_TRACEBACK"):
            raise
        console.error(f"a fault of ours: {error!r}; run with KPACK_TRACEBACK=1, and report it")
        return 1
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            discard(sys.stdout)
