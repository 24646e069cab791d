"""Keep loose device ELF files out of a package's tree while the strip tools run."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence

from kpack_pkg.elf.headers import MAGIC
from kpack_pkg.fs.tree import list_tree, starting_with


def settle_loose_files(root: str, paths: Sequence[str]) -> list[str]:
    """Give them the mode of data, which they are, and return the ELF files among them."""
    files = [path for path in paths if not os.path.islink(os.path.join(root, path))]
    for path in files:
        os.chmod(os.path.join(root, path), 0o644)
    return list(starting_with(root, files, (MAGIC,)))


def move_files(source: str, target: str, paths: Sequence[str]) -> None:
    for path in paths:
        os.makedirs(os.path.dirname(os.path.join(target, path)), exist_ok=True)
        shutil.move(os.path.join(source, path), os.path.join(target, path))


def bring_back(shelter: str, root: str) -> None:
    if os.path.isdir(shelter):
        move_files(shelter, root, list_tree(shelter).files)
        shutil.rmtree(shelter)
