"""What a caller asks of the engine: the user's settings, and where its front end puts things."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kpack_pkg.base.errors import Cures, UsageError, shown
from kpack_pkg.device_code.loose_files import LooseRules
from kpack_pkg.formats.marker import DEBUG_ENDING, PLACEHOLDER
from kpack_pkg.fs.file_filter import FileFilter, pieces
from kpack_pkg.gpu.groups import Grouping, parse_generics, parse_groups
from kpack_pkg.settings import Settings

_MAY_BE_UNDER_USR = ("bin/", "sbin/", "lib/", "lib64/")
_DEBUG_TREE = "-debug"


@dataclass(frozen=True)
class Request:
    tree: str
    name: str
    settings: Settings = field(default_factory=Settings)
    version: str = ""  # of a package, with any epoch; its archives then have it in their names
    libdir: str | None = None  # of a package, whose archives go below it by default
    # This and a package's suffix make the root of its device tree. None: use `tree`.
    device_prefix: str | None = None
    # If given, a tree with another suffix is a leftover of a package that is no longer declared.
    device_suffixes: Sequence[str] | None = None
    # As `device_prefix` for debug archives, with what follows the suffix. None: use `tree`.
    debug_trees: tuple[str, str] | None = None
    # What rpm wants before `.debug`, to give a debug archive to the right debuginfo package.
    debug_tag: str = ""
    files: FileFilter = field(default_factory=FileFilter)
    grouping: Grouping = field(default_factory=Grouping)
    only: Sequence[str] = ()  # if given, the code that these processors do not need is dropped
    moves_host_binaries: bool = True  # those that the loose rules name
    build_root: str | None = None  # a path that must not occur in device code
    other_trees: Sequence[str] = ()  # those of the build's other packages
    cures: Cures = field(default_factory=Cures)

    def checked(self) -> Request:
        """Refuse wrong arguments, and put the paths in normal form."""
        if not self.name or "/" in self.name or not self.name.isprintable():
            raise UsageError(f"the name {self.name!r} cannot be part of a file name")
        tree, prefix = os.path.realpath(self.tree), self.device_prefix
        self._check_archive_dir(tree)
        prefix, debug_trees = prefix and _real_prefix(prefix), self.debug_trees
        request = replace(
            self,
            tree=tree,
            device_prefix=prefix,
            debug_trees=debug_trees and (_real_prefix(debug_trees[0]), debug_trees[1]),
            other_trees=list(map(os.path.realpath, self.other_trees)),
        )
        if prefix == f"{tree}/" or f"{tree}/".startswith(request.device_folders):
            raise UsageError("the device trees need a folder of their own, apart from the tree")
        for shard in (os.path.join(shard, "") for shard in self.shards):
            if f"{tree}/".startswith(shard) or shard.startswith(f"{tree}/"):
                raise UsageError(f"the shard {shown(shard)} must lie apart from the tree")
            if prefix and prefix.startswith(shard):
                raise UsageError(f"the shard {shown(shard)} must lie apart from the device trees")
        return request

    def _check_archive_dir(self, tree: str) -> None:
        typed, folder = self.settings.archive_dir or "", self.archive_dir
        if folder.split("/")[0] == ".." or not folder.isprintable():
            raise UsageError(
                f"the archive folder {shown(typed)} must lie inside the tree, "
                "and be printable UTF-8"
            )
        if typed.startswith("/") and f"{os.path.realpath(typed)}/".startswith(f"{tree}/"):
            raise UsageError(
                f"the archive folder {shown(typed)} starts with the tree's own path; "
                "name it as it will be installed"
            )
        if PLACEHOLDER in f"{folder}/{self.name}":
            raise UsageError(f"the name and the archive folder must not contain {PLACEHOLDER}")

    @cached_property
    def archive_dir(self) -> str:
        """Within the tree."""
        folder = self.settings.archive_dir
        if folder is None:
            folder = ".kpack" if self.libdir is None else f"{self.libdir}/kpack"
        return os.path.normpath(folder.lstrip("/"))

    def needs_absolute_path(self, binary: str) -> bool:
        """Say whether this binary's marker also names the archives by their installed path.

        That serves where /lib turns out to be /usr/lib. But a private prefix may be copied or
        relocated, and must then not read the original's archives.
        """
        folder = self.settings.archive_dir
        if folder is None:
            return self.libdir is not None
        is_root = self.libdir is not None or folder.startswith("/")
        return is_root and binary.startswith(_MAY_BE_UNDER_USR)

    @property
    def sorts_loose_files(self) -> bool:
        """False where there are neither device trees nor packages for loose files to go into."""
        return self.device_prefix is not None or self.libdir is not None

    @cached_property
    def loose(self) -> LooseRules:
        return LooseRules(self.settings.loose_pattern, self.settings.loose_files)

    @cached_property
    def generics(self) -> dict[str, str]:
        """For processors that our table lacks."""
        return parse_generics(self.settings.generic)

    @cached_property
    def shards(self) -> list[str]:
        """Sorted, so that the order in which they were named changes nothing."""
        return sorted({os.path.realpath(shard) for shard in self.settings.shard})

    @property
    def bridge(self) -> str:
        return self.settings.bridge_mode

    @property
    def device_folders(self) -> tuple[str, ...]:
        """Each device tree's path starts with one of these."""
        if self.device_prefix is None:
            return ()
        endings = ("/", f"{_DEBUG_TREE}/")
        groups = (name + ending for name in self.grouping.groups for ending in endings)
        return tuple(self.device_prefix + start for start in ("gfx", *groups))

    def device_root(self, processor: str) -> str:
        if self.device_prefix is None:
            return self.tree
        return self.device_prefix + self.grouping.suffix(processor)

    def archive_name(self, processor: str) -> str:
        """Return an archive's path within its tree.

        AMD's loader checks no digest, so only the version in the name keeps it from the archives
        that another version of the package has left behind.
        """
        stem = f"{self.name}_{_version_tag(self.version)}" if self.version else self.name
        return os.path.normpath(f"{self.archive_dir}/{stem}_{processor}.kpack")

    def archive_path(self, processor: str) -> str:
        return os.path.join(self.device_root(processor), self.archive_name(processor))

    def debug_root(self, suffix: str) -> str:
        """Return the tree of the debug package that goes with this device package."""
        if self.debug_trees is None:
            return self.tree
        return suffix.join(self.debug_trees)

    def debug_name(self, processor: str) -> str:
        return f"usr/lib/debug/{self.archive_name(processor)}{self.debug_tag}{DEBUG_ENDING}"

    def debug_path(self, processor: str) -> str:
        root = self.debug_root(self.grouping.suffix(processor))
        return os.path.join(root, self.debug_name(processor))


def _version_tag(version: str) -> str:
    """Spell a version for an archive's name: 2:1.0-1.el8_10 becomes e2-1.0-1.el8.10.

    A colon would split the name in ROCM_KPACK_PATH. An underscore would let two packages share a
    name, and rpm takes it for a dot anyway.
    """
    epoch, _, rest = version.partition(":") if ":" in version else ("", "", version)
    tag = f"e{epoch}-{rest}" if epoch.strip("0") else rest
    return re.sub(r"[^A-Za-z0-9.+~^-]", ".", tag)


def _real_prefix(prefix: str) -> str:
    parent, stem = os.path.split(prefix)
    return os.path.join(os.path.realpath(parent), stem)


def tree_request(tree: str, name: str, settings: Settings, output: str | None) -> Request:
    """Make the request of a plain offload. Loose files move only if they have a place to go."""
    if output is None and settings.loose_pattern and not settings.shard:
        raise UsageError("loose files move only into separate device trees: give -d")
    if output is None and settings.group:
        raise UsageError("a group shares a device tree, so it needs separate ones: give -d")
    prefix = None if output is None else os.path.join(output or ".", "")
    return Request(
        tree,
        name,
        settings,
        device_prefix=prefix,
        debug_trees=None if prefix is None else (prefix, _DEBUG_TREE),
        files=FileFilter(pieces(settings.exclude, "./")),
        grouping=Grouping(parse_groups(settings.group)),
    )
