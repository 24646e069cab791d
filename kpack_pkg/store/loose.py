"""Kernel files that lie loose beside a library, and the processor that each belongs to."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from fnmatch import translate

_NUMBER = r"(?:1[0-9]{2}|[6-9][0-9])[0-9a-f]"
_NAME = rf"gfx(?:[0-9]+(?:-[0-9]+)?-generic|{_NUMBER}(?:-strict)?)"
_IN_NAME = re.compile(rf"(?<![0-9A-Za-z])({_NAME})(?![0-9A-Za-z])")
_AS_FOLDER = re.compile(rf"(?:amd-)?({_NAME})(?:[-:](?:xnack|sramecc)[+-])*")
# MIOpen glues the number of compute units on: gfx90878, gfx942130.
_MIOPEN_NAME = re.compile(rf"(gfx{_NUMBER}(?:-strict)?)[0-9a-f]{{0,3}}[._]")

_TENSILE = re.compile(r"(?:^|/)(?:rocblas|hipblaslt|hipsparselt)/(?:[^/]+/)?library/(.+)", re.S)
_MIOPEN = re.compile(r"(?:^|/)miopen/db/(?:.+/)?([^/]+)$", re.S)
_AOTRITON = re.compile(r"(?:^|/)aotriton\.images/([^/]+)/")
_LINK_HOPS = 40


def glob_matcher(globs: Sequence[str]) -> re.Pattern[str]:
    """Match a path in the tree, or a folder above it, against shell patterns.

    `*` crosses slashes. A pattern with no slash matches a name in any folder.
    """
    choices = []
    for glob in globs:
        stem = re.sub("/+", "/", glob).removeprefix("./").strip("/")
        for form in (stem, f"*/{stem}") if "/" not in glob.rstrip("/") else (stem,):
            choices += [translate(form), translate(f"{form}/*")]
    return re.compile("|".join(choices) or "(?!)")


def folder_processor(name: str) -> str | None:
    match = _AS_FOLDER.fullmatch(name)
    return match[1] if match else None


def _named_in(path: str) -> str | None:
    """A folder of a processor's own decides; else the name must give exactly one."""
    *folders, name = path.split("/")
    for folder in folders:
        if processor := folder_processor(folder):
            return processor
    named = set(_IN_NAME.findall(name))
    return str(named.pop()) if len(named) == 1 else None


class LooseRules:
    def __init__(self, patterns: Sequence[str] = (), defaults: bool = True) -> None:
        self._extra = glob_matcher(patterns)
        self._defaults = defaults

    def processor(self, path: str) -> str | None:
        if "gfx" not in path:
            return None
        if self._defaults:
            if match := _TENSILE.search(path):
                return _named_in(match[1])
            if (match := _MIOPEN.search(path)) and (named := _MIOPEN_NAME.match(match[1])):
                return named[1]
            if match := _AOTRITON.search(path):
                return folder_processor(match[1])
        return _named_in(path) if self._extra.match(path) else None


def follow_symlinks(
    links: Mapping[str, str], files: Sequence[str], owners: Mapping[str, str]
) -> dict[str, str]:
    """Give each symlink the processor of the file, or the whole folder, that it leads to."""
    if not owners:
        return {}
    leads_to = {path: _resolve(path, links) for path in links}
    below: dict[str, set[str | None]] = {end: set() for end in leads_to.values() if end}
    for path in files:
        folder = path
        while folder:
            if folder in below:
                below[folder].add(owners.get(path))
            folder = os.path.dirname(folder)
    followers = {}
    for path, end in leads_to.items():
        found = list(below.get(end or "", ()))
        # A link to a shared folder stays, even if today only one processor fills that.
        if len(found) == 1 and found[0] and (end in owners or _in_own_folder(end or "", found[0])):
            followers[path] = found[0]
    return followers


def _in_own_folder(path: str, processor: str) -> bool:
    return processor in map(folder_processor, path.split("/"))


def own_folders(path: str, processor: str) -> list[str]:
    """The folders above `path` that are its processor's alone, innermost first."""
    folders = []
    while (path := os.path.dirname(path)) and _in_own_folder(path, processor):
        folders.append(path)
    return folders


def _resolve(path: str, links: Mapping[str, str]) -> str | None:
    """Where `path` would lead once the tree is installed, worked out from the names alone."""
    done: list[str] = []
    todo = path.split("/")[::-1]
    hops = 0
    while todo:
        name = todo.pop()
        if name == "..":
            done = done[:-1]
        elif name not in ("", "."):
            target = links.get("/".join((*done, name)))
            if target is None:
                done.append(name)
                continue
            hops += 1
            if hops > _LINK_HOPS:
                return None
            done = [] if target.startswith("/") else done
            todo += target.split("/")[::-1]
    return "/".join(done)
