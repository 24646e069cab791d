"""kpack-pkg getopt: the private verb that tells dh_kpack its options, as Getopt::Long has them."""

from __future__ import annotations

import argparse

from kpack_pkg.cli.console import Console
from kpack_pkg.settings import FrontEnd, option_name, rows_of


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace, console: Console) -> int:
    for name, row in rows_of(FrontEnd.DEBIAN).items():
        option = option_name(name)
        if row.is_switch:
            print(f"{option}:s no-{option}")
        elif name != "exclude":  # Dh_Lib reads that one
            print(f"{option}=s")
    return 0
