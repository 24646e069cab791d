"""What each archive is to hold, as a value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import LimitError, shown
from kpack_pkg.device_code.routing import route
from kpack_pkg.device_code.sources import Code, Source
from kpack_pkg.formats.archive import Row
from kpack_pkg.formats.marker import split_key
from kpack_pkg.gpu.targets import sort_names


class ArchiveContents(NamedTuple):
    processor: str
    targets: tuple[str, ...]
    rows: tuple[Row, ...]
    objects: tuple[Source, ...]  # by ordinal

    def with_objects(self, objects: Sequence[Source]) -> ArchiveContents:
        rows = tuple(row._replace(size=objects[row.ordinal].size) for row in self.rows)
        return self._replace(rows=rows, objects=tuple(objects))


def plan_archives(code: Mapping[str, Code], generics: Mapping[str, str]) -> list[ArchiveContents]:
    """Plan one archive for each processor, from the code objects of each wrapper's key."""
    for key, objects in code.items():
        for target, source in objects.items():
            if source.size > limits.OBJECT_BYTES:
                raise LimitError(
                    f"{shown(split_key(key)[0])}: its code object for {target} has {source.size} "
                    f"bytes, past the loader's limit of {limits.OBJECT_BYTES}; "
                    "split its source file"
                )
    return [_contents(processor, table) for processor, table in route(code, generics).items()]


def _contents(processor: str, table: Mapping[str, Code]) -> ArchiveContents:
    ordinals: dict[Source, int] = {}
    rows = [
        Row(key, str(target), ordinals.setdefault(source, len(ordinals)), source.size)
        for key in sorted(table, key=split_key)
        for target, source in sorted(table[key].items())
    ]
    targets = sort_names(row.target for row in rows)
    return ArchiveContents(processor, targets, tuple(rows), tuple(ordinals))
