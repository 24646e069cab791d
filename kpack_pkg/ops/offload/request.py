"""What a caller asks of the engine."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Callable, NamedTuple

from kpack_pkg.errors import UsageError, shown
from kpack_pkg.formats.archive import SCHEMES
from kpack_pkg.formats.marker import PLACEHOLDER
from kpack_pkg.store.loose import LooseRules

LEVELS = range(1, 23)


class Tuning(NamedTuple):
    """The options that every front end passes on."""

    compression: str = "zstd"
    level: int = 9
    jobs: int = 1
    drop_spirv: bool = False


class Cures(NamedTuple):
    """What errors advise, in the words of the front end that the user called."""

    exclude: str = "exclude it with -X to leave it as it is"
    reinstall: str = "install the tree afresh, without its old archives"
    other_place: str = "run with the same -d as before, choose another --name, or install afresh"
    too_large: str = "give the binaries separate --name values, or use --compression none"


class Request(NamedTuple):
    tree: str
    name: str
    tuning: Tuning = Tuning()
    archive_dir: str = ".kpack"
    # This and a processor's name make the root of its device tree. None: use `tree`.
    device_prefix: str | None = None
    selects: Callable[[str], bool] = lambda path: True
    loose: LooseRules | None = None
    installed_at_root: bool = False  # so an absolute search path is true too
    build_root: str | None = None  # a path that must not occur in device code
    cures: Cures = Cures()

    def checked(self) -> Request:
        """Refuse wrong arguments, and put the paths in normal form."""
        if not self.name or "/" in self.name or not self.name.isprintable():
            raise UsageError(f"the name {self.name!r} cannot be part of a file name")
        folder = os.path.normpath(self.archive_dir)
        if folder.split("/")[0] in ("", "..") or not folder.isprintable():
            raise UsageError(
                f"the archive folder {shown(self.archive_dir)} must be a relative path "
                "inside the tree, in printable UTF-8"
            )
        if PLACEHOLDER in f"{folder}/{self.name}":
            raise UsageError(f"the name and the archive folder must not contain {PLACEHOLDER}")
        tuning = self.tuning
        if tuning.compression not in SCHEMES or tuning.level not in LEVELS or tuning.jobs < 1:
            raise UsageError(
                "the compression must be zstd or none, the level from 1 to 22, and jobs at least 1"
            )
        tree, prefix = os.path.realpath(self.tree), self.device_prefix
        if prefix is not None:
            parent, stem = os.path.split(prefix)
            prefix = os.path.join(os.path.realpath(parent), stem)
            if f"{tree}/".startswith(f"{prefix}gfx") or prefix == f"{tree}/":
                raise UsageError("the device trees need a folder of their own, apart from the tree")
        return self._replace(tree=tree, archive_dir=folder, device_prefix=prefix)

    @property
    def outside(self) -> list[str]:
        """The path prefixes, beyond the tree, under which a run writes."""
        return [] if self.device_prefix is None else [self.device_prefix]

    def device_root(self, processor: str) -> str:
        return self.tree if self.device_prefix is None else self.device_prefix + processor

    def archive_name(self, processor: str) -> str:
        """An archive's path within its tree."""
        return os.path.normpath(f"{self.archive_dir}/{self.name}_{processor}.kpack")

    def archive_path(self, processor: str) -> str:
        return os.path.join(self.device_root(processor), self.archive_name(processor))


def not_containing(items: Sequence[str], prefix: str = "/") -> Callable[[str], bool]:
    """Select as debhelper's -X does: by a piece of the path, which starts with `prefix`."""
    pieces = list(filter(None, items))
    if not pieces:
        return lambda path: True
    return lambda path: not any(piece in prefix + path for piece in pieces)


def tree_request(
    tree: str,
    name: str,
    tuning: Tuning,
    archive_dir: str,
    output: str | None,
    exclude: Sequence[str],
    loose_defaults: bool,
    loose_patterns: Sequence[str],
) -> Request:
    """The request of a plain offload. Loose files move only if there is somewhere to go."""
    if output is None and loose_patterns:
        raise UsageError("loose files move only into separate device trees: give -d")
    return Request(
        tree,
        name,
        tuning,
        archive_dir,
        None if output is None else os.path.join(output or ".", ""),
        not_containing(exclude, "./"),
        None if output is None else LooseRules(loose_patterns, loose_defaults),
    )
