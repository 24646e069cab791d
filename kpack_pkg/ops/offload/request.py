"""What a caller asks of the engine."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.errors import UsageError, shown
from kpack_pkg.formats.archive import SCHEMES
from kpack_pkg.formats.marker import PLACEHOLDER
from kpack_pkg.groups import Grouping, parse_generics
from kpack_pkg.ops.offload.selection import Selection, pieces
from kpack_pkg.store.loose import LooseRules

LEVELS = range(1, 23)
BRIDGE_CHOICES = ("auto", "yes", "no")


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
    generic: str = "--generic {}"


class Request(NamedTuple):
    tree: str
    name: str
    tuning: Tuning = Tuning()
    archive_dir: str = ".kpack"
    # This and a package's suffix make the root of its device tree. None: use `tree`.
    device_prefix: str | None = None
    selection: Selection = Selection()
    loose: LooseRules = LooseRules(defaults=False)
    # False where there are neither device trees nor packages for loose files to go into.
    sorts_loose_files: bool = True
    moves_host_binaries: bool = True  # those that the loose rules name
    # The folders whose binaries also get the archives' absolute path: "" for all of them.
    absolute_under: tuple[str, ...] = ()
    build_root: str | None = None  # a path that must not occur in device code
    bridge: str = "no"  # "auto" attaches it if the runtime cannot load archives
    generics: Mapping[str, str] = {}  # for processors that our table lacks
    grouping: Grouping = Grouping()
    siblings: Sequence[str] = ()  # the trees of the build's other packages
    shards: Sequence[str] = ()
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
        shards = sorted({os.path.realpath(shard) for shard in self.shards})
        for shard in (os.path.join(shard, "") for shard in shards):
            if f"{tree}/".startswith(shard) or shard.startswith(f"{tree}/"):
                raise UsageError(f"the shard {shown(shard)} must lie apart from the tree")
            if prefix and prefix.startswith(shard):
                raise UsageError(f"the shard {shown(shard)} must lie apart from the device trees")
        siblings = list(map(os.path.realpath, self.siblings))
        return self._replace(
            tree=tree, archive_dir=folder, device_prefix=prefix, shards=shards, siblings=siblings
        )

    def device_root(self, processor: str) -> str:
        if self.device_prefix is None:
            return self.tree
        return self.device_prefix + self.grouping.suffix(processor)

    def archive_name(self, processor: str) -> str:
        """An archive's path within its tree."""
        return os.path.normpath(f"{self.archive_dir}/{self.name}_{processor}.kpack")

    def archive_path(self, processor: str) -> str:
        return os.path.join(self.device_root(processor), self.archive_name(processor))


def archive_place(private: str | None, libdir: str) -> tuple[str, tuple[str, ...]]:
    """A package's `archive_dir` and `absolute_under`.

    A private prefix may be copied or relocated, and must then not read the original's archives.
    """
    if private is None:
        return f"{libdir.strip('/')}/kpack", ("",)
    return private.strip("/") or "/", ("bin/", "sbin/", "lib/", "lib64/")  # these may be under /usr


def tree_request(
    tree: str,
    name: str,
    tuning: Tuning,
    *,
    archive_dir: str,
    output: str | None,
    exclude: Sequence[str],
    loose_defaults: bool,
    loose_patterns: Sequence[str],
    bridge: bool,
    generics: Sequence[str],
    shards: Sequence[str],
) -> Request:
    """The request of a plain offload. Loose files move only if there is somewhere to go."""
    if output is None and loose_patterns and not shards:
        raise UsageError("loose files move only into separate device trees: give -d")
    return Request(
        tree,
        name,
        tuning,
        archive_dir,
        None if output is None else os.path.join(output or ".", ""),
        Selection(pieces(exclude, "./")),
        LooseRules(loose_patterns, loose_defaults),
        sorts_loose_files=output is not None,
        bridge="yes" if bridge else "no",
        generics=parse_generics(generics),
        shards=shards,
    )
