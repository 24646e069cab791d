"""Where `scan` and `extract` write: -o and -d, their defaults and their placeholders."""

from __future__ import annotations

import argparse
import os
import re
from string import Formatter
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, UsageError, shown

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
    def unknown(what: str) -> UsageError:
        return UsageError(
            f"unknown placeholder {shown(what)} in {shown(template)}; use {{name}}, {{arch}}, "
            "{index}, {pid} or {env:VAR}, and {{ or }} for a brace"
        )

    def value(field: str, variable: str | None, conversion: str | None) -> str:
        if field == "env" and variable and not conversion:
            if variable not in os.environ:
                raise UsageError(f"{{env:{shown(variable)}}} names a variable that is not set")
            return os.environ[variable]
        if variable or conversion or field not in (*values, "pid"):
            raise unknown(f"{{{field}{f':{variable}' if variable else ''}}}")
        return values.get(field, str(os.getpid()))

    try:
        tokens = list(Formatter().parse(template))
    except ValueError:
        raise unknown("with a lone brace") from None
    return "".join(
        text + ("" if field is None else value(field, variable, conversion))
        for text, field, variable, conversion in tokens
    )


def refuse_overwriting(path: str, inputs: list[str]) -> None:
    if os.path.exists(path) and any(
        os.path.exists(source) and os.path.samefile(path, source) for source in inputs
    ):
        raise KpackError(f"{shown(path)}: it is an input too; choose another name with -o")
