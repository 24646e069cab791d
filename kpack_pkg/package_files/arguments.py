"""The paths that scan, verify and doctor take. A package or a wheel stands for its files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from kpack_pkg.base.errors import blame
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.fs.scratch import scratch_folder, writing_in
from kpack_pkg.package_files.detect import package_kind, refuse_other_archive

if TYPE_CHECKING:
    from kpack_pkg.package_files.package import Package


class Inputs(NamedTuple):
    paths: Sequence[str]  # with scratch folders in place of the packages and wheels
    packages: Sequence[Package] = ()
    files: Mapping[str, str] = {}  # scratch folder -> the file that was unpacked into it
    origins: Sequence[int] = ()  # for each path, the position of the argument that it came from
    manager: str | None = None

    def label(self, text: str) -> str:
        """Rewrite a message to name the packages, and not the folders that hold their files."""
        for root, file in self.files.items():
            text = text.replace(root, file)
        return text

    def reporting(self, reporter: Reporter) -> Reporter:
        """Return a reporter that labels each message before it passes it on."""
        return _LabellingReporter(self, reporter)


class _LabellingReporter(Reporter):
    def __init__(self, inputs: Inputs, reporter: Reporter) -> None:
        self._label, self._reporter = inputs.label, reporter
        self._warnings: set[str] = set()

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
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
def opened(arguments: Sequence[str], everything: bool = False) -> Iterator[Inputs]:
    """Unpack the packages and wheels among the arguments, for as long as the block runs.

    Without `everything`, they are opened for the check of a set. That takes debug packages too,
    but no wheel, and reads only some files.
    """
    paths, origins = [], []
    for position, argument in enumerate(arguments):
        for path in expand_changes(argument, with_debug=not everything):
            paths.append(path)
            origins.append(position)

    # Both are by real path, so that a file is unpacked only once, however it was named.
    package_files: dict[str, str] = {}
    wheels: dict[str, str] = {}
    for path in paths:
        kind = package_kind(path)
        if kind in ("deb", "rpm"):
            package_files.setdefault(os.path.realpath(path), path)
        elif kind == "wheel" and everything:
            wheels.setdefault(os.path.realpath(path), path)
        else:
            refuse_other_archive(path)

    with ExitStack() as scratch:
        roots = {real: scratch.enter_context(_unpacked_wheel(wheels[real])) for real in wheels}
        packages: list[Package] = []
        manager = None
        if package_files:
            from kpack_pkg.package_files.unpack import unpacked  # slow to import

            packages = scratch.enter_context(unpacked(list(package_files.values()), everything))
            roots.update(zip(package_files, (package.root for package in packages)))
            manager = "dnf" if any(package.kind == "rpm" for package in packages) else "apt"
        files = {**wheels, **package_files}
        yield Inputs(
            paths=[roots.get(os.path.realpath(path), path) for path in paths],
            packages=packages,
            files={root: files[real] for real, root in roots.items()},
            origins=origins,
            manager=manager,
        )


@contextmanager
def _unpacked_wheel(path: str) -> Iterator[str]:
    from kpack_pkg.package_files.wheel import unpack_wheel  # slow to import

    with scratch_folder() as root:
        with blame(path), writing_in(None):
            unpack_wheel(path, root)
        yield root
