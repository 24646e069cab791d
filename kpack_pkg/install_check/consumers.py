"""Find the packages that need GPU code, and what they need."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, blame
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.device_code.audit import Audit, CheckedBinary
from kpack_pkg.device_code.loader import Loader
from kpack_pkg.elf.headers import MAGIC as ELF_MAGIC
from kpack_pkg.fs.tree import starting_with
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.install_check.clauses import Clauses
from kpack_pkg.install_check.pool import Candidate, Pool
from kpack_pkg.install_check.required_files import Requirements
from kpack_pkg.install_check.solver import Installation, Order, outcomes
from kpack_pkg.package_files import names
from kpack_pkg.package_files.manifest import is_manifest, read_manifest
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.roles import offers_a_choice, parts_of


class User(NamedTuple):
    """A package, as a user of the code that one host gave away. Mostly it is that host."""

    candidate: Candidate
    needs: Requirements
    binaries: Sequence[CheckedBinary]
    plain: Installation  # what comes of asking for it alone, on a machine with no selection

    @property
    def is_host(self) -> bool:
        return self.candidate.name == self.needs.host


def may_need_code(package: Package) -> bool:
    paths = package.listing.files
    if offers_a_choice(package) or any(map(is_manifest, paths)):
        return True
    return not package.is_debug and any(starting_with(package.root, paths, (ELF_MAGIC,)))


class UserFinder:
    """On the way, `audit` checks each split binary, and gets the findings about any file."""

    def __init__(self, reporter: Reporter, left_alone: Collection[str]) -> None:
        self._reporter, self._left_alone = reporter, left_alone
        self.audit = Audit([], reporter)

    def users_in(self, clauses: Clauses, candidate: Candidate) -> Iterator[User]:
        """One for each host whose code it needs."""
        pool, plain = clauses.pool, next(outcomes(clauses, Order(candidate)))
        build = _build_of(pool, candidate, plain.packages)
        binaries: dict[str, list[CheckedBinary]] = {}
        for binary in self._split_binaries(candidate.package, build):
            binaries.setdefault(binary.marker.package or candidate.name, []).append(binary)
        needs = {host: Requirements(host) for host in binaries}
        for host, own in binaries.items():
            for binary in own:
                needs[host].add_binary(binary, build)
            # If it does not bring that host, then the fault is in its relations.
            if host == candidate.name or not pool.named(host) or needs[host].built:
                self.audit.require_archives(own, True, "no package of the set has it")
        self.audit.findings += self._add_loose_files(pool, candidate, build, needs)
        for host in needs:
            yield User(candidate, needs[host], binaries.get(host, ()), plain)

    def _split_binaries(self, package: Package, build: Sequence[Candidate]) -> list[CheckedBinary]:
        known = len(self.audit.checked)
        self.audit.loader = Loader([item.package.root for item in build])
        self.audit.add_files(package.root, package.listing.files, f"{package.name}: ")
        return [
            binary
            for binary in self.audit.checked[known:]
            if not (binary.reach.is_empty and binary.path in self._left_alone)
        ]

    def _add_loose_files(
        self,
        pool: Pool,
        candidate: Candidate,
        build: Sequence[Candidate],
        needs: dict[str, Requirements],
    ) -> Iterator[str]:
        name, paths = candidate.name, list(filter(is_manifest, candidate.package.listing.files))
        for path in paths:
            try:
                with blame(f"{name}: {path}"):
                    manifest = read_manifest(os.path.join(candidate.package.root, path))
            except KpackError as error:
                yield str(error)
                continue
            own = needs.setdefault(manifest.host, Requirements(manifest.host))
            yield from own.add_manifest(manifest, pool, frozenset(build))
        if not paths and _is_host(pool, candidate):
            own = needs.setdefault(name, Requirements(name))
            yield from own.guess_loose_files(pool, candidate)
            if own.loose_files or not own.built:
                self._reporter.warn(
                    f"{name} has no manifest, so a loose file that is missing from its package, "
                    "or has changed, goes unnoticed"
                )


def _is_host(pool: Pool, candidate: Candidate) -> bool:
    """If it has lost its own relations, those of H-gfx-all still show it."""
    everything = names.package(candidate.name, ALL)
    return candidate.offers_a_choice or any(
        device.name == everything and parts_of(device.package, candidate.package)
        for device in pool.devices_of(candidate)
    )


def _build_of(
    pool: Pool, candidate: Candidate, installed: Collection[Candidate]
) -> list[Candidate]:
    """Where to seek its code: in what comes with it, and in what was built together with that."""
    brought = [item for item in pool.candidates if item is candidate or item in installed]
    devices = [device for item in brought for device in pool.devices_of(item)]
    versions = {item.version for item in brought}
    debug = [item for item in pool.candidates if item.package.is_debug and item.version in versions]
    return list(dict.fromkeys([*brought, *devices, *debug]))
