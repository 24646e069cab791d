"""Messages, progress and tables. Whatever a file is called, it reaches the terminal as text."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TextIO

from kpack_pkg.base.errors import shown
from kpack_pkg.base.reporter import Reporter

WIDTH = 80  # of a table
_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 30


class Console(Reporter):
    """Results go to standard output, and all else to standard error."""

    def __init__(self, program: str) -> None:
        self.program = program
        self.quiet = False
        self._on_terminal = sys.stderr.isatty()
        self._step = ""
        self._due = 0.0
        self._bar_shown = False

    def _tell(self, message: str) -> None:
        self._clear_bar()
        lines = "\n".join(map(shown, message.split("\n")))
        _to_stderr(f"{self.program}: {lines}\n")

    def _clear_bar(self) -> None:
        if self._bar_shown:
            _to_stderr("\r\x1b[K")
            self._bar_shown = False

    def error(self, message: str) -> None:
        self._tell(f"error: {message}")

    def warn(self, message: str) -> None:
        self._tell(f"warning: {message}")

    def note(self, message: str) -> None:
        if not self.quiet:
            self._tell(message)

    @contextmanager
    def after_change(self) -> Iterator[None]:
        """Only warn if the block cannot print what was done, as status 1 says that nothing was."""
        try:
            yield
            sys.stdout.flush()
        except OSError as error:
            discard(sys.stdout)
            if not isinstance(error, BrokenPipeError):
                self.warn(f"the work is done, but its report was lost: {error.strerror}")

    def progress(self, step: str, done: int, total: int) -> None:
        now, new = time.monotonic(), step != self._step
        if (new or now >= self._due) and not self.quiet:
            self._step = step
            self._due = now + (_REDRAW_SECONDS if self._on_terminal else _LOG_SECONDS)
            share = f"{done / total:4.0%} of {size(total)}"
            if self._on_terminal:
                bar = "#" * (24 * done // total)
                _to_stderr(f"\r{step} [{bar:24}] {share}\x1b[K")
                self._bar_shown = True
            else:
                self._tell(f"{step} {size(total)} of device code" if new else f"{step}: {share}")
        if done == total:
            self._step = ""
            self._clear_bar()


def discard(stream: TextIO) -> None:
    """Let a stream that cannot be written go nowhere, or Python would fail on it at exit."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _to_stderr(text: str) -> None:
    try:
        print(text, end="", file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def size(count: int) -> str:
    """Write a number of bytes in powers of 1000, as apt does."""
    if count < 1000:
        return f"{count} B"
    scaled = float(count)
    for unit in ("kB", "MB", "GB", "TB"):
        scaled /= 1000
        if scaled < 999.95 or unit == "TB":
            break
    return f"{scaled:.1f} {unit}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def shortened(path: str, width: int) -> str:
    """Shorten a path from the left, since its end says most."""
    text = shown(path)
    return text if len(text) <= width else "..." + text[3 - width :]


def print_table(
    rows: Sequence[Sequence[object]], align: str, indent: str = "", paths: int | None = None
) -> None:
    """Print rows in columns. `align` has a `<` or `>` for each.

    The column with the number `paths` is shortened, if the table is too wide.
    """
    cells = [[shown(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    if paths is not None:
        excess = len(indent) + sum(widths) + 2 * (len(widths) - 1) - WIDTH
        widths[paths] = max(widths[paths] - max(excess, 0), min(widths[paths], 12))
    for row in cells:
        columns = zip(row, align, widths)
        padded = (f"{shortened(cell, width):{side}{width}}" for cell, side, width in columns)
        print(indent + "  ".join(padded).rstrip())


def print_outcome_json(outcome: NamedTuple, **more: object) -> None:
    def plain(value: Any) -> object:
        if hasattr(value, "_asdict"):
            return {name: plain(part) for name, part in value._asdict().items()}
        return list(map(plain, value)) if isinstance(value, tuple) else value

    print_json({"schema": 1, **more, **{n: plain(v) for n, v in outcome._asdict().items()}})


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
