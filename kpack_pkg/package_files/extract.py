"""Read the tar stream that a distribution's tool makes of a package, and write out its files."""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Callable

from kpack_pkg.base import limits, programs
from kpack_pkg.base.errors import FormatError, KpackError, LimitError, shown
from kpack_pkg.fs.region import CHUNK, sha256

_AGAIN = "fetch or build it again"


class _StrictMember(tarfile.TarInfo):
    """tarfile takes a broken header for the end, and would so drop the files behind it."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> _StrictMember:
        try:
            return super().fromtarfile(tar)
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from None


@contextmanager
def tar_from(command: Sequence[str], package: str, scratch: str) -> Iterator[tarfile.TarFile]:
    """Run `command` with the file `package` as its input, and yield the tar file that it prints."""
    with open(package, "rb") as file, tempfile.TemporaryFile(dir=scratch) as errors:
        try:
            process = subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE, stderr=errors)
        except FileNotFoundError:
            raise programs.missing(command[0]) from None
        assert process.stdout
        fault = None
        with process:
            try:
                with tarfile.open(
                    fileobj=process.stdout, mode="r|*", bufsize=CHUNK, tarinfo=_StrictMember
                ) as tar:
                    yield tar
            except tarfile.TarError as error:
                fault = _damaged(f"its files cannot be read ({error})")
            while process.stdout.read(CHUNK):  # the tool checks its input to the end
                pass
        if process.returncode:
            errors.seek(0)
            failure = programs.failure(command[0], process.returncode, os.fsdecode(errors.read()))
            raise KpackError(f"{failure}; if the file is damaged, {_AGAIN}")
        if fault:
            raise fault


class Extractor:
    """Unpacks a tar file so that nothing outside `root` is written, or can later be read.

    No name may climb. Symlinks are made last, so no file is written through one, and each is
    made to lead to a place inside. Owners and special files are left out, and of a mode only
    the permissions of other users are kept.

    `is_wanted` is given a file's path and its first bytes. A file that is not wanted comes out
    empty, and `digests` then has the SHA-256 of what it held.
    """

    def __init__(
        self, root: str, is_wanted: Callable[[str, bytes], bool] = lambda path, head: True
    ) -> None:
        self._root, self._is_wanted = root, is_wanted
        self._folders = {""}
        self._files: set[str] = set()
        self._special: set[str] = set()
        self._symlinks: dict[str, str] = {}
        self.digests: dict[str, str] = {}

    def extract(self, tar: tarfile.TarFile) -> None:
        for member in tar:
            name = path_inside(member.name)
            with placing(name):
                self._add(tar, member, name)
        for name, target in self._symlinks.items():
            folder = os.path.dirname(f"/{name}")
            end = os.path.normpath(os.path.join(folder, target))
            with placing(name):
                os.symlink(os.path.relpath(end, folder), self._place(name))

    def _place(self, name: str) -> str:
        return os.path.join(self._root, name)

    def _add(self, tar: tarfile.TarFile, member: tarfile.TarInfo, name: str) -> None:
        self._make_folder(name if member.isdir() else os.path.dirname(name))
        if member.isdir():
            os.chmod(self._place(name), 0o700 | member.mode & 0o007)
        elif member.issym():
            self._symlinks[name] = member.linkname
        elif member.islnk():
            self._link(name, path_inside(member.linkname))
        elif member.isfile():
            self._write(tar, member, name)
        else:
            self._special.add(name)

    def _make_folder(self, name: str) -> None:
        """Make a folder and its parents, open to all, as rpm makes those that no package owns."""
        missing = []
        while name not in self._folders:
            missing.append(name)
            name = os.path.dirname(name)
        for name in reversed(missing):
            os.mkdir(self._place(name))
            os.chmod(self._place(name), 0o705)
            self._folders.add(name)

    def _link(self, name: str, first: str) -> None:
        """Make `name` a hard link to the earlier member `first`."""
        if first in self._symlinks:
            self._symlinks[name] = self._symlinks[first]
        elif first in self._files:
            os.link(self._place(first), self._place(name))
            self._files.add(name)
            if first in self.digests:
                self.digests[name] = self.digests[first]
        elif first not in self._special:
            raise _damaged(f"{_shortened(name)} is a hard link to no file of its own")

    def _write(self, tar: tarfile.TarFile, member: tarfile.TarInfo, name: str) -> None:
        content = tar.extractfile(member)
        assert content
        head = content.read(4)
        with open(self._place(name), "xb") as file:
            os.chmod(file.fileno(), 0o600 | member.mode & 0o004)
            if self._is_wanted(name, head):
                file.write(head)
                shutil.copyfileobj(content, file, CHUNK)
            else:
                rest = iter(lambda: content.read(CHUNK), b"")
                self.digests[name] = sha256(chain([head], rest)).hex()
        self._files.add(name)


@contextmanager
def placing(name: str) -> Iterator[None]:
    """Blame the package if the block cannot create its member `name`."""
    try:
        yield
    except (FileExistsError, NotADirectoryError):
        raise _damaged(f"it has two things at or above {_shortened(name)}") from None
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise LimitError(
            f"the path {_shortened(name)} is too long to unpack; give the file a shorter one"
        ) from None


def path_inside(name: str) -> str:
    """Return a member's path below the folder that it is unpacked into, or refuse it."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in name:
        raise _damaged(f"the name {_shortened(name)} leads out of the package")
    if len(parts) > limits.PATH_DEPTH:
        raise LimitError(
            f"the path {_shortened(name)} is {len(parts)} levels deep, past the limit of "
            f"{limits.PATH_DEPTH}; give the file a shorter one"
        )
    return "/".join(parts)


def _shortened(name: str) -> str:
    return shown(name if len(name) <= 120 else f"{name[:60]}…{name[-40:]}")


def _damaged(how: str) -> FormatError:
    return FormatError(f"damaged: {how}; {_AGAIN}")
