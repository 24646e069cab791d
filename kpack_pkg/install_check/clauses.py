"""Unfold each relation into clauses of one form, as dnf's own solver does.

A clause says: once all of these packages are installed, one of those must be too. So for a
package H:

    A or B                      given H: A or B
    A if S                      given H and S: A
    A or (B and C)              given H: A or B; and given H: A or C
    a conflict with A           given H and A: nothing will do
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, product
from math import prod
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import LimitError, shown
from kpack_pkg.install_check.pool import Candidate, Pool
from kpack_pkg.package_files.relations import Compound, Named, Term, names_in


class Alternative(NamedTuple):
    wanted: Named
    candidates: Sequence[Candidate]


class Clause(NamedTuple):
    owner: Candidate
    given: frozenset[Candidate]  # with the owner
    alternatives: Sequence[Alternative]  # in the relation's order; a conflict has none
    options: frozenset[Candidate]  # those of all the alternatives


class _Case(NamedTuple):
    given: Sequence[Candidate]
    alternatives: Sequence[Alternative]


class Clauses:
    """Those of a pool. A package's are worked out when it is first installed."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._own: dict[Candidate, list[Clause]] = {}
        self._recommended: dict[Candidate, list[Clause]] = {}
        self._waiting: dict[Candidate, list[Clause]] = {}

    def raised_by(self, candidate: Candidate) -> list[Clause]:
        """Its own, in their order, and then those of others that it is given in."""
        if candidate not in self._own:
            self._own[candidate] = list(self._stated_by(candidate))
            for clause in self._own[candidate]:
                for other in clause.given - {candidate}:
                    self._waiting.setdefault(other, []).append(clause)
        return self._own[candidate] + self._waiting.get(candidate, [])

    def recommended_by(self, candidate: Candidate) -> list[Clause]:
        if candidate not in self._recommended:
            terms = candidate.package.stated.recommends
            self._recommended[candidate] = list(self.of(candidate, terms))
        return self._recommended[candidate]

    def _stated_by(self, owner: Candidate) -> Iterator[Clause]:
        stated = owner.package.stated
        yield from self.of(owner, stated.requires)
        cases = [case for term in stated.conflicts for case in self._cases(owner, term, False)]
        for name in stated.obsoletes:  # which goes by the real name alone
            found = self._cases(owner, name, is_wanted=False)
            cases += (case for case in found if case.given[0].name == name.name)
        for case in cases:
            if owner not in case.given:  # no package conflicts with itself
                yield _clause(owner, case)

    def of(self, owner: Candidate, terms: Sequence[Term]) -> Iterator[Clause]:
        for term in terms:
            for case in self._cases(owner, term, is_wanted=True):
                clause = _clause(owner, case)
                # The machine may have that package of its distribution already. The clause
                # then brings nothing, so nothing may rest on it.
                if len(clause.options) == 1 or not any(item.is_outside for item in clause.options):
                    yield clause

    def _cases(self, owner: Candidate, term: Term, is_wanted: bool) -> list[_Case]:
        """The cases that must all hold for `term` to be true, or else for it to be false."""
        if isinstance(term, Named) or term.word in ("with", "without"):
            first, found = next(names_in([term])), self._matching(term)
            if is_wanted:
                return [_Case((), [Alternative(first, found)])]
            # The distribution is taken to have a version outside any bound.
            return [_Case([item], ()) for item in found if item.version or not first.sign]
        if term.word == "not":
            return self._cases(owner, term.parts[0], not is_wanted)
        if term.word in ("if", "unless"):
            return self._cases(owner, _spelt_out(term), is_wanted)
        parts = [self._cases(owner, part, is_wanted) for part in term.parts]
        if (term.word == "and") == is_wanted:  # all the parts must hold
            return list(chain.from_iterable(parts))
        if prod(map(len, parts)) > limits.RELATION_CASES:
            raise LimitError(
                f"{shown(owner.name)}: one of its relations has more than the limit of "
                f"{limits.RELATION_CASES} cases; simplify it"
            )
        return [
            _Case(
                given=[item for case in cases for item in case.given],
                alternatives=[item for case in cases for item in case.alternatives],
            )
            for cases in product(*parts)
        ]

    def _matching(self, term: Term) -> list[Candidate]:
        """The packages that satisfy it by themselves."""
        if isinstance(term, Named):
            return self.pool.matching(term)
        first, *others = map(self._matching, term.parts)
        if term.word == "or":
            return list(dict.fromkeys(chain(first, *others)))
        is_with = term.word != "without"
        return [
            item
            for item in first
            if item.is_outside or all((item in other) == is_with for other in others)
        ]


def _clause(owner: Candidate, case: _Case) -> Clause:
    options = chain.from_iterable(item.candidates for item in case.alternatives)
    return Clause(
        owner=owner,
        given=frozenset([owner, *case.given]),
        alternatives=case.alternatives,
        options=frozenset(options),
    )


def _spelt_out(term: Compound) -> Term:
    """`if` and `unless`, in terms of `and`, `or` and `not`."""
    then, condition, *otherwise = term.parts
    inner, outer = ("or", "and") if term.word == "if" else ("and", "or")
    first = Compound(inner, (then, Compound("not", (condition,))))
    return Compound(outer, (first, *(Compound(inner, (item, condition)) for item in otherwise)))
