"""What a run of prune changed, and what it left."""

from __future__ import annotations

from typing import Callable, NamedTuple


class PrunedFile(NamedTuple):
    path: str
    original_size: int
    new_size: int  # 0 if it is removed


class KeptWhole(NamedTuple):
    path: str
    reason: str


class Remainder(NamedTuple):
    """Device code of one kind that stays, although no kept GPU needs it."""

    kind: str
    size: int
    paths: tuple[str, ...]  # the one with the most first
    option: str | None  # that would remove it


class PruneOutcome(NamedTuple):
    """The fields are also the keys of `prune --json`.

    Paths are real and absolute. With -d, they start with their input as it was typed.
    """

    gpus: tuple[str, ...]
    binaries: tuple[PrunedFile, ...]  # each under the first of its hard links
    removed: tuple[PrunedFile, ...]
    rewritten: tuple[str, ...]  # every name whose content is new, RECORD files included
    removed_folders: tuple[str, ...]
    skipped: tuple[KeptWhole, ...]
    remains: tuple[Remainder, ...]  # the largest first
    packages: tuple[str, ...]  # that own files which change
    original_size: int  # of all the files
    new_size: int
    freed: int  # the difference less `held_by_links`, and so it can be below 0
    held_by_links: int  # the size of the old files that a hard link from elsewhere keeps
    warnings: tuple[str, ...]
    outputs: tuple[PrunedFile, ...] = ()  # what -d wrote, each with the size of its input

    def with_paths(self, rename: Callable[[str], str]) -> PruneOutcome:
        return self._replace(
            binaries=tuple(file._replace(path=rename(file.path)) for file in self.binaries),
            removed=tuple(file._replace(path=rename(file.path)) for file in self.removed),
            rewritten=tuple(map(rename, self.rewritten)),
            removed_folders=tuple(map(rename, self.removed_folders)),
            skipped=tuple(file._replace(path=rename(file.path)) for file in self.skipped),
            remains=tuple(r._replace(paths=tuple(map(rename, r.paths))) for r in self.remains),
        )
