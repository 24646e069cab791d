"""Choose the folders for a package's archives, so that a private prefix stays whole.

A prefix such as /opt/rocm may be copied, moved or installed elsewhere with `rpm --prefix`, and its
binaries must still find their code. So each prefix gets archives of its own, within it:

    usr/lib64/libfoo.so, usr/bin/foo            usr/lib64/kpack
    opt/rocm/lib/libfoo.so, opt/rocm/bin/foo    opt/rocm/lib/kpack
    usr/lib64/rocm/7.2/lib/libfoo.so            usr/lib64/rocm/7.2/lib/kpack
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.fs.tree import list_tree, starting_with
from kpack_pkg.package_files.original import Original
from kpack_pkg.split.examine import summarise

_LIBRARY_FOLDERS = ("lib", "lib64")
_PROGRAM_FOLDERS = ("bin", "sbin", "libexec")


class Prefix(NamedTuple):
    binaries: Sequence[str]  # those with HIP code
    archive_dir: str | None  # None for the system's own folders, where the default applies


def find_prefixes(original: Original) -> list[Prefix]:
    """Sort the package's HIP binaries by prefix. The prefix with the most bytes comes first."""
    root = original.root
    binaries: dict[str, list[str]] = {}
    for path in starting_with(root, list_tree(root).files, (ELF_MAGIC,)):
        summary = summarise(os.path.join(root, path))
        if summary and summary.is_hip:
            binaries.setdefault(_prefix_of(path, original.prefixes), []).append(path)
    if "" in binaries:  # then a lib or bin deeper in /usr/lib is no prefix, but a private folder
        for prefix in sorted(binaries.keys() - set(original.prefixes)):
            if prefix.startswith("usr/lib"):
                binaries[""] += binaries.pop(prefix)

    def total_size(prefix: Prefix) -> int:
        return sum(os.path.getsize(os.path.join(root, path)) for path in prefix.binaries)

    prefixes = [
        Prefix(paths, _archive_dir(folder, paths, original.libdir))
        for folder, paths in binaries.items()
    ]
    return sorted(prefixes, key=total_size, reverse=True) or [Prefix([], None)]


def _prefix_of(path: str, relocatable: Sequence[str]) -> str:
    """Return the private prefix that a binary lies in, or nothing if it is the system's."""
    around = [prefix for prefix in relocatable if path.startswith(f"{prefix}/")]
    if around:
        return max(around, key=len)
    folders = path.split("/")[:-1]
    standard = (*_LIBRARY_FOLDERS, *_PROGRAM_FOLDERS)
    if folders[:2] == ["usr", "local"] or (folders and folders[0] not in ("usr", *standard)):
        return "/".join(folders[:2])
    for depth in range(2, len(folders)):  # a second lib or bin, as in usr/lib/llvm-19/lib
        if folders[depth] in standard:
            return "/".join(folders[:depth])
    return ""


def _archive_dir(prefix: str, binaries: Sequence[str], libdir: str) -> str | None:
    if not prefix:
        return None
    if f"{libdir}/".startswith(f"{prefix}/"):  # as with Prefix: /usr
        return f"{libdir}/kpack"
    folder = os.path.commonpath([os.path.dirname(path) for path in binaries])
    if folder != prefix and os.path.basename(folder) in _PROGRAM_FOLDERS:
        folder = os.path.dirname(folder)
    for name in _LIBRARY_FOLDERS:
        if any(path.startswith(f"{folder}/{name}/") for path in binaries):
            return f"{folder}/{name}/kpack"
    return f"{folder}/kpack"
