"""List the files that prune may touch: not the excluded ones, other file systems or caches."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.commands.prune.inputs import Input, locate
from kpack_pkg.device_code.loose_files import library_folder
from kpack_pkg.fs.file_filter import FileFilter, Pattern
from kpack_pkg.fs.links import Root, folders_above, is_within
from kpack_pkg.fs.replace_installed import is_temporary
from kpack_pkg.fs.tree import Listing, list_tree, refuse_scratch

_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
# Caches that carry no tag, and the stores in which container engines keep their images.
_CACHE_FOLDERS = (
    "/.cache",
    "/var/cache",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/docker",
    "/.local/share/containers",
    "/.local/share/docker",
)


class Tree(NamedTuple):
    """A folder that was named, or the folder of some files that were named alone."""

    folder: str
    root: Root | None
    listing: Listing  # relative to the folder
    subfolders: list[str]  # the same


class Scope:
    """What prune was pointed at. Paths are real and absolute, unless they are in a `Tree`."""

    def __init__(self, inputs: Sequence[Input], locations: Sequence[str], excludes: Sequence[str]):
        self._inputs: dict[str, list[Input]] = {}  # by real path, which may have several spellings
        for named, location in zip(inputs, locations):
            self._inputs.setdefault(location, []).append(named)
        self._roots = {named.root for named in inputs}
        self._filter = FileFilter([self._exclude(text) for text in excludes if text])
        self._protected = {  # files and folders that no pattern has to match
            os.path.join(location, path)
            for named, location in zip(inputs, locations)
            for path in named.fixed
        }
        self._entered: set[str] = set()
        self._unentered: list[str] = []
        self.trees: list[Tree] = []
        self.files: dict[str, str] = {}  # every regular file, excluded ones too -> its tree
        self.leftovers: list[str] = []  # the temporary files of a run that was killed

    def selects(self, path: str) -> bool:
        """Return whether prune may change this file."""
        if self._protected and not self._protected.isdisjoint([path, *folders_above(path)]):
            return False
        return self._filter.selects(path)

    def name_of(self, path: str) -> str:
        """Return what a message calls this file. A private copy goes by its original's name."""
        for place in (path, *folders_above(path)):
            for named in self._inputs.get(place, ()):
                if named.name:
                    return _typed(named, place, path)
        return path

    def _exclude(self, text: str) -> Pattern:
        """Make a pattern that matches anywhere in a path as it was typed.

        If the text is itself a path, it also matches where that leads, however it is spelled.
        """
        starts, ends = [], []
        for root in self._roots if "/" in text.rstrip("/") else ():
            folder, name = os.path.split(text)
            if real_folder := locate(folder, root):
                starts.append(os.path.join(real_folder, name))
            if end := locate(text, root):
                ends.append(end)
        for location, (named, *_) in self._inputs.items():  # a copy stands for its original
            if named.name and "/" in text.rstrip("/"):
                original, end = os.path.realpath(named.name), os.path.realpath(text)
                if is_within(end, original):
                    ends.append(location + end.removeprefix(original))

        def matches(path: str) -> bool:
            if path.startswith(tuple(starts)) or any(is_within(path, end) for end in ends):
                return True
            return any(
                text in _typed(named, place, path)
                for place in (path, *folders_above(path))
                for named in self._inputs.get(place, ())
            )

        return Pattern(text, matches)

    def walk(self, reporter: Reporter) -> None:
        """Fill in `trees`, `files` and `leftovers`."""
        mounts = mount_points()
        named_files: dict[str, list[str]] = {}
        for location, (named, *_) in sorted(self._inputs.items()):  # outer folders come first
            root = None if named.root is None else Root(os.path.realpath(named.root))
            if not named.name:
                _refuse_package_cache(location, root)
            if not os.path.isdir(location):
                if os.path.dirname(location) not in self._entered:
                    named_files.setdefault(os.path.dirname(location), []).append(location)
            elif not self.selects(os.path.join(location, "")):
                self._unentered.append(location)
            elif location not in self._entered:
                self._add(self._walk_folder(location, root, mounts, reporter))
        for folder, paths in named_files.items():
            self._add(self._list_named_files(folder, paths))
        self._refuse_unused_excludes()
        self._protect_behind_excluded_links()
        for path in mounts - self._inputs.keys():
            if os.path.dirname(path) in self._entered and os.path.isfile(path):
                self._protected.add(path)  # a single file can be mounted too

    def _walk_folder(
        self, top: str, root: Root | None, mounts: set[str], reporter: Reporter
    ) -> Tree:
        device = os.stat(top).st_dev
        subfolders = []

        def enters(folder: str) -> bool:
            location = os.path.join(top, folder)
            if not self.selects(f"{location}/"):
                self._unentered.append(location)
                # Among kernel files we must still see where the excluded symlinks lead.
                return bool(library_folder(f"{location}/any/file")) and _is_readable(location)
            if location in mounts or os.lstat(location).st_dev != device:
                if location not in _KERNEL_FOLDERS:
                    reporter.note(f"{shown(location)}: not entered, as it is another file system")
                return False
            if _is_cache(location):
                reporter.note(f"{shown(self.name_of(location))}: not entered, as it is a cache")
                return False
            if not _is_readable(location):
                raise KpackError(
                    f"{shown(location)}: this folder cannot be read; "
                    "run as its owner, or exclude it with -X"
                )
            self._entered.add(location)
            subfolders.append(folder)
            return True

        self._entered.add(top)
        return Tree(top, root, list_tree(top, enters=enters), subfolders)

    def _list_named_files(self, folder: str, paths: Sequence[str]) -> Tree:
        """List files that were named alone, with the symlinks beside them, which may need them."""
        with os.scandir(folder) as scan:
            entries = list(scan)
        links = [entry.name for entry in entries if entry.is_symlink()]
        self._protected.update(os.path.join(folder, name) for name in links)
        names = {*map(os.path.basename, paths)}
        names.update(entry.name for entry in entries if is_temporary(entry.name))
        root = self._inputs[paths[0]][0].root
        listing = Listing(sorted(names), links, [])
        return Tree(folder, None if root is None else Root(os.path.realpath(root)), listing, [])

    def _add(self, tree: Tree) -> None:
        refuse_scratch(tree.listing)
        files = []
        for path in tree.listing.files:
            if is_temporary(os.path.basename(path)):
                self.leftovers.append(os.path.join(tree.folder, path))
            else:
                files.append(path)
                self.files[os.path.join(tree.folder, path)] = tree.folder
        self.trees.append(tree._replace(listing=tree.listing._replace(files=files)))

    def _refuse_unused_excludes(self) -> None:
        """Raise if an exclude matches nothing, for what it was meant to save would be pruned."""
        if not self._filter.excludes:
            return
        paths = [os.path.join(folder, "") for folder in self._unentered]
        for tree in self.trees:
            for path in (*tree.listing.files, *tree.listing.symlinks):
                paths.append(os.path.join(tree.folder, path))
        for text, matches in self._filter.excludes:
            if not any(map(matches, paths)):
                raise KpackError(
                    f"the exclude '{shown(text)}' matches nothing, so nothing was changed; "
                    "give a part of a path as you typed it, with no wildcards"
                )

    def _protect_behind_excluded_links(self) -> None:
        for tree in self.trees if self._filter.excludes else ():
            root = tree.root or Root("/")
            for path in tree.listing.symlinks:
                link = os.path.join(tree.folder, path)
                end = None if self._filter.selects(link) else root.follow(link).end
                if end and not is_within(link, end):
                    self._protected.add(end)


def _typed(named: Input, location: str, path: str) -> str:
    """Spell `path`, which is at or below the input's real `location`, as the user would."""
    typed = named.name or named.path
    if path == location:
        return typed
    return f"{typed.rstrip('/')}/{path.removeprefix(location).lstrip('/')}"


def _is_readable(folder: str) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def mount_points() -> set[str]:
    """Ask the kernel for all mount points. A bind mount does not show in a device number."""
    with suppress(FileNotFoundError):  # a chroot may lack /proc
        lines = Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]
        return {os.fsdecode(_unescape(line.split(b" ")[4])) for line in lines}
    return set()


def _unescape(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field)


def _has(folder: str, *names: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in names)


def _is_cache(folder: str) -> bool:
    """Return whether a folder is a cache of any kind. uv and pixi tag their environments too."""
    is_tagged = _has(folder, "CACHEDIR.TAG") and not _has(folder, "pyvenv.cfg", "conda-meta")
    return is_tagged or folder.endswith(_CACHE_FOLDERS) or _is_package_cache(folder)


def _is_package_cache(folder: str) -> bool:
    """Return whether uv or conda installs from this folder, trusting it to be as it was fetched."""
    if os.path.basename(folder) == "pkgs" and _has(folder, "urls.txt", "urls", "../conda-meta"):
        return True
    is_uv = _has(folder, "CACHEDIR.TAG") and any(Path(folder).glob("archive-v[0-9]*"))
    return is_uv or _has(folder, "info/repodata_record.json")


def _refuse_package_cache(location: str, root: Root | None) -> None:
    for folder in (location, *folders_above(location)):
        if (root is None or is_within(folder, root.folder)) and _is_package_cache(folder):
            raise KpackError(
                f"{shown(location)}: it is part of the package cache {shown(folder)}, and every "
                "later install from there would lack code; prune an environment that holds "
                "copies or hard links, or give -d"
            )
