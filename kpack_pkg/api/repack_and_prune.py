"""Repacking finished packages, and pruning installed files, from Python."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from kpack_pkg.api.keywords import settings_from, takes_settings
from kpack_pkg.base.errors import StrPath, UsageError, blame
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.commands.prune.copies import prune_copies
from kpack_pkg.commands.prune.inputs import inputs_from
from kpack_pkg.commands.prune.outcome import PruneOutcome
from kpack_pkg.commands.prune.run import prune
from kpack_pkg.commands.repack.run import RepackOutcome, repack
from kpack_pkg.installed.owners import owners_of
from kpack_pkg.settings import FrontEnd


@takes_settings(FrontEnd.REPACK)
def repack_packages(
    packages: Sequence[StrPath], output_dir: StrPath, **settings: Any
) -> RepackOutcome:
    """Do what `kpack-pkg repack` does, and return its result instead of printing it."""
    paths, chosen = _paths(packages), settings_from(settings, FrontEnd.REPACK)
    try:
        return repack(paths, os.fspath(output_dir), chosen, Reporter())
    except OSError as error:
        with blame(error.filename or output_dir):
            raise


@takes_settings(FrontEnd.PRUNE)
def prune_paths(
    paths: Sequence[StrPath],
    *,
    output_dir: StrPath | None = None,
    root: StrPath | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> PruneOutcome:
    """Do what `kpack-pkg prune` does, and return its result instead of printing it."""
    names, chosen = _paths(paths), settings_from(settings, FrontEnd.PRUNE)
    try:
        inputs = inputs_from(names, None if root is None else os.fspath(root))
        if output_dir is not None:
            return prune_copies(inputs, os.fspath(output_dir), chosen, Reporter(), dry_run)
        return prune(inputs, chosen, Reporter(), dry_run, owners_of)
    except OSError as error:
        with blame(error.filename or names[0]):
            raise


def _paths(paths: Sequence[StrPath]) -> list[str]:
    if isinstance(paths, (str, os.PathLike)) or not paths:
        raise UsageError("give a list of one or more paths")
    return [os.fspath(path) for path in paths]
