"""Options that several verbs share."""

from __future__ import annotations

import argparse

from kpack_pkg.parallel import cpu_count


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-j",
        "--jobs",
        type=positive,
        default=cpu_count(),
        metavar="N",
        help="work on N threads (default: one per CPU)",
    )


def add_packing(parser: argparse.ArgumentParser) -> None:
    """An option that is not given is None, so that a settings file can stand in."""
    add_jobs(parser)
    parser.add_argument(
        "--compression", choices=("zstd", "none"), help="how to store code (default: zstd)"
    )
    parser.add_argument(
        "--level", type=positive, metavar="N", help="zstd level, 1 to 22 (default: 9)"
    )
    parser.add_argument(
        "--drop-spirv",
        action="store_true",
        default=None,
        help="offload binaries that hold SPIR-V, and lose that fallback",
    )
    parser.add_argument(
        "--loose-pattern",
        action="append",
        metavar="GLOB",
        help="also move these kernel files, each to the processor that its path names",
    )
    parser.add_argument(
        "--loose-files",
        action=argparse.BooleanOptionalAction,
        help="move the loose kernel files of rocBLAS and other known libraries (the default)",
    )
    parser.add_argument(
        "--generic",
        action="append",
        metavar="P=G",
        help="the processor P, which this tool does not know, runs the generic code G, or none",
    )
    parser.add_argument(
        "--shard",
        action="append",
        metavar="TREE",
        help="add the device code and loose files of another builder's staged tree",
    )


def given(args: argparse.Namespace, *names: str) -> dict[str, object]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}
