"""What a run of prune changed, and what it left."""

from __future__ import annotations

from typing import NamedTuple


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
    """The fields are also the keys of `prune --json`. All paths are real and absolute."""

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
