"""Put device ELF files aside while the strip tools run, as those would damage them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable

from kpack_pkg.base.errors import KpackError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.headers import is_elf
from kpack_pkg.fs.region import open_region
from kpack_pkg.fs.transaction import Transaction
from kpack_pkg.fs.tree import list_tree


def elf_kind(path: str) -> str | None:
    """Return "device" or "host" for an ELF file, and None for any other."""
    try:
        head = b"" if os.path.islink(path) else open_region(path).peek(20)
    except (OSError, KpackError):  # then no strip tool can read it either
        return None
    if not is_elf(head):
        return None
    return "device" if int.from_bytes(head[18:], "little") in (c.EM_AMDGPU, c.EM_CUDA) else "host"


def device_files(root: str) -> list[str]:
    files = list_tree(root).files if os.path.isdir(root) else []
    return [path for path in files if elf_kind(os.path.join(root, path)) == "device"]


def put_aside(transaction: Transaction, root: str, paths: Iterable[str], folder: str) -> None:
    for path in paths:
        transaction.link(os.path.join(root, path), os.path.join(folder, path))
        transaction.remove(os.path.join(root, path))


def move_files(source: str, target: str, paths: Iterable[str]) -> None:
    for path in paths:
        place = os.path.join(target, path)
        os.makedirs(os.path.dirname(place), exist_ok=True)
        if os.path.islink(place):  # a copy between file systems would write through it
            os.unlink(place)
        shutil.move(os.path.join(source, path), place)


def bring_back(folder: str, root: str) -> None:
    if os.path.isdir(folder):
        move_files(folder, root, list_tree(folder).files)
        shutil.rmtree(folder)
