"""Change many files so that an error, or the run after a kill, can undo it all.

Every step is logged to a journal in the tree before it is taken. Replaced files
live on as hard links until the journal says `done`.
"""

from __future__ import annotations

import errno
import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.fs.locks import locked
from kpack_pkg.fs.metadata import copy_metadata
from kpack_pkg.fs.region import open_region, write_at
from kpack_pkg.fs.tree import SCRATCH_PREFIX

JOURNAL = SCRATCH_PREFIX + "journal"


class _Step(NamedTuple):
    """`action` is one of:

    enter   the folder had `values` as mode, atime and mtime
    mkdir   the folder is ours
    temp    the file is ours
    add     a new file, with `values` as size and mtime
    swap    the same, over a file that is kept as `backup`
    remove  the file is kept as `backup`
    mode    the file had `values` as its mode
    prune   the folder goes at the end, if empty
    done    nothing is to be undone
    """

    action: str
    path: str = "."  # relative to the tree, which may be moved after a kill
    backup: str = ""
    values: Sequence[int] = ()


@contextmanager
def session(
    root: str, outside: Sequence[str], reporter: Reporter, dry_run: bool = False
) -> Iterator[Transaction]:
    """Lock `root` and the folders of `outside`, settle a killed run, and start a transaction."""
    folders = {os.path.dirname(prefix) for prefix in outside}
    missing = {folder for folder in folders if not os.path.isdir(folder)}
    # Another tree's run may share one that is not there yet, unless it lies within ours.
    make = [folder for folder in folders if not dry_run and not folder.startswith(f"{root}/")]
    with locked([root, *(folders - missing)], reporter, dry_run, make):
        if not dry_run:
            recover(root, outside, reporter)
        with Transaction(root, outside, reporter) as transaction:
            yield transaction


class _Scope:
    """The paths that a run may change: those in its tree, or with a prefix in `outside`."""

    def __init__(self, root: str, outside: Sequence[str]) -> None:
        self._prefixes = (os.path.join(root, ""), *outside)

    def __contains__(self, path: str) -> bool:
        return os.path.join(path, "").startswith(self._prefixes)

    def lies_below(self, folder: str) -> bool:
        return any(prefix.startswith(f"{folder}/") for prefix in self._prefixes)


class Transaction:
    """Use it as a context manager, with the tree locked: leaving without an error commits.

    `outside` has the path prefixes of the other trees that it may change.
    """

    def __init__(self, root: str, outside: Sequence[str], reporter: Reporter) -> None:
        self._root, self._reporter = root, reporter
        self._scope = _Scope(root, outside)
        self._steps: list[_Step] = []
        self._journal = -1
        self._journal_size = 0
        self._entered: set[str] = set()
        self._renames: list[tuple[str | None, str]] = []
        self._copies: dict[tuple[int, int], str] = {}
        self._modes: dict[str, int] = {}
        self._token = os.urandom(4).hex()

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error is None and (self._steps or self._modes):
                self._commit()
        finally:
            if self._journal >= 0:
                os.close(self._journal)
            if self._steps:
                self._finish()

    def _finish(self) -> None:
        """Clear up. A failure only warns, since an error would say that no change was made."""
        try:
            _settle(self._root, self._steps)
        except OSError:
            try:
                _settle(self._root, self._steps)
            except OSError as error:
                self._reporter.warn(
                    f"{shown(self._root)}: could not clear up ({error.strerror}); "
                    "run the command again before you use the tree"
                )

    def _log(self, action: str, path: str, backup: str = "", values: Sequence[int] = ()) -> None:
        step = _Step(action, os.path.relpath(path, self._root), backup, values)
        if action != "done":  # which counts only once it is written
            self._steps.append(step)
        if self._journal < 0:  # the first step, which enters the root
            _make_writable(self._root)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            self._journal = os.open(os.path.join(self._root, JOURNAL), flags, 0o600)
        line = json.dumps(step).encode() + b"\n"
        self._journal_size = write_at(self._journal, self._journal_size, [line])
        if action == "done":
            self._steps.append(step)

    def _enter(self, folder: str) -> None:
        if folder in self._entered:
            return
        if folder != self._root:
            self._enter(self._root)
        if not os.path.isdir(folder):
            self._enter(os.path.dirname(folder))
            self._log("mkdir", folder)
            os.makedirs(folder, exist_ok=True)
            os.chmod(folder, 0o755)
        elif folder in self._scope:  # above it, nothing is ours
            was = os.stat(folder)
            values = (stat.S_IMODE(was.st_mode), was.st_atime_ns, was.st_mtime_ns)
            self._log("enter", folder, values=values)
            _make_writable(folder)
        self._entered.add(folder)

    def _scratch_name(self) -> str:
        return f"{SCRATCH_PREFIX}{self._token}-{len(self._steps)}"

    def _reserve(self, destination: str) -> str:
        destination = os.path.abspath(destination)
        folder = os.path.dirname(destination)
        self._enter(folder)
        temporary = os.path.join(folder, self._scratch_name())
        self._log("temp", temporary)
        self._renames.append((temporary, destination))
        return temporary

    def create(self, destination: str) -> str:
        """Return an empty file that will become `destination`. Renames keep this order."""
        with blame(destination):
            temporary = self._reserve(destination)
            os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            os.chmod(temporary, 0o600)  # whatever the umask
        return temporary

    def write(self, destination: str, text: str) -> None:
        temporary = self.create(destination)
        with blame(destination), open(temporary, "r+b") as file:
            write_at(file.fileno(), 0, [text.encode("utf-8", "surrogateescape")])
            os.chmod(temporary, 0o644)

    def link(self, source: str, destination: str) -> None:
        """Have `destination` become a hard link to `source`, or across file systems a copy."""
        self._place(source, destination, may_link=True)

    def copy(self, source: str, destination: str) -> None:
        """Leave `source` untouched. Copies of hard links are linked to each other."""
        self._place(source, destination, may_link=False)

    def _place(self, source: str, destination: str, may_link: bool) -> None:
        with blame(destination):
            temporary = self._reserve(destination)
            status = os.lstat(source)
            inode = status.st_dev, status.st_ino
            if may_link or inode in self._copies:
                try:
                    os.link(self._copies.get(inode, source), temporary, follow_symlinks=False)
                    return
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(source), temporary)
            else:
                with open(temporary, "xb") as file:
                    write_at(file.fileno(), 0, open_region(source).chunks())
            copy_metadata(source, status, temporary, with_owner=may_link)
            self._copies[inode] = temporary

    def symlink(self, target: str, destination: str) -> None:
        with blame(destination):
            os.symlink(target, self._reserve(destination))

    def chmod(self, path: str, mode: int) -> None:
        """Change the mode that the file at `path` will have after the renames."""
        self._modes[os.path.abspath(path)] = mode

    def remove(self, path: str) -> None:
        path = os.path.abspath(path)
        self._enter(os.path.dirname(path))
        self._renames.append((None, path))

    def prune(self, folder: str) -> None:
        self._enter(os.path.dirname(folder))
        self._log("prune", folder)

    def _commit(self) -> None:
        for temporary, path in self._renames:
            with blame(path):
                name = self._scratch_name()
                backup = os.path.join(os.path.dirname(path), name)
                if temporary is None:
                    self._log("remove", path, name)
                    os.rename(path, backup)
                    continue
                if os.path.lexists(path):
                    self._log("swap", path, name, _stamp(temporary))
                    os.link(path, backup, follow_symlinks=False)
                else:
                    self._log("add", path, values=_stamp(temporary))
                os.rename(temporary, path)
        for path, mode in self._modes.items():
            with blame(path):
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode) and stat.S_IMODE(status.st_mode) != mode:
                    self._enter(self._root)
                    self._log("mode", path, values=[stat.S_IMODE(status.st_mode)])
                    os.chmod(path, mode)
        if not self._steps:
            return
        with blame(self._root):
            self._log("done", self._root)


def _make_writable(folder: str) -> None:
    if not os.access(folder, os.W_OK):
        os.chmod(folder, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IWUSR)


def _stamp(path: str) -> list[int]:
    try:
        status = os.lstat(path)
    except OSError:  # it is not there, or cannot be, as its name is too long
        return []
    return [status.st_size, status.st_mtime_ns]


def _discard(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def _settle(root: str, steps: Sequence[_Step]) -> None:
    """Undo the steps, or if they are done clear up after them. Safe to interrupt and repeat."""
    done = steps[-1].action == "done"
    placed = [(step, os.path.normpath(os.path.join(root, step.path))) for step in steps]
    for step, path in reversed(placed):
        backup = os.path.join(os.path.dirname(path), step.backup)
        # A file that was installed again since the kill is not ours to take back.
        ours = not done and _stamp(path) == list(step.values)
        if step.action == "mode" and not done and os.path.isfile(path) and not os.path.islink(path):
            os.chmod(path, *step.values)
        if step.action == "temp" or (step.action == "add" and ours):
            _discard(path)
        elif step.backup and os.path.lexists(backup):
            if ours:
                os.rename(backup, path)
            _discard(backup)
    for step, path in reversed(placed):
        if step.action == ("prune" if done else "mkdir"):
            with suppress(OSError):  # it is in use after all
                os.rmdir(path)
    for step, path in reversed(placed):
        if step is steps[0]:  # the root, which must stay writable to the end
            _discard(os.path.join(root, JOURNAL))
        if step.action == "enter" and os.path.isdir(path):
            mode, atime, mtime = step.values
            if stat.S_IMODE(os.stat(path).st_mode) != mode:
                os.chmod(path, mode)
            with suppress(PermissionError):  # only a folder's owner may
                os.utime(path, ns=(atime, mtime))


def recover(root: str, outside: Sequence[str], reporter: Reporter) -> None:
    """Settle what a killed run left. Beyond `root`, touch only paths with a prefix in `outside`."""
    journal = os.path.join(root, JOURNAL)
    if not os.path.lexists(journal):
        return
    reporter.note(f"clearing up after an interrupted run on {shown(root)}")
    with blame(journal, "run the interrupted command again, or install the tree afresh"):
        lines = open_region(journal).read().split(b"\n")[:-1]  # the last may be cut short
        steps = [_parse(line) for line in lines]
        scope = _Scope(root, outside)
        for step in steps:
            folder, name = os.path.split(os.path.normpath(os.path.join(root, step.path)))
            path = os.path.join(os.path.realpath(folder), name)
            if step.action == "enter":
                path = os.path.realpath(path)
            if path not in scope and not (step.action == "mkdir" and scope.lies_below(path)):
                raise KpackError(f"it is about {shown(path)}, which this run was not given")
        if steps:
            _settle(root, steps)
        _discard(journal)


def _parse(line: bytes) -> _Step:
    try:
        fields: Any = json.loads(line)
        step = _Step(*fields)
        counts = {"enter": 3, "add": 2, "swap": 2, "mode": 1}
        if (
            "\0" not in step.path + step.backup
            and "/" not in step.backup
            and step.backup.startswith(SCRATCH_PREFIX) == bool(step.backup)
            and [type(value) for value in step.values] == [int] * counts.get(step.action, 0)
        ):
            return step
    except (ValueError, TypeError):
        pass
    raise KpackError("the journal is damaged")
