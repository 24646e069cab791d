"""Write one file so that it is either whole or as it was."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kpack_pkg.base.errors import KpackError, StrPath, blame


@contextmanager
def replacing(path: StrPath, mode: int | None = None) -> Iterator[str]:
    """Yield an empty file that takes the place of `path` if the block succeeds."""
    folder = os.path.dirname(path) or "."
    temporary = os.path.join(folder, f".kpack-new-{os.urandom(6).hex()}")
    with blame(path):
        if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
            raise KpackError("it exists, and is not a regular file; name another")
        os.makedirs(folder, exist_ok=True)
        os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
    try:
        yield temporary
        if mode is not None:
            os.chmod(temporary, stat.S_IMODE(mode))
        os.rename(temporary, path)
    except BaseException as error:
        os.unlink(temporary)
        if isinstance(error, OSError):
            with blame(path):
                raise
        raise


def write_file(path: StrPath, chunks: Iterable[bytes], mode: int | None = None) -> None:
    with replacing(path, mode) as temporary, open(temporary, "wb") as file:
        file.writelines(chunks)


def write_text(path: StrPath, text: str, mode: int | None = None) -> None:
    write_file(path, [text.encode("utf-8", "surrogateescape")], mode)
