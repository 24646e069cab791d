"""Write a .deb from members that have their owners and modes on paper, so that it needs no root."""

from __future__ import annotations

import gzip
import io
import lzma
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Union

import zstandard

from kpack_pkg.base.errors import LimitError
from kpack_pkg.formats import ar
from kpack_pkg.package_files.original import Effort

Content = Union[str, bytes, None]  # a file to read, the bytes themselves, or nothing
TarMembers = Sequence[tuple[tarfile.TarInfo, Content]]

_HEADER_SIZE, _LARGEST = 60, 10**10 - 1
_SUFFIXES = {Effort.LEAST: "gz", Effort.USUAL: "zst", Effort.MOST: "xz"}


def write_deb(path: str, control: TarMembers, data: TarMembers, time: int, effort: Effort) -> None:
    with open(path, "xb") as file:
        file.write(ar.MAGIC)
        with _member(file, "debian-binary", time):
            file.write(b"2.0\n")
        for name, members in (("control", control), ("data", data)):
            with _member(file, f"{name}.tar.{_SUFFIXES[effort]}", time):
                _write_tar(file, members, effort)


@contextmanager
def _member(file: IO[bytes], name: str, time: int) -> Iterator[None]:
    start = file.tell()
    file.write(bytes(_HEADER_SIZE))
    yield
    size = file.tell() - start - _HEADER_SIZE
    if size > _LARGEST:
        raise LimitError(f"a new package would pass the {_LARGEST} bytes that a .deb can hold")
    file.seek(start)
    file.write(f"{name:16}{time:<12}{0:<6}{0:<6}{100644:<8}{size:<10}`\n".encode())
    file.seek(0, io.SEEK_END)
    file.write(b"\n" if size % 2 else b"")


def _write_tar(file: IO[bytes], members: TarMembers, effort: Effort) -> None:
    with (
        _compressor(file, effort) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar,
    ):
        for member, content in members:
            if isinstance(content, str):
                with open(content, "rb") as source:
                    tar.addfile(member, source)
            else:
                tar.addfile(member, None if content is None else io.BytesIO(content))


def _compressor(file: IO[bytes], effort: Effort) -> gzip.GzipFile | IO[bytes]:
    if effort is Effort.LEAST:
        return gzip.GzipFile("", "wb", 1, file, mtime=0)
    if effort is Effort.MOST:
        return lzma.LZMAFile(file, "wb")
    # Even the quickest level of xz would take longer than the whole split.
    compressor = zstandard.ZstdCompressor(level=9, threads=2, write_checksum=True)
    return compressor.stream_writer(file, closefd=False)
