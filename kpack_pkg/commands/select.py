"""Make a choice of GPUs on this machine, and see that nothing else changes.

Pins, locks and settings can make a package manager do more or less than it is asked, and still
exit with 0. So each step is first simulated, and refused unless it would do just what we planned.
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
from kpack_pkg.installed.database import Change, Database, Step, list_names
from kpack_pkg.installed.managers import DNF, Manager, manager_named
from kpack_pkg.installed.wanted import Choice

_LOOK_FOR_OBSTACLES = "look for a pin, lock, exclude or setting that forbids it"


def select_gpus(
    choice: Choice,
    manager_name: str,
    announce: Callable[[Sequence[str]], None],
    reporter: Reporter,
    *,
    assume_yes: bool,
    dry_run: bool,
) -> bool:
    """Make the choice, and return whether there was anything to change.

    `announce` hears of each command before it is run.
    """
    manager = manager_named(manager_name)
    start = now = manager.installed()
    try:
        with tempfile.TemporaryDirectory(prefix="kpack-") as scratch:
            steps = manager.steps(start, choice, scratch, reporter)
            for step in steps:
                if dry_run and manager_name == DNF and os.geteuid():
                    reporter.note("only root can ask dnf what this command would do")
                elif step.change and (step is steps[0] or not dry_run):
                    _simulate(manager, step, now)  # a later step needs the earlier ones done
                program, verb, *arguments = step.command
                command = [program, verb, "-y", *arguments] if assume_yes else step.command
                announce(command)
                if not dry_run:
                    status = _run_to_its_end(command)
                    before, now = now, manager.installed()
                    _check_outcome(step, Change.between(before, now), status, reporter)
    except KpackError as error:
        raise KpackError(f"{error}\n{_describe_changes(start, now)}") from None
    return bool(steps)


def _simulate(manager: Manager, step: Step, database: Database) -> None:
    """Raise unless the package manager says that it would do just what the step is for."""
    program = step.command[0]
    try:
        change = manager.simulate(step, database)
    except KpackError as error:
        raise KpackError(f"cannot {step.change}: {error}") from None
    if more := change.without(step.change):
        cure = "do that yourself first"
        if more.remove:
            cure += ", or choose the GPUs that those packages need too"
        raise KpackError(f"{program} would also {more}; {cure}")
    if missing := step.change.without(change):
        raise KpackError(f"{program} would not {missing}; {_LOOK_FOR_OBSTACLES}")


def _check_outcome(step: Step, change: Change, status: int, reporter: Reporter) -> None:
    program = step.command[0]
    if status and not (change and change == step.change):
        failure = programs.failure(program, status, "")
        raise KpackError(f"{failure}; {step.cure}") if step.cure else failure
    if missing := step.change.without(change):
        raise KpackError(f"{program} reports success, but did not {missing}; {_LOOK_FOR_OBSTACLES}")
    if change != step.change:
        raise KpackError(f"{program} did more than it had said; look for a hook or a plug-in")
    if status:
        reporter.warn(f"{program} ended with status {status}, but has done its work")


def _describe_changes(start: Database, now: Database) -> str:
    change = Change.between(start, now)
    unfinished = set(now.unfinished).difference(start.unfinished)
    outcomes = {"installed": change.add, "removed": change.remove, "unfinished": unfinished}
    lines = [f"{word}: {list_names(ids)}" for word, ids in outcomes.items() if ids]
    if not lines:
        return "no package was changed"
    return "\n".join([*lines, "kpack-pkg doctor says whether the libraries still work"])


def _run_to_its_end(command: Sequence[str]) -> int:
    """Run it with our own signals put off, as Python would kill it in mid-transaction."""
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
