"""The parser of every verb's options."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from typing import Any

# argparse cannot have a value that is optional and never takes the next word, as in
# `--bridge TREE` and `--bridge=auto`. So the second form is a hidden option of its own.
WITH_VALUE = ":value"


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "allow_abbrev": False})
        self.switches: set[str] = set()

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        for position, word in enumerate(words):
            if word == "--":
                break
            name, equals, value = word.partition("=")
            if equals and name in self.switches:
                words[position] = f"{name}{WITH_VALUE}={value}"
        return super().parse_known_args(words, namespace)
