"""Unpack a Python wheel, and write it again from the changed tree."""

from __future__ import annotations

import lzma
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import FormatError
from kpack_pkg.fs.region import CHUNK
from kpack_pkg.package_files.extract import path_inside, placing
from kpack_pkg.package_files.wheel_record import row_for, write_rows

_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
# zipfile raises the last two for an encrypted member, and for an unknown compression.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    UnicodeDecodeError,
    RuntimeError,
)


class Wheel(NamedTuple):
    """A wheel that is unpacked at `root`."""

    root: str
    members: Sequence[zipfile.ZipInfo]
    record: str  # the name of its RECORD
    comment: bytes

    @property
    def paths(self) -> list[str]:
        return [path_inside(member.filename) for member in self.members]

    @property
    def signatures(self) -> list[str]:
        """Return the members that sign RECORD, and so cannot outlive a change."""
        return [path for path in self.paths if path in (f"{self.record}.jws", f"{self.record}.p7s")]


def unpack_wheel(path: str, root: str) -> Wheel:
    """Unpack as pip would: every member is a folder or a plain file, and never a link."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            records = [m.filename for m in members if _RECORD.fullmatch(m.filename)]
            if len(records) != 1:
                raise FormatError(
                    f"it has {len(records)} files named *.dist-info/RECORD, where a wheel has one; "
                    "fetch or build it again"
                )
            for member in members:
                _extract(archive, member, root)
            return Wheel(root, members, records[0], archive.comment)
    except _ZIP_ERRORS as error:
        raise FormatError(
            f"damaged: its files cannot be read ({error}); fetch or build it again"
        ) from None


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, root: str) -> None:
    name = path_inside(member.filename)
    place = os.path.join(root, name)
    with placing(name):
        os.makedirs(place if member.is_dir() else os.path.dirname(place), exist_ok=True)
        if not member.is_dir():
            with archive.open(member) as source, open(place, "xb") as file:
                shutil.copyfileobj(source, file, CHUNK)


def write_wheel(wheel: Wheel, removed: Collection[str], path: str) -> None:
    """Write all members but those `removed`, in their old order and with their modes and times.

    RECORD is made anew from the files, so it is right even if the original's was not.
    """
    removed = {*removed, *wheel.signatures}
    members = [(m, name) for m, name in zip(wheel.members, wheel.paths) if name not in removed]
    rows = [
        row_for(member.filename, os.path.join(wheel.root, name))
        for member, name in members
        if not member.is_dir() and name != wheel.record
    ]
    with open(os.path.join(wheel.root, wheel.record), "wb") as file:
        file.write(write_rows([*rows, [wheel.record, "", ""]]))

    with zipfile.ZipFile(path, "x") as archive:
        archive.comment = wheel.comment
        for old, name in members:
            member = zipfile.ZipInfo(old.filename, old.date_time)
            member.compress_type, member.create_system = old.compress_type, old.create_system
            member.external_attr = old.external_attr
            if member.is_dir():
                archive.writestr(member, b"")
                continue
            place = os.path.join(wheel.root, name)
            member.file_size = os.path.getsize(place)  # by which zipfile knows to use ZIP64
            with open(place, "rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, CHUNK)
