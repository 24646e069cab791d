"""Temporary room: a folder that no signal leaves behind, and an error that says when it is full."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from kpack_pkg.base.errors import LimitError, shown

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


def temporary_area() -> str:
    """Return TMPDIR. Python would pass over a full one in silence, and go on to fill /tmp."""
    chosen = os.environ.get("TMPDIR", "")
    is_usable = os.path.isdir(chosen) and os.access(chosen, os.W_OK | os.X_OK)
    return chosen if is_usable else tempfile.gettempdir()


@contextmanager
def writing_in(folder: str | None) -> Iterator[str]:
    """Yield `folder`, or else the temporary area. If the block runs out of room, blame that."""
    place = folder or temporary_area()
    try:
        yield place
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        cure = "free some" if folder else "free some, or set TMPDIR to a larger folder"
        raise LimitError(
            f"{shown(place)} has no room for temporary files ({error.strerror}); {cure}"
        ) from None


@contextmanager
def scratch_folder(parent: str | None = None, prefix: str = "kpack-") -> Iterator[str]:
    folder = None
    try:
        with writing_in(parent) as place, signals_held():
            folder = tempfile.mkdtemp(prefix=prefix, dir=place)
        yield os.path.realpath(folder)
    finally:
        with signals_held():
            if folder:
                shutil.rmtree(folder)


@contextmanager
def signals_held() -> Iterator[None]:
    """Hold back the signals that end a run. A closing terminal sends more than one."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
