"""Which option of a clause a package manager tries first.

Each function gives ranks, best first. Within one rank the choice depends on names, on the order
in the archive or on the version of the tool, so any of its packages may be taken.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cmp_to_key

from kpack_pkg.install_check.clauses import Clause
from kpack_pkg.install_check.pool import Candidate, Pool
from kpack_pkg.package_files.relations import Term, names_in

Rank = list[Candidate]


def in_stated_order(pool: Pool, clause: Clause) -> Iterator[Rank]:
    """As apt does: by alternative, and a package of that name before those that provide it."""
    for wanted, candidates in clause.alternatives:
        yield from _newest_first(pool, [item for item in candidates if item.name == wanted.name])
        yield [item for item in candidates if item.name != wanted.name]


def by_weak_relations(
    pool: Pool, clause: Clause, installed: Collection[Candidate]
) -> Iterator[Rank]:
    """As dnf does: the newest of each name, then the recommended, then the suggested."""

    def matching(terms: Iterable[Term]) -> set[Candidate]:
        return {item for wanted in names_in(terms) for item in pool.matching(wanted)}

    present = [item.package.stated for item in installed]
    recommended = matching(term for stated in present for term in stated.recommends)
    suggested = matching(term for stated in present for term in stated.suggests)
    by_name: dict[str, list[Candidate]] = {}
    for _, candidates in clause.alternatives:
        for item in candidates:
            by_name.setdefault(item.name, []).append(item)
    ranks: dict[tuple[int, bool, bool], Rank] = {}
    for name in sorted(by_name):
        for age, equals in enumerate(_newest_first(pool, by_name[name])):
            for item in equals:
                stated = item.package.stated
                supplements = any(other in installed for other in matching(stated.supplements))
                enhances = any(other in installed for other in matching(stated.enhances))
                key = (
                    age,
                    not (item in recommended or supplements),
                    not (item in suggested or enhances),
                )
                ranks.setdefault(key, []).append(item)
    yield from (ranks[key] for key in sorted(ranks))


def _newest_first(pool: Pool, candidates: Sequence[Candidate]) -> list[Rank]:
    """They have one name."""
    by_version: dict[str, Rank] = {}
    for item in dict.fromkeys(candidates):
        by_version.setdefault(item.version, []).append(item)
    order = sorted(by_version, key=cmp_to_key(pool.model.compare), reverse=True)
    return [by_version[version] for version in order]
