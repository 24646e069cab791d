"""Ask dpkg and rpm which packages own some files."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Sequence

from kpack_pkg.base import programs
from kpack_pkg.installed import dnf, managers

_BATCH = 500
_INSTALLED = ("/usr/", "/opt/", "/lib", "/bin/", "/sbin/", "/srv/")


def owners_of(paths: Sequence[str]) -> list[str]:
    """Name the packages that own these files, by the database of the nearest root above each."""
    roots: dict[str, str] = {}  # folder -> its root
    files: dict[str, list[str]] = {}  # root -> installed paths

    def root_of(folder: str) -> str:
        if folder not in roots:
            # The search for a database can read a whole tree, so ask only of a likely folder.
            is_likely = os.path.isdir(os.path.join(folder, "var/lib"))
            is_root = folder == "/" or (is_likely and managers.manager_of(folder))
            roots[folder] = folder if is_root else root_of(os.path.dirname(folder))
        return roots[folder]

    for path in paths:
        root = root_of(os.path.dirname(path))
        installed = "/" + os.path.relpath(path, root)
        if installed.startswith(_INSTALLED):  # asking takes a while
            files.setdefault(root, []).append(installed)
    return sorted({name for root in files for name in _ask(root, files[root])})


def _ask(root: str, paths: Sequence[str]) -> Iterator[str]:
    manager = managers.manager_of(root)
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        if manager == managers.APT and shutil.which("dpkg-query"):
            # A package may have installed it under /lib, where that is /usr/lib.
            names = [*batch, *(path.removeprefix("/usr") for path in batch if "/usr/" in path[:5])]
            patterns = (re.sub(r"[][*?\\]", r"\\\g<0>", name) for name in names)
            database = f"--admindir={os.path.join(root, 'var/lib/dpkg')}"
            said = programs.output("dpkg-query", database, "--search", *patterns, may_fail=True)
            for listed in re.findall(r"(?m)^((?:[^\s,]+, )*[^\s,]+): /", said):
                yield from (name.partition(":")[0] for name in listed.split(", "))
        elif manager == managers.DNF and shutil.which("rpm"):
            query = ["-qf", "--queryformat", r"owner %{NAME}\n"]
            said = dnf.ask_rpm(root, *query, *batch, may_fail=True)
            yield from re.findall(r"(?m)^owner (\S+)$", said)
