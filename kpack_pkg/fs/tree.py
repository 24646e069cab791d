"""Walking a staged tree, without ever following a symlink."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Callable, NamedTuple

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.fs.region import Region, open_region

SCRATCH_PREFIX = ".kpack-tmp-"


class File(NamedTuple):
    """One inode, with each name that it has in the tree."""

    root: str
    paths: tuple[str, ...]
    status: os.stat_result

    @property
    def path(self) -> str:
        return self.paths[0]

    @property
    def locations(self) -> list[str]:
        return [os.path.join(self.root, path) for path in self.paths]

    @property
    def inode(self) -> tuple[int, int]:
        return self.status.st_dev, self.status.st_ino

    @property
    def version(self) -> tuple[int, int, int]:
        return _version(self.status)

    def open(self) -> Region:
        region = open_region(self.locations[0])
        if _version(os.lstat(self.locations[0])) != self.version:
            raise KpackError("another program changed it during the run")
        return region


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class Listing(NamedTuple):
    files: list[str]
    symlinks: list[str]
    scratch: list[str]  # what an interrupted run left


def list_tree(
    root: str, skip: tuple[str, ...] = (), enters: Callable[[str], bool] = lambda folder: True
) -> Listing:
    """List the paths below `root`, relative to it and sorted.

    A folder is left out if its whole path starts with one of `skip`, or if `enters` returns False
    for its relative path.
    """
    listing = Listing([], [], [])
    pending = [""]
    while pending:
        folder = pending.pop()
        location = os.path.join(root, folder)
        subfolders = []
        with blame(location.rstrip("/") or "/"), os.scandir(location) as entries:
            for entry in entries:
                path = folder + entry.name
                if entry.name.startswith(SCRATCH_PREFIX):
                    listing.scratch.append(path)
                elif entry.is_file(follow_symlinks=False):
                    listing.files.append(path)
                elif entry.is_symlink():
                    listing.symlinks.append(path)
                elif entry.is_dir() and not f"{entry.path}/".startswith(skip):
                    subfolders.append(path)
        pending += (f"{path}/" for path in sorted(subfolders) if enters(path))
    for paths in listing:
        paths.sort()
    return listing


def starting_with(root: str, paths: Iterable[str], magics: tuple[bytes, ...]) -> Iterator[str]:
    """Yield the files that start with one of `magics`. Each takes only three system calls."""
    prefix = os.path.join(root, "")
    size = max(map(len, magics))
    for path in paths:
        try:
            fd = os.open(prefix + path, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                head = os.read(fd, size)
            finally:
                os.close(fd)
        except OSError as error:
            raise KpackError(
                f"{shown(path)}: cannot tell whether it holds device code: {error.strerror}; "
                "make it readable, or exclude it"
            ) from error
        if head.startswith(magics):
            yield path


def group_links(root: str, paths: Iterable[str]) -> list[File]:
    files: dict[tuple[int, int], File] = {}
    for path in paths:
        status = os.lstat(os.path.join(root, path))
        known = files.get((status.st_dev, status.st_ino), File(root, (), status))
        files[status.st_dev, status.st_ino] = known._replace(paths=(*known.paths, path))
    return list(files.values())


def refuse_scratch(listing: Listing) -> None:
    if listing.scratch:
        raise KpackError(
            f"{shown(listing.scratch[0])}: an interrupted run left it; "
            "run that command again to finish it"
        )


def refuse_symlinks(root: str, path: str) -> None:
    """Raise if writing `path` under `root` would follow or replace a symlink."""
    location = root
    for name in path.split("/"):
        location = os.path.join(location, name)
        if os.path.islink(location):
            raise KpackError(
                f"{shown(location)}: it is a symlink, and those are never followed or changed; "
                "remove it, or choose another folder for the archives"
            )
