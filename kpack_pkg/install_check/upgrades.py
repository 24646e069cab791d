"""See that no upgrade can leave a package with another version's GPU code.

AMD's loader would run that code without a word. The relations must therefore rule it out, and
they may do so in many ways. So we make up a newer and an older release, which have the same
relations but for the version, and ask whether its host goes with one of our device packages.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cmp_to_key
from typing import Any

from kpack_pkg.install_check.clauses import Clauses
from kpack_pkg.install_check.consumers import User
from kpack_pkg.install_check.installs import RELATIONS_CURE, unrequired
from kpack_pkg.install_check.pool import Candidate, Pool
from kpack_pkg.install_check.solver import Order, outcomes
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Named, Stated, Term


def upgrade_faults(pool: Pool, user: User) -> Iterator[str]:
    name = user.candidate.name
    for holder in _untied(pool, user):
        if user.binaries and not user.is_host:
            yield unrequired(user)
        else:
            yield (
                f"{holder.name} can be installed with another version of {name}, which would "
                f"then get the wrong GPU code; {RELATIONS_CURE}"
            )


def _untied(pool: Pool, user: User) -> Iterator[Candidate]:
    """The packages with its code that could stay while it changes its version."""
    model, package, installed = pool.model, user.candidate.package, user.plain.packages
    holders = [item for item in user.needs.code if item in installed and item is not user.candidate]
    if not holders:
        return
    versions = model.own_versions(package) | {item.version for item in holders}
    by_age = sorted(versions, key=cmp_to_key(model.compare))
    real = [item.package for item in pool.candidates if item in installed]
    for version in (model.next_version(by_age[-1]), f"{by_age[0]}~"):
        made_up = {id(p): _at(p, versions, version) for p in real if p.version in versions}
        both = Pool([*real, *made_up.values()], model, pool.architecture)
        clauses, other = Clauses(both), both.candidate_for(made_up[id(package)])
        for holder in holders:
            # A host must be tied on any machine. Others may rely on that GPU being selected.
            chosen = [] if user.is_host else user.needs.served_by(holder)
            present = [both.own_package(name) for name in model.selection(chosen)]
            order = Order(other, [*present, both.candidate_for(holder.package)])
            if any(outcome.packages for outcome in outcomes(clauses, order)):
                yield holder


def _at(package: Package, versions: Collection[str], version: str) -> Package:
    """The package as it would be with `version` in place of each of `versions`."""

    def changed(term: Term) -> Any:
        if isinstance(term, Named):
            return term._replace(version=version) if term.version in versions else term
        return term._replace(parts=tuple(map(changed, term.parts)))

    stated = Stated(*(list(map(changed, terms)) for terms in package.stated))
    return package._replace(version=version, stated=stated)
