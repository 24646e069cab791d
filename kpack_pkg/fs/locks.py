"""Lock folders themselves: that leaves no file, and ends with the process."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from kpack_pkg.base.errors import blame, shown
from kpack_pkg.base.reporter import Reporter


@contextmanager
def locked(
    folders: Collection[str], reporter: Reporter, shared: bool = False, make: Collection[str] = ()
) -> Iterator[None]:
    """Lock folders. Those in `make` are created if need be, and removed if they stay empty."""
    with ExitStack() as locks:
        # Every run takes its locks in the same order, so no two wait for each other.
        names = {os.path.realpath(folder): folder for folder in (*folders, *make)}
        for _, folder in sorted(names.items()):
            locks.enter_context(_locked(folder, reporter, shared, folder in make))
        yield


@contextmanager
def _locked(folder: str, reporter: Reporter, shared: bool, make: bool) -> Iterator[None]:
    made: list[str] = []
    with ExitStack() as held:
        with blame(folder):
            while True:
                if make:
                    _make(folder, made)
                fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                held.callback(os.close, fd)
                _wait(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, folder, reporter)
                with suppress(FileNotFoundError):  # the run before us may have removed it
                    if os.path.samestat(os.fstat(fd), os.stat(folder)):
                        break
        try:
            yield
        finally:
            for path in reversed(made):
                with suppress(OSError):
                    os.rmdir(path)


def _wait(fd: int, mode: int, folder: str, reporter: Reporter) -> None:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        reporter.note(f"waiting for another run on {shown(folder)}")
        fcntl.flock(fd, mode)


def _make(folder: str, made: list[str]) -> None:
    if not os.path.lexists(folder):
        _make(os.path.dirname(folder), made)
        with suppress(FileExistsError):
            os.mkdir(folder)
            made.append(folder)
            os.chmod(folder, 0o755)
