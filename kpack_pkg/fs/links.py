"""Follow symlinks within a root, as the kernel would after a chroot to that folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Callable, NamedTuple

_MAX_LINKS = 40  # as in Linux


class Route(NamedTuple):
    """The way that a path takes."""

    links: tuple[str, ...]  # the symlinks that it passes, in order
    end: str | None  # None if the links form a loop


def follow(path: str, read_link: Callable[[str], str | None]) -> Route:
    """Resolve `path`, which need not exist. `read_link` returns None for what is no symlink.

    With opt/rocm -> /etc/rocm and etc/rocm -> ../opt/rocm-6.4, the path opt/rocm/lib passes
    those two links and ends at opt/rocm-6.4/lib.
    """
    links: list[str] = []
    resolved: list[str] = []
    pending = path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == "..":
            resolved = resolved[:-1]
        elif name not in ("", "."):
            here = "/".join([*resolved, name])
            target = read_link(here)
            if target is None:
                resolved.append(name)
                continue
            if len(links) == _MAX_LINKS:
                return Route(tuple(links), None)
            links.append(here)
            if target.startswith("/"):
                resolved = []
            pending += target.split("/")[::-1]
    return Route(tuple(links), "/".join(resolved))


class Root:
    """A real folder that stands for "/". It remembers each link that it has read."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._targets: dict[str, str | None] = {}

    def read_link(self, path: str) -> str | None:
        if path not in self._targets:
            try:
                self._targets[path] = os.readlink(self.locate(path))
            except OSError:
                self._targets[path] = None
        return self._targets[path]

    def locate(self, path: str) -> str:
        """Return the place on this machine of a path that is relative to the root."""
        return os.path.join(self.folder, path) if path else self.folder

    def follow(self, location: str) -> Route:
        """Resolve a place on this machine that lies below the root. Return such places."""
        route = follow(location.removeprefix(self.folder), self.read_link)
        end = None if route.end is None else self.locate(route.end)
        return Route(tuple(map(self.locate, route.links)), end)


def is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or lies below it, going by the names alone."""
    return path == folder or path.startswith(os.path.join(folder, ""))


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that hold `path`, innermost first. An absolute path's end with "/"."""
    while (folder := os.path.dirname(path)) not in ("", path):
        yield folder
        path = folder
