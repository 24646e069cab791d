"""Replace files of an installed tree, where each is the only copy.

The transaction of a staged tree never syncs, and keeps the old files as hard links. Here a new
file reaches the disk before it gets its name, so even a power cut leaves the old or the new one.
No old file is linked or renamed, as a container's file system would first copy all of it.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Callable

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.fs.scratch import signals_held

_PREFIX = ".kpack-pruned-"
# A random part, and then a stamp of the file to be replaced. Release 0.2 wrote no stamp.
_TEMPORARY_NAME = re.compile(re.escape(_PREFIX) + r"[0-9a-f]{12}(?:-[0-9a-f]{12})?")
_NAMES_IN_MESSAGE = 5


class Replacements:
    """A context manager. Leaving it without an error replaces the files, and then removes any."""

    def __init__(self) -> None:
        self._renames: dict[str, str] = {}  # temporary file -> its place
        self._last_renames: dict[str, str] = {}
        self._removals: list[str] = []
        self._folders: list[str] = []
        self._changed: list[str] = []

    def __enter__(self) -> Replacements:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error is None:
                self._commit()
        finally:
            self._discard_temporaries()

    def create(self, destination: str, is_last: bool = False) -> str:
        """Return an empty file that will become `destination`.

        A file that describes the others `is_last`, and is renamed only after the removals.
        """
        with blame(destination):
            temporary = self._reserve(destination, is_last)
            os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            os.chmod(temporary, 0o600)  # whatever the umask
        return temporary

    def link(self, temporary: str, destination: str) -> None:
        """Have `destination` become one more name of a file from `create`."""
        with blame(destination):
            os.link(temporary, self._reserve(destination))

    def remove(self, files: Iterable[str], folders: Iterable[str]) -> None:
        """Have the files removed, and then the folders, in this order and if they are empty."""
        self._removals += files
        self._folders += folders

    def _reserve(self, destination: str, is_last: bool = False) -> str:
        name = f"{_PREFIX}{os.urandom(6).hex()}-{_stamp(destination)}"
        temporary = os.path.join(os.path.dirname(destination), name)
        renames = self._last_renames if is_last else self._renames
        renames[temporary] = destination
        return temporary

    def _commit(self) -> None:
        for temporary, destination in {**self._renames, **self._last_renames}.items():
            with blame(destination):
                _sync(temporary)
        with signals_held():
            for temporary, destination in self._renames.items():
                self._change(destination, os.rename, temporary, destination)
            for path in self._removals:
                self._change(path, os.unlink, path)
            for temporary, destination in self._last_renames.items():
                self._change(destination, os.rename, temporary, destination)
            for folder in self._folders:
                with suppress(OSError):  # something was put in it since
                    os.rmdir(folder)
        for folder in set(map(os.path.dirname, self._changed)):
            with suppress(OSError):  # then the change is only less sure to last
                _sync(folder)

    def _change(self, path: str, action: Callable[..., None], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            raise KpackError(f"{shown(path)}: {error.strerror}; {self._progress()}") from error
        self._changed.append(path)

    def _progress(self) -> str:
        cure = "mend that or exclude the file with -X, and run the command again"
        if not self._changed:
            return f"no file was touched; {cure}"
        names = ", ".join(map(shown, self._changed[:_NAMES_IN_MESSAGE]))
        if len(self._changed) > _NAMES_IN_MESSAGE:
            names += f" and {len(self._changed) - _NAMES_IN_MESSAGE} more"
        return f"each file is whole, but these were already changed: {names}; {cure} to finish"

    def _discard_temporaries(self) -> None:
        """Remove all but the hard links to a file that is in place, which the next run needs."""
        placed = {_inode(path) for path in self._changed if os.path.lexists(path)}
        for temporary in (*self._renames, *self._last_renames):
            with suppress(FileNotFoundError):
                if _inode(temporary) not in placed:
                    os.unlink(temporary)


def is_temporary(name: str) -> bool:
    return _TEMPORARY_NAME.fullmatch(name) is not None


def finish_killed_run(temporaries: Sequence[str], files: Iterable[str]) -> None:
    """Clear away an earlier run's temporary files, and join the hard links that it parted.

    Say a.so and b.so were one file, and the run was killed when only a.so had been replaced. The
    temporary file for b.so is then a hard link to the new a.so, which shows that it is whole and
    checked. It takes b.so's place, if that is still the file which its name is stamped with.
    `files` has all the other files of the trees.
    """
    if not temporaries:
        return
    placed, by_stamp = set(), {}
    for path in files:
        placed.add(_inode(path))
        by_stamp[os.path.dirname(path), _stamp(path)] = path
    for temporary in temporaries:
        with blame(temporary):
            destination = by_stamp.get((os.path.dirname(temporary), temporary.rpartition("-")[2]))
            if destination and _inode(temporary) in placed:
                os.rename(temporary, destination)
            else:
                os.unlink(temporary)


def _stamp(path: str) -> str:
    status = os.lstat(path)
    facts = f"{os.path.basename(path)}/{status.st_size}/{status.st_mtime_ns}"
    return hashlib.sha256(os.fsencode(facts)).hexdigest()[:12]


def _inode(path: str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_dev, status.st_ino


def require_writable(path: str) -> None:
    """Raise unless we may replace or remove this file."""
    if not os.access(os.path.dirname(path), os.W_OK | os.X_OK):
        raise KpackError(
            f"{shown(path)}: its folder cannot be written; run as its owner, or exclude it with -X"
        )


def _sync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
