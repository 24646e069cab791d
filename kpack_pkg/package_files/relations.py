"""The relations that a package states, in one form for both formats."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Union


class Named(NamedTuple):
    """A name, and perhaps a bound on its version."""

    name: str
    sign: str = ""  # <, <=, =, >= or >
    version: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, self))


class Compound(NamedTuple):
    """Debian has only `or`. RPM also has `and`, `with`, `without`, `if` and `unless`.

    The last two take a term, its condition, and perhaps the term that follows `else`.
    """

    word: str
    parts: tuple[Term, ...]


Term = Union[Named, Compound]


class Stated(NamedTuple):
    """By what each relation does. So Debian's Breaks are among the conflicts."""

    requires: Sequence[Term] = ()
    conflicts: Sequence[Term] = ()
    provides: Sequence[Named] = ()
    recommends: Sequence[Term] = ()
    replaces: Sequence[Named] = ()  # Debian: it may overwrite their files
    obsoletes: Sequence[Named] = ()  # RPM: it removes the packages of these names
    # These only steer dnf among alternatives.
    suggests: Sequence[Term] = ()
    supplements: Sequence[Term] = ()
    enhances: Sequence[Term] = ()


def names_in(terms: Iterable[Term]) -> Iterator[Named]:
    for term in terms:
        if isinstance(term, Named):
            yield term
        else:
            yield from names_in(term.parts)
