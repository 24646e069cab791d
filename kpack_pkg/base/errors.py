"""Our exceptions, and how a message comes to name its file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Union

StrPath = Union[str, "os.PathLike[str]"]


class KpackError(Exception):
    """Base of every error that this package raises on purpose."""


class UsageError(KpackError, ValueError):
    """An argument is wrong, whatever the files hold."""


class FormatError(KpackError):
    """The input is damaged."""


class UnsupportedError(KpackError):
    """The input may be sound, but we cannot handle it safely."""


class LimitError(KpackError):
    """The input is past a documented limit."""


class NotFatBinaryError(KpackError):
    """The binary holds no HIP device code."""


class Cures(NamedTuple):
    """What errors advise, in the words of the front end that the user called."""

    exclude: str = "exclude it with -X to leave it as it is"
    reinstall: str = "install the tree afresh, without its old archives"
    other_place: str = "run with the same -d as before, choose another --name, or install afresh"
    too_large: str = "give the binaries separate --name values, or use --compression none"
    runtime: str = "use a runtime that can"
    option: str = "--{} {}"  # how a setting is given: its name, then its value


def shown(name: StrPath) -> str:
    """Return `name` as one line that is safe on a terminal."""
    text = os.fspath(name)
    return text if text.isprintable() else "".join(map(_escaped, text))


def _escaped(char: str) -> str:
    if char.isprintable():
        return char
    if "\udc80" <= char <= "\udcff":  # a byte that is not UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode("ascii")


@contextmanager
def blame(name: StrPath, cure: str = "") -> Iterator[None]:
    """Put `name` in front of any error from the block, and `cure` after it."""
    try:
        yield
    except KpackError as error:
        error.args = (f"{shown(name)}: {error}" + (f"; {cure}" if cure else ""),)
        raise
    except OSError as error:
        raise KpackError(f"{shown(name)}: {error.strerror or error}") from error
