"""Reading archives from Python."""

from __future__ import annotations

from kpack_pkg.base.errors import StrPath, blame
from kpack_pkg.formats.archive import Archive
from kpack_pkg.fs.region import open_region


class PackedKernelArchive:
    """A .kpack archive. The file stays open while this object lives."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        with blame(path):
            self._region = open_region(path)
            self._archive = Archive(self._region)
        self.group_name = self._archive.group_name
        self.gfx_arch_family = self._archive.family
        self.gfx_arches = self._archive.targets
        self.toc = self._archive.raw_toc()

    @classmethod
    def read(cls, path: StrPath) -> PackedKernelArchive:
        return cls(path)

    def get_kernel(self, key: str, arch: str) -> bytes | None:
        """Return the code object at `toc[key][arch]`, or None if there is no such entry."""
        row = self._archive.get(key, arch)
        with blame(self._path):
            return b"".join(self._archive.stream(self._region, row)) if row else None
