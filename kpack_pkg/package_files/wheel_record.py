"""RECORD, in which a wheel or an installed Python package lists its files with their hashes."""

from __future__ import annotations

import base64
import csv
import io
from collections.abc import Iterable, Sequence

from kpack_pkg.base.errors import FormatError
from kpack_pkg.fs.region import open_region, sha256


def read_rows(content: bytes) -> list[list[str]]:
    """Return each row: a path, a hash and a size, of which the last two may be empty."""
    text = io.StringIO(content.decode("utf-8", "surrogateescape"), newline="")
    try:
        return [row for row in csv.reader(text) if row]
    except csv.Error as error:
        raise FormatError(f"this RECORD is damaged ({error})") from None


def write_rows(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode("utf-8", "surrogateescape")


def row_for(name: str, file: str) -> list[str]:
    """Return the row that lists the content of `file` under `name`."""
    region = open_region(file)
    digest = base64.urlsafe_b64encode(sha256(region.chunks())).rstrip(b"=").decode()
    return [name, f"sha256={digest}", str(region.size)]
