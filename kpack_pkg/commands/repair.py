"""Bring binaries that other tools left behind under layout rules 1 to 3."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import blame, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.elf import headers, rules
from kpack_pkg.elf.image import Image
from kpack_pkg.fs import tree
from kpack_pkg.fs.transaction import session
from kpack_pkg.hip.rewrite import plan_repair
from kpack_pkg.split.write_binaries import stage_binaries


class Faulty(NamedTuple):
    path: str
    faults: list[str]


def repair(paths: Sequence[str], reporter: Reporter, check: bool, jobs: int) -> list[Faulty]:
    """Return the binaries that break a rule, having mended them all unless `check`."""
    for path in paths:
        with blame(path):
            if stat.S_ISLNK(os.lstat(path).st_mode):
                reporter.warn(f"{shown(path)}: a symlink is not followed; name its target")
    paths = [path for path in paths if not os.path.islink(path)]
    if not paths:
        return []
    roots = sorted(
        {os.path.realpath(path if os.path.isdir(path) else os.path.dirname(path)) for path in paths}
    )
    prefixes = [os.path.join(root, "") for root in roots]
    with session(roots[0], prefixes, reporter, dry_run=check) as transaction:
        faulty, repairs = [], []
        for file in _binaries(paths):
            with blame(file.path):
                region = file.open()
                image = Image.parse(region) if headers.is_elf(region.peek(16)) else None
                if not image or not rules.is_linux_program(image):
                    continue
                if faults := rules.layout_faults(image):
                    faulty.append(Faulty(file.path, faults))
                    if not check:
                        repairs.append((_absolute(file, reporter), plan_repair(image)))
        stage_binaries(transaction, repairs, jobs)
    return faulty


def _binaries(paths: Sequence[str]) -> list[tree.File]:
    names = {}
    for path in paths:
        if os.path.isdir(path):
            listing = tree.list_tree(path)
            tree.refuse_scratch(listing)
            elf_files = tree.starting_with(path, listing.files, (headers.MAGIC,))
            inside = [os.path.join(path, name) for name in elf_files]
        else:
            inside = [path]
        names.update({os.path.realpath(name): name for name in inside})
    return tree.group_links("", sorted(names.values()))


def _absolute(file: tree.File, reporter: Reporter) -> tree.File:
    if file.status.st_nlink > len(file.paths):
        reporter.warn(f"{shown(file.path)}: its hard links outside these paths stay as they were")
    return file._replace(paths=tuple(map(os.path.realpath, file.paths)))
