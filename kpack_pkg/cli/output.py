"""Where `scan` and `extract` write: -o and -d, their defaults and their placeholders."""

from __future__ import annotations

import argparse
import os
import re
from typing import NamedTuple

from kpack_pkg.errors import KpackError, UsageError, shown

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_FIELDS = ("name", "arch", "index")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output-file",
        metavar="NAME",
        help="file to write; {name}, {arch}, {index}, {pid} and {env:VAR} expand "
        "(default: $KPACK_OUTPUT_NAME)",
    )
    parser.add_argument(
        "-d",
        "--output-path",
        metavar="DIR",
        help="folder to write in, with the same placeholders (default: $KPACK_OUTPUT_PATH)",
    )


class Output(NamedTuple):
    file: str
    folder: str

    @classmethod
    def of(cls, args: argparse.Namespace) -> Output:
        file, folder = (
            os.environ.get(variable, "") if flag is None else flag
            for flag, variable in (
                (args.output_file, "KPACK_OUTPUT_NAME"),
                (args.output_path, "KPACK_OUTPUT_PATH"),
            )
        )
        output = cls(file, folder)
        output.path("", "name", "arch", 0)  # a wrong placeholder must fail before any work
        return output

    def path(self, default: str, name: str, arch: str, index: int) -> str:
        """`name` and `arch` come from files, so each expands to one harmless path component."""
        values = dict(zip(_FIELDS, (_component(name), _component(arch), str(index))))
        return os.path.join(_expand(self.folder, values), _expand(self.file or default, values))


def _component(text: str) -> str:
    safe = re.sub(r"[/\\]", "_", "".join(char if char.isprintable() else "_" for char in text))
    return re.sub(r"^\.+|^$", lambda dots: "_" * (len(dots[0]) or 1), safe)


def _expand(template: str, values: dict[str, str]) -> str:
    def replacement(token: re.Match[str]) -> str:
        field = token[1]
        if token[0] in ("{{", "}}"):
            return token[0][0]
        if field in values:
            return values[field]
        if field == "pid":
            return str(os.getpid())
        if field and field.startswith("env:"):
            if field[4:] not in os.environ:
                raise UsageError(f"{shown(token[0])} names a variable that is not set")
            return os.environ[field[4:]]
        raise UsageError(
            f"unknown placeholder {shown(token[0])} in {shown(template)}; use {{name}}, {{arch}}, "
            "{index}, {pid} or {env:VAR}, and {{ or }} for a brace"
        )

    return _TOKEN.sub(replacement, template)


def refuse_overwriting(path: str, inputs: list[str]) -> None:
    if os.path.exists(path) and any(
        os.path.exists(source) and os.path.samefile(path, source) for source in inputs
    ):
        raise KpackError(f"{shown(path)}: it is an input too; choose another name with -o")
