"""The paths that scan, verify and doctor take. A package stands for the tree of its files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from kpack_pkg.base.errors import blame
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.package_files.detect import package_kind

if TYPE_CHECKING:
    from kpack_pkg.package_files.package import Package


class Inputs(NamedTuple):
    paths: Sequence[str]  # with scratch folders in place of the packages
    packages: Sequence[Package] = ()
    files: Mapping[str, str] = {}  # scratch folder -> the package's file
    origins: Sequence[int] = ()  # for each path, the position of the argument that it came from
    manager: str | None = None

    def label(self, text: str) -> str:
        """Name the packages, and not the folders that they were unpacked into."""
        for root, file in self.files.items():
            text = text.replace(root, file)
        return text

    def reporting(self, reporter: Reporter) -> Reporter:
        return _Labelling(self, reporter)


class _Labelling(Reporter):
    def __init__(self, inputs: Inputs, reporter: Reporter) -> None:
        self._label, self._reporter = inputs.label, reporter
        self._said: set[str] = set()

    def warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._reporter.warn(self._label(message))

    def note(self, message: str) -> None:
        self._reporter.note(self._label(message))


def expand_changes(path: str, with_debug: bool) -> list[str]:
    """Return the packages that a .changes file lists, or else `path` alone, which must exist."""
    with blame(path):
        os.stat(path)
    if package_kind(path) != "changes":
        return [path]
    from kpack_pkg.package_files.deb.read import listed_in  # RPM systems lack python-debian

    return listed_in(path, with_debug)


@contextmanager
def opened(paths: Sequence[str], everything: bool = False) -> Iterator[Inputs]:
    """Without `everything`, packages are opened for the check of a set, with debug packages."""
    named = [
        (position, file)
        for position, path in enumerate(paths)
        for file in expand_changes(path, with_debug=not everything)
    ]
    origins = [position for position, _ in named]
    kinds = {path: kind for _, path in named if (kind := package_kind(path))}
    if not kinds:
        yield Inputs(paths, origins=origins)
        return
    from kpack_pkg.package_files.unpack import unpacked

    files: dict[str, str] = {}  # each only once, however it was named
    for path in kinds:
        files.setdefault(os.path.realpath(path), path)
    with unpacked(list(files.values()), everything) as packages:
        roots = {real: package.root for real, package in zip(files, packages)}
        yield Inputs(
            paths=[roots.get(os.path.realpath(path), path) for _, path in named],
            packages=packages,
            files={root: files[real] for real, root in roots.items()},
            origins=origins,
            manager="dnf" if "rpm" in kinds.values() else "apt",
        )
