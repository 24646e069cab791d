"""The files and trees that prune was pointed at, and where on this machine they really are."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, UsageError, blame, shown
from kpack_pkg.fs.links import Root, folders_above, is_within

_SYSTEM_FOLDERS = ("etc", "opt", "usr")


class Input(NamedTuple):
    """A file or a tree to prune in place."""

    path: str  # with a root, the path within that root, such as "/" for all of it
    root: str | None = None  # the folder that stands for "/" when a link is resolved
    name: str | None = None  # of a private copy: what excludes and messages call it
    fixed: Collection[str] = ()  # files that must not change, relative to `path`


def inputs_from(paths: Sequence[str], root: str | None) -> list[Input]:
    """Make inputs of what the user typed. A root with no paths stands for all that is in it."""
    if root is None and not paths:
        raise UsageError("name the files or trees to prune, or give --root")
    if root is not None and not os.path.isdir(root):
        raise KpackError(f"{shown(root)}: the root is not a folder")
    return [Input(path, root) for path in paths or ["/"]]


def resolve_input(named: Input) -> str:
    """Return the real path of an input, which must be a file or a folder."""
    with blame(named.name or named.path):
        location = locate(named.path, named.root)
        if not named.path or location is None:
            raise KpackError("it leads to no file or folder")
        if named.root is None:
            _refuse_links_of_images(named.path)
        mode = os.stat(location).st_mode
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            raise KpackError("it is neither a file nor a folder")
    return location


def locate(path: str, root: str | None) -> str | None:
    """Return the real path of what the user typed, or None for a loop of links.

    With the root "image", both /opt/rocm and image/opt/rocm name the image's /opt/rocm.
    """
    if root is None:
        return os.path.realpath(path)
    image = Root(os.path.realpath(root))
    location = image.follow(image.locate(path.lstrip("/"))).end
    if location is None or not os.path.lexists(location):
        for spelling in (os.path.abspath(root), image.folder):
            if is_within(os.path.abspath(path), spelling):
                return image.follow(image.locate(os.path.relpath(path, spelling))).end
    return location


def _refuse_links_of_images(path: str) -> None:
    """Raise if `path` passes a symlink that would lead elsewhere inside an unpacked image."""
    for link in Root("/").follow(os.path.join(os.getcwd(), path)).links:
        target = os.readlink(link)
        for folder in folders_above(link):
            if folder != "/" and _may_belong_to(folder, link, target):
                raise KpackError(
                    f"the symlink {shown(link)} leads to {shown(target)}, and may belong to an "
                    f"image in {shown(folder)}; give --root with the image's folder, or "
                    "--root / if the link is this machine's"
                )


def _may_belong_to(folder: str, link: str, target: str) -> bool:
    """Return whether `folder` may be an image in which the link has another meaning."""
    if os.path.isabs(target) and os.path.lexists(folder + target):
        return True
    if is_within(os.path.realpath(os.path.join(os.path.dirname(link), target)), folder):
        return False
    top = os.path.relpath(link, folder).split("/")[0]
    has_release = any(os.path.lexists(f"{folder}/{p}/os-release") for p in ("etc", "usr/lib"))
    return top in _SYSTEM_FOLDERS or has_release
