"""Work out what a package manager installs when it is asked for a package.

It is not enough that some way to satisfy the relations is whole: it must be the way that the
manager takes. apt and dnf both go forward, and take the best option that they can install. So
does `_Attempt`. It undoes an option that fails, but never goes back on an earlier choice, so its
time is bounded. Where a real solver would search further, we say that the install fails.

The tools leave some things open. `outcomes` therefore makes one attempt in each of the manager's
styles, and one more for each package that lost a choice by mere chance.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import LimitError, shown
from kpack_pkg.install_check import ranking
from kpack_pkg.install_check.clauses import Clause, Clauses
from kpack_pkg.install_check.model import Style
from kpack_pkg.install_check.pool import Candidate
from kpack_pkg.package_files.relations import Named


class Order(NamedTuple):
    """What a user asks for."""

    package: Candidate
    present: Sequence[Candidate] = ()  # what the machine has already
    also: str | None = None  # a second name on the command line
    host: str = ""  # whose code is in question; the choices of other hosts are left to them


class Installation(NamedTuple):
    packages: frozenset[Candidate]  # empty if the order fails
    obstacle: str = ""  # why it fails, or why it first passed over a better option


def outcomes(clauses: Clauses, order: Order) -> Iterator[Installation]:
    """Each way in which the order may end, the likeliest first."""
    for style in clauses.pool.model.styles:
        first = _Attempt(clauses, style, order)
        yield first.run()
        for favourite in first.unlucky:
            yield _Attempt(clauses, style, order, favourite).run()


class _Blocked(Exception):
    """Its text says why a package cannot be installed."""


class _Attempt:
    def __init__(
        self, clauses: Clauses, style: Style, order: Order, favourite: Candidate | None = None
    ) -> None:
        self._clauses, self._pool = clauses, clauses.pool
        self._style, self._order = style, order
        self._favourite = favourite  # it wins any choice that is left to chance
        self._installed: dict[Candidate, None] = {}  # in the order of their coming
        self._by_name: dict[str, Candidate] = {}
        self._refused: dict[Candidate, str] = {}
        self._postponed: list[Clause] = []
        self._first_obstacle = ""
        self.unlucky: dict[Candidate, None] = {}

    def run(self) -> Installation:
        order = self._order
        named = list(dict.fromkeys([*order.present, order.package]))
        try:
            for candidate in named:
                self._place(candidate)
            if order.also:
                for clause in self._clauses.of(order.package, [Named(order.also)]):
                    self._choose(clause, depth=0)
            for candidate in named:
                self._follow_relations(candidate, depth=0)
            for clause in self._postponed:  # each choice may add to this list
                if self._is_open(clause):
                    self._choose(clause, depth=0)
        except _Blocked as blocked:
            return Installation(frozenset(), str(blocked))
        return Installation(frozenset(self._installed), self._first_obstacle)

    def _is_open(self, clause: Clause) -> bool:
        installed = self._installed.keys()
        return installed >= clause.given and installed.isdisjoint(clause.options)

    def _place(self, candidate: Candidate) -> None:
        rival = self._by_name.setdefault(candidate.name, candidate)
        if rival is not candidate:
            raise _Blocked(f"it takes both {_titled(rival)} and {_titled(candidate)}")
        self._installed[candidate] = None
        for clause in self._clauses.raised_by(candidate):
            if not clause.alternatives and self._is_open(clause):
                others = sorted(map(_titled, clause.given - {clause.owner}))
                raise _Blocked(f"{_titled(clause.owner)} conflicts with {' and '.join(others)}")

    def _follow_relations(self, candidate: Candidate, depth: int) -> None:
        if depth > limits.CHAIN_LENGTH:
            raise LimitError(
                f"{shown(self._order.package.name)}: it requires a chain of packages that is past "
                f"the limit of {limits.CHAIN_LENGTH}; check a smaller set"
            )
        for clause in self._clauses.raised_by(candidate):
            if not self._is_open(clause):
                continue
            if self._style.postpones_choices and len(clause.options) > 1:
                self._postponed.append(clause)
            else:
                self._choose(clause, depth)
        if self._style.takes_recommended:
            for clause in filter(self._is_open, self._clauses.recommended_by(candidate)):
                with suppress(_Blocked):
                    self._choose(clause, depth)

    def _choose(self, clause: Clause, depth: int) -> None:
        """Install the best of its options that can be installed."""
        obstacle = self._lack(clause)
        for rank in self._ranks(clause):
            rank = [item for item in rank if item.can_be_fetched]
            rank.sort(key=lambda item: item is not self._favourite)
            for position, option in enumerate(rank):
                if self._try(option, depth + 1):
                    self._first_obstacle = self._first_obstacle or obstacle
                    if clause.owner.name == self._order.host or not clause.owner.offers_a_choice:
                        self.unlucky.update(dict.fromkeys(rank[position + 1 :]))
                    return
                obstacle = obstacle or self._refused[option]
        raise _Blocked(obstacle or f"{_titled(clause.owner)} needs a choice that no archive has")

    def _ranks(self, clause: Clause) -> Iterator[ranking.Rank]:
        if len(clause.options) == 1:
            return iter([list(clause.options)])
        if self._style.follows_order:
            return ranking.in_stated_order(self._pool, clause)
        return ranking.by_weak_relations(self._pool, clause, self._installed)

    def _try(self, candidate: Candidate, depth: int) -> bool:
        """Install it with what it requires, or else leave all as it was."""
        if candidate in self._refused:
            return False
        installed, postponed = len(self._installed), len(self._postponed)
        try:
            self._place(candidate)
            self._follow_relations(candidate, depth)
        except _Blocked as blocked:
            self._refused[candidate] = str(blocked)
            while len(self._installed) > installed:
                del self._by_name[self._installed.popitem()[0].name]
            del self._postponed[postponed:]
            return False
        return True

    def _lack(self, clause: Clause) -> str:
        """What is wrong, if nothing satisfies the first alternative."""
        wanted, candidates = clause.alternatives[0]
        if candidates:
            return ""
        others = self._pool.in_place_of(wanted.name)
        offered = ", ".join(sorted({f"{item.version} for {item.architecture}" for item in others}))
        fault = f"the set offers only as {offered}" if offered else "the set lacks"
        return f"{_titled(clause.owner)} needs {wanted}, which {fault}"


def _titled(candidate: Candidate) -> str:
    return f"{candidate.name} {candidate.version}".strip()
