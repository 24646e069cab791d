"""Replace files of an installed tree, where each is the only copy.

The transaction of a staged tree never syncs, and keeps the old files as hard links. Here a new
file reaches the disk before it gets its name, so even a power cut leaves the old or the new one.
No old file is linked or renamed, as a container's file system would first copy all of it.
"""

from __future__ import annotations

import os
from contextlib import suppress

from kpack_pkg.base.errors import KpackError, blame, shown

TEMPORARY_PREFIX = ".kpack-pruned-"


class Replacements:
    """A context manager: leaving it without an error makes the changes, replacements first."""

    def __init__(self) -> None:
        self._renames: dict[str, str] = {}  # temporary file -> its place
        self._removals: list[str] = []

    def __enter__(self) -> Replacements:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error is None:
                self._commit()
        finally:
            for temporary in self._renames:
                with suppress(FileNotFoundError):
                    os.unlink(temporary)

    def create(self, destination: str) -> str:
        """An empty file that will become `destination`."""
        with blame(destination):
            temporary = self._reserve(destination)
            os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            os.chmod(temporary, 0o600)  # whatever the umask
        return temporary

    def link(self, temporary: str, destination: str) -> None:
        with blame(destination):
            os.link(temporary, self._reserve(destination))

    def remove(self, path: str) -> None:
        self._removals.append(path)

    def _reserve(self, destination: str) -> str:
        name = TEMPORARY_PREFIX + os.urandom(6).hex()
        temporary = os.path.join(os.path.dirname(destination), name)
        self._renames[temporary] = destination
        return temporary

    def _commit(self) -> None:
        for temporary, destination in self._renames.items():
            with blame(destination):
                _sync(temporary)
        half_done = "each file is whole, but only some were changed; run the command again"
        for temporary, destination in self._renames.items():
            with blame(destination, half_done):
                os.rename(temporary, destination)
        for path in self._removals:
            with blame(path, half_done):
                os.unlink(path)
        for folder in {os.path.dirname(p) for p in (*self._renames.values(), *self._removals)}:
            with suppress(OSError):  # then the change is only less sure to last
                _sync(folder)


def require_writable(path: str) -> None:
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
