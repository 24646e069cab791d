"""Turn the table of settings into options, and the options that were given into settings."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import Any

from kpack_pkg import settings
from kpack_pkg.base.errors import UsageError
from kpack_pkg.base.parallel import cpu_count
from kpack_pkg.cli.parser import WITH_VALUE, Parser
from kpack_pkg.settings import FrontEnd, Settings


def add_settings(parser: Parser, front_end: FrontEnd, letters: Mapping[str, str] = {}) -> None:
    """Add an option for each setting. They gather in `args.settings`, as (name, text).

    `letters` has the short options, which follow each front end's own customs.
    """
    parser.set_defaults(settings=[])
    defaults = Settings.of(front_end)
    for name, row in settings.rows_of(front_end).items():
        option = f"--{settings.option_name(name)}"
        text = row.help + _default_text(getattr(defaults, name))

        def pair(value: str, name: str = name) -> tuple[str, str]:
            return name, value

        with_value: dict[str, Any] = {"dest": "settings", "action": "append", "type": pair}
        if not row.is_switch:
            short = [letters[name]] if name in letters else []
            parser.add_argument(*short, option, metavar=row.metavar, help=text, **with_value)
            continue
        bare: dict[str, Any] = {"dest": "settings", "action": "append_const"}
        parser.add_argument(option, const=pair("yes"), help=text, **bare)
        parser.add_argument(f"--no-{option[2:]}", const=pair("no"), help="the opposite", **bare)
        parser.add_argument(option + WITH_VALUE, help=argparse.SUPPRESS, **with_value)
        parser.switches.add(option)


def _default_text(value: object) -> str:
    if isinstance(value, bool):
        value = "yes" if value else "no"
    return f" (default: {value})" if value else ""


def positive(text: str) -> int:
    try:
        return settings.positive(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_jobs(parser: argparse.ArgumentParser) -> None:
    """Add -j to a verb that has no other setting."""
    text = settings.ROWS["jobs"].help
    parser.add_argument("-j", "--jobs", type=positive, default=cpu_count(), metavar="N", help=text)
