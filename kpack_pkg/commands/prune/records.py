"""Keep the RECORD of each installed Python package in step with its files."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from kpack_pkg.base.errors import blame
from kpack_pkg.commands.prune.survey import EXCLUDE_CURE
from kpack_pkg.commands.prune.walk import Scope, Tree
from kpack_pkg.device_code.loose_files import named_in
from kpack_pkg.fs.links import Root, folders_above, is_within
from kpack_pkg.package_files.wheel_record import read_rows, row_for, write_rows

_RECORD = ".dist-info/RECORD"
_PLACES = (f"*{_RECORD}", f"lib*/python*/*-packages/*{_RECORD}")  # seen from a folder above a tree


def new_records(
    scope: Scope,
    staged: Mapping[str, str | None],
    removed: Collection[str],
    pruned: Collection[str],
) -> Iterator[tuple[str, bytes]]:
    """Yield each RECORD that must change, with its new content.

    `staged` maps each binary that is about to be replaced to its new file, if that was written.
    A run that was cut short may have left other rows behind: those of the binaries in `pruned`,
    and those of GPU files that are gone. They are mended too.
    """
    names = {os.path.basename(path) for path in (*staged, *removed, *pruned)}
    for tree in scope.trees:  # a row may name a symlink to a file that changes
        names.update(map(os.path.basename, tree.listing.symlinks))
    tree_folders = {tree.folder for tree in scope.trees}

    def updated_row(row: list[str], site: str, root: Root) -> list[str] | None:
        """Return the row as it should be, or None if its file is gone."""
        if os.path.basename(row[0]) not in names and "gfx" not in row[0]:
            return row
        start = root.folder if os.path.isabs(row[0]) else site
        route = root.follow(os.path.join(start, row[0].lstrip("/")))
        path = route.end
        if path is None or tree_folders.isdisjoint(folders_above(path)):
            return row
        if any(step in removed for step in (*route.links, path)):
            return None
        if path in staged:
            new_file = staged[path]
            return row_for(row[0], new_file) if new_file else row[:1]
        if path in pruned and row[2:] not in ([], [""], [str(os.path.getsize(path))]):
            return row_for(row[0], path)
        is_gone = not route.links and not os.path.lexists(path) and named_in(row[0])
        return None if is_gone and scope.selects(path) else row

    records = {record: tree.root or Root("/") for tree in scope.trees for record in _records(tree)}
    for record, root in sorted(records.items()):
        if scope.selects(record):
            with blame(scope.name_of(record), EXCLUDE_CURE):
                rows = read_rows(Path(record).read_bytes())
                site = os.path.dirname(os.path.dirname(record))
                new_rows = [new for row in rows if (new := updated_row(row, site, root))]
            if new_rows != rows:
                yield record, write_rows(new_rows)


def _records(tree: Tree) -> Iterator[str]:
    """Yield each RECORD in the tree, and each of an environment that the tree is part of."""
    for path in tree.listing.files:
        if path.endswith(_RECORD):
            yield os.path.join(tree.folder, path)
    for folder in (tree.folder, *folders_above(tree.folder)):
        if tree.root is None or is_within(folder, tree.root.folder):
            for place in _PLACES:
                for record in glob.glob(os.path.join(glob.escape(folder), place)):
                    if os.path.realpath(record) == record and os.access(record, os.R_OK):
                        yield record
