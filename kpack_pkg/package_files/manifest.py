"""The file in which a host lists the loose files that it gave away. docs/formats.md defines it.

A split binary's marker says which archives it needs. Nothing says that of loose files, so
without a manifest nobody could tell that one is missing, or is another build's.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError, UnsupportedError
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu.targets import is_processor

FOLDER, ENDING = "kpack-manifests", ".json"
SCHEMA = 1


class ManifestEntry(NamedTuple):
    """What one device package got."""

    processors: Sequence[str]  # the GPUs that open its files
    needs: Sequence[str]  # the suffixes of the packages whose files those GPUs open too
    files: Mapping[str, str | None]  # path -> its content, if that was known


class Manifest(NamedTuple):
    host: str
    entries: Mapping[str, ManifestEntry]  # by suffix


def is_manifest(path: str) -> bool:
    return path.endswith(ENDING) and os.path.basename(os.path.dirname(path)) == FOLDER


def read_manifest(path: str) -> Manifest:
    region = open_region(path)
    if region.size > limits.TEXT_BYTES:
        raise LimitError(f"it has {region.size} bytes, past the limit of {limits.TEXT_BYTES}")
    try:
        fields = json.loads(region.read())
        if _typed(fields["schema"], int) > SCHEMA:
            raise UnsupportedError("a later release of kpack-pkg wrote it; use that release")
        entries = {
            suffix: _read_entry(value) for suffix, value in _typed(fields["packages"], dict).items()
        }
        if not all(other in entries for entry in entries.values() for other in entry.needs):
            raise ValueError
        return Manifest(_typed(fields["host"], str), entries)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise FormatError("this manifest is damaged; build the package again") from None


def _read_entry(fields: Any) -> ManifestEntry:
    entry = ManifestEntry(
        processors=_typed(fields["processors"], list),
        needs=_typed(fields["needs"], list),
        files=_typed(fields["files"], dict),
    )
    is_text = all(content is None or isinstance(content, str) for content in entry.files.values())
    if not (is_text and entry.processors and all(map(is_processor, entry.processors))):
        raise ValueError
    return entry


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value
