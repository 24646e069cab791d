"""Unpack .deb and .rpm files into a scratch folder, for any verb that reads packages."""

from __future__ import annotations

import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from kpack_pkg.distro import tools
from kpack_pkg.distro.kinds import package_kind
from kpack_pkg.distro.package import Package
from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.errors import FormatError, blame, shown
from kpack_pkg.formats.archive import MAGIC as ARCHIVE_MAGIC
from kpack_pkg.fs.region import CHUNK
from kpack_pkg.fs.tree import list_tree


@contextmanager
def unpacked(
    paths: Sequence[str], everything: bool = False, folder: str | None = None
) -> Iterator[list[Package]]:
    """Without `everything`, files that are neither ELF files nor archives come out empty."""
    with tempfile.TemporaryDirectory(prefix="kpack-", dir=folder) as scratch:
        scratch = os.path.realpath(scratch)
        yield [_unpack(path, f"{scratch}/{n}.root", everything) for n, path in enumerate(paths)]


def _unpack(path: str, root: str, everything: bool) -> Package:
    with blame(path):
        if package_kind(path) == "deb":  # python-debian is not there on RPM systems
            from kpack_pkg.distro.debian.deb import read_deb as read
        else:
            from kpack_pkg.distro.rpm.query import read_rpm as read
        package, command = read(path, root)
        os.mkdir(root)
        with open(path, "rb") as file:
            _extract_from(command, file, root, everything)
        return package._replace(listing=list_tree(root))


def _extract_from(command: Sequence[str], file: IO[bytes], root: str, everything: bool) -> None:
    with tempfile.TemporaryFile() as said:
        try:
            process = subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE, stderr=said)
        except FileNotFoundError:
            raise tools.missing(command[0]) from None
        assert process.stdout
        fault = None
        with process:
            try:
                with tarfile.open(fileobj=process.stdout, mode="r|*", bufsize=CHUNK) as tar:
                    extract(tar, root, everything)
                while process.stdout.read(CHUNK):  # the tool checks its input to the end
                    pass
            except tarfile.TarError as error:
                fault = FormatError(f"damaged: its files cannot be read ({error})")
        if process.returncode > 0 or (process.returncode and not fault):
            said.seek(0)
            raise tools.failure(command[0], process.returncode, os.fsdecode(said.read()))
        if fault:
            raise fault


def extract(tar: tarfile.TarFile, root: str, everything: bool) -> None:
    """Nothing can be written outside `root`, nor later be read from there.

    No name may climb. Symlinks are made last, so no file is written through one, and
    each is made to lead to a place inside. Modes, owners and special files are left out.
    """
    files: set[str] = set()
    symlinks: dict[str, str] = {}
    for member in tar:
        name = _inside(member.name)
        path = os.path.join(root, name)
        if member.issym():
            symlinks[name] = member.linkname
        elif member.isdir():
            os.makedirs(path, exist_ok=True)
        elif member.islnk() or member.isfile():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if name in files:
                raise FormatError(f"damaged: it has {shown(name)} twice")
            if member.isfile():
                _write(tar.extractfile(member), path, everything)
            elif _inside(member.linkname) in files:
                os.link(os.path.join(root, _inside(member.linkname)), path)
            else:
                raise FormatError(f"damaged: {shown(name)} is a hard link to no file of its own")
            files.add(name)
    for name in symlinks:  # first all the folders, so that no symlink can be one of them
        os.makedirs(os.path.dirname(os.path.join(root, name)), exist_ok=True)
    for name, target in symlinks.items():
        if os.path.lexists(os.path.join(root, name)):
            raise FormatError(f"damaged: it has other files at or behind the symlink {shown(name)}")
        folder = os.path.dirname(f"/{name}")
        end = os.path.normpath(os.path.join(folder, target))
        os.symlink(os.path.relpath(end, folder), os.path.join(root, name))


def _inside(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise FormatError(f"damaged: the name {shown(name)} leads out of the package")
    return "/".join(parts)


def _write(content: IO[bytes] | None, path: str, everything: bool) -> None:
    with open(path, "xb") as file:
        head = content.read(4) if content else b""
        if content and (everything or head in (ELF_MAGIC, ARCHIVE_MAGIC)):
            file.write(head)
            shutil.copyfileobj(content, file, CHUNK)
