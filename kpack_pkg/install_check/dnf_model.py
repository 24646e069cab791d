"""How dnf and rpm read a set of packages."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache

from kpack_pkg.install_check.model import ManagerModel, Style
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Named

# The kinds of piece in a version, from oldest to newest.
_TILDE, _END, _CARET, _LETTERS, _DIGITS = range(5)

Key = tuple[tuple[int, int, str], ...]


@lru_cache(maxsize=1 << 16)
def _key(text: str) -> Key:
    """Sorts as rpmvercmp does. To ask rpm itself would take a process for each pair."""
    pieces = []
    for piece in re.findall("[0-9]+|[A-Za-z]+|[~^]", text):
        if piece.isdigit():
            pieces.append((_DIGITS, len(piece.lstrip("0")), piece.lstrip("0")))
        else:
            pieces.append(({"~": _TILDE, "^": _CARET}.get(piece, _LETTERS), 0, piece))
    return (*pieces, (_END, 0, ""))


def _parts(version: str) -> list[Key]:
    """Its epoch, its version, and its release if it has one."""
    epoch, rest = version.split(":", 1) if re.match("[0-9]*:", version) else ("", version)
    return [_key(part) for part in (epoch or "0", *rest.rsplit("-", 1))]


class DnfModel(ManagerModel):
    any_architecture = "noarch"
    styles = (Style(follows_order=False, postpones_choices=True),)
    names_every_processor = False  # H-gfx-all may hold some that the spec does not know

    def is_version(self, text: str) -> bool:
        return bool(text)

    def compare(self, first: str, second: str) -> int:
        """A release counts only if both have one."""
        for one, other in zip(_parts(first), _parts(second)):
            if one != other:
                return -1 if one < other else 1
        return 0

    def next_version(self, version: str) -> str:
        return f"{version}.1"

    def satisfies(self, offer: Named, wanted: Named) -> bool:
        return not wanted.sign or offer.sign != "=" or self.is_within(offer.version, wanted)

    def selection(self, processors: Collection[str]) -> list[str]:
        return list(map(names.selector, processors)) or [names.NONE]

    def can_fetch(self, own_name: str) -> bool:
        return True

    def may_share(self, first: Package, second: Package, path: str) -> bool:
        return first.content(path) == second.content(path)
