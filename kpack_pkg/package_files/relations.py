"""The relations that a package states, in one form for both formats."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Union


class Named(NamedTuple):
    """A name, and perhaps a bound on its version."""

    name: str
    sign: str = ""  # <, <=, =, >= or >
    version: str = ""

    @property
    def plain_name(self) -> str:
        """The name without the architecture that it may carry, as in foo:amd64 or foo(x86-64)."""
        return re.split("[:(]", self.name, maxsplit=1)[0]


class Compound(NamedTuple):
    """Debian has only `or`. RPM also has `and`, `with`, `without`, `if` and `unless`.

    The last two take a term, its condition, and perhaps the term that follows `else`.
    """

    word: str
    parts: tuple[Term, ...]


Term = Union[Named, Compound]


class PackageRelations(NamedTuple):
    """A package's relations, by what each does. So Debian's Breaks are among the conflicts."""

    requires: Sequence[Term] = ()
    conflicts: Sequence[Term] = ()
    provides: Sequence[Named] = ()
    replaces: Sequence[Named] = ()  # Debian: it may overwrite their files
    obsoletes: Sequence[Named] = ()  # RPM: it removes the packages of these names


def names_in(terms: Iterable[Term]) -> Iterator[Named]:
    """Yield every name that the terms mention, in any role."""
    for term in terms:
        if isinstance(term, Named):
            yield term
        else:
            yield from names_in(term.parts)


def without_alternative(terms: Iterable[Term]) -> Iterator[Named]:
    """Yield the names that the terms ask for in any case."""
    for term in terms:
        if isinstance(term, Named):
            yield term
        elif term.word in ("and", "with"):
            yield from without_alternative(term.parts)
