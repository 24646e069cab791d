"""Make a choice of GPUs on this machine, and see that nothing else changes.

Pins, locks and settings can make a package manager do more or less than it is asked, and still
exit with 0. So each step is first rehearsed, and refused unless it would do just what we planned.
Once it has run, the package database says whether it did.
"""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.installed.database import Effect, Step, listed
from kpack_pkg.installed.managers import DNF, manager_named
from kpack_pkg.installed.wanted import Choice

_HINDRANCES = "look for a pin, lock, exclude or setting that forbids it"


class Chooser:
    """`announce` hears of each command before it is run."""

    def __init__(
        self, manager: str, announce: Callable[[Sequence[str]], None], reporter: Reporter
    ) -> None:
        self._manager, self._announce, self._reporter = manager_named(manager), announce, reporter
        self._rehearses_as_root_only = manager == DNF
        self._start = self._now = self._manager.installed()

    def choose(self, choice: Choice, assume_yes: bool, dry_run: bool) -> bool:
        """Return whether there was anything to change."""
        with tempfile.TemporaryDirectory(prefix="kpack-") as scratch:
            try:
                steps = self._manager.steps(self._start, choice, scratch, self._reporter)
                if dry_run:
                    self._show(steps, assume_yes)
                else:
                    self._take_all(steps, assume_yes)
            except KpackError as error:
                raise KpackError(f"{error}\n{self._aftermath()}") from None
        return bool(steps)

    def _show(self, steps: Sequence[Step], assume_yes: bool) -> None:
        if steps and self._rehearses_as_root_only and os.geteuid():
            self._reporter.note("only root can ask dnf what these commands would do")
        elif steps:  # a later step makes no sense until this one is done
            self._rehearse(steps[0])
        for step in steps:
            self._announce(_command(step, assume_yes))

    def _take_all(self, steps: Sequence[Step], assume_yes: bool) -> None:
        for number, step in enumerate(steps):
            before = self._now
            try:
                self._take(step, assume_yes)
            except KpackError:
                if self._now.ids == before.ids:
                    self._take_back(steps[:number])
                raise

    def _take_back(self, done: Sequence[Step]) -> None:
        try:
            for step in reversed(done):
                if step.reversal:
                    self._reporter.note("the choice cannot be completed, so we take back its start")
                    self._take(step.reversal, assume_yes=True)
        except KpackError as error:
            self._reporter.warn(str(error))

    def _take(self, step: Step, assume_yes: bool) -> None:
        self._rehearse(step)
        command, before = _command(step, assume_yes), self._now
        self._announce(command)
        status = _run_to_its_end(command)
        self._now = self._manager.installed()
        effect, program = Effect.between(before, self._now), command[0]
        if effect == step.effect:
            if status:
                self._reporter.warn(f"{program} ended with status {status}, but has done its work")
        elif status:
            raise programs.failure(program, status, "")
        elif missing := step.effect.beyond(effect):
            raise KpackError(f"{program} reports success, but did not {missing}; {_HINDRANCES}")
        else:
            raise KpackError(f"{program} did more than it had said; look for a hook or a plug-in")

    def _rehearse(self, step: Step) -> None:
        program = step.command[0]
        try:
            effect = self._manager.rehearse(step, self._now)
        except KpackError as error:
            raise KpackError(f"cannot {step.effect}: {error}") from None
        if more := effect.beyond(step.effect):
            cure = "do that yourself first"
            if more.remove:
                cure += ", or choose the GPUs that those packages need too"
            raise KpackError(f"{program} would also {more}; {cure}")
        if missing := step.effect.beyond(effect):
            raise KpackError(f"{program} would not {missing}; {_HINDRANCES}")

    def _aftermath(self) -> str:
        effect = Effect.between(self._start, self._now)
        unfinished = set(self._now.unfinished).difference(self._start.unfinished)
        outcomes = {"installed": effect.add, "removed": effect.remove, "unfinished": unfinished}
        changes = [f"{word}: {listed(ids)}" for word, ids in outcomes.items() if ids]
        if not changes:
            return "no package was changed"
        return "\n".join([*changes, "kpack-pkg doctor says whether the libraries still work"])


def _command(step: Step, assume_yes: bool) -> list[str]:
    program, verb, *rest = step.command
    return [program, verb, "-y", *rest] if assume_yes else step.command


def _run_to_its_end(command: Sequence[str]) -> int:
    """Put off our own signals. Python would kill the program in the middle of a transaction."""
    caught: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        return subprocess.call(command)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
