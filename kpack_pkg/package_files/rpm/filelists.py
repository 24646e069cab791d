"""Paths as rpm reads them in a `%files -f` list."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, shown

_SPECIAL = r"""[][%*?{}"'\\]"""
_SYSTEM_FOLDER = re.compile(r"[^/]+|(usr|var|usr/local)/[^/]+|usr/share/(doc|licenses|man)")


class FileListWriter(NamedTuple):
    root: str
    shared: Sequence[str]  # folders that other packages own, as they do all above them
    literal_quotes: bool  # from rpm 4.19

    def quote(self, path: str) -> str:
        if not path.isprintable():
            raise KpackError(f"{shown(path)}: rpm takes only printable UTF-8 in a name; rename it")
        if not re.search(f"{_SPECIAL}| ", path):
            return f"/{path}"
        if self.literal_quotes:
            return '"/' + re.sub(r'(["\\])', r"\\\1", path).replace("%", "%%") + '"'
        if not re.search(_SPECIAL, path):
            return f'"/{path}"'
        # Older rpm expands and unquotes a name several times over, but never a glob's match.
        pattern = re.sub(f"{_SPECIAL}| ", "?", path)
        if len(glob.glob(f"{glob.escape(self.root)}/{pattern}")) > 1:
            raise KpackError(
                f"{shown(path)}: before 4.19, rpm cannot tell this name from another "
                f"that matches {shown(pattern)}; rename it"
            )
        return f"/{pattern}"

    def folders(self, paths: Iterable[str]) -> list[str]:
        """List the folders above `paths` that are not the system's."""
        folders = set()
        for path in paths:
            while (path := os.path.dirname(path)) and not (
                _SYSTEM_FOLDER.fullmatch(path)
                or any(f"{s}/".startswith(f"{path}/") for s in self.shared)
            ):
                folders.add(path)
        return sorted(folders)

    def lines(self, files: Iterable[str], folders: Iterable[str], prefix: str = "") -> str:
        entries = [f"%dir {self.quote(folder)}" for folder in folders]
        entries += map(self.quote, files)
        # The blank line keeps rpm from rejecting a list that has no entry.
        return "".join(f"{prefix}{entry}\n" for entry in entries) + "\n"
