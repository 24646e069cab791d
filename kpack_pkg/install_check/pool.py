"""The packages that a machine of one architecture could install, and which names they answer to.

A set is installed on top of a distribution, which we cannot see. So a name that the set does not
have gets a stand-in, which satisfies every version. There are two exceptions. The name of one
of a host's device packages can only come from the set. And our own packages, by which a machine
chooses its GPUs, behave as the real ones do, whether or not the set has them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from kpack_pkg.fs.tree import Listing
from kpack_pkg.install_check.model import ManagerModel
from kpack_pkg.package_files import names, roles
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Named, Stated


class Candidate:
    """A package in a pool. It is equal only to itself."""

    def __init__(
        self, package: Package, is_outside: bool = False, can_be_fetched: bool = True
    ) -> None:
        self.package, self.name, self.version = package, package.name, package.version
        self.is_outside = is_outside  # it stands in for a package of the distribution
        self.can_be_fetched = can_be_fetched  # if not, a machine has it already or never will

    @cached_property
    def host(self) -> str | None:
        return roles.host_of(self.package)

    @cached_property
    def offers_a_choice(self) -> bool:
        return roles.offers_a_choice(self.package)


class Pool:
    def __init__(self, packages: Sequence[Package], model: ManagerModel, architecture: str) -> None:
        self.model, self.architecture = model, architecture
        fitting = (architecture, model.any_architecture)
        self._others = [package for package in packages if package.architecture not in fitting]
        # A selection that lies in the set is some machine's, and no part of an archive.
        native = [p for p in packages if p.architecture in fitting and p.name != names.SELECTION]
        self._candidates = {id(package): Candidate(package) for package in native}
        self.candidates = list(self._candidates.values())
        self._by_name: dict[str, list[Candidate]] = {}
        self._offers: dict[str, list[tuple[Candidate, Named]]] = {}
        for candidate in map(self.candidate_for, model.offered(native)):
            self._by_name.setdefault(candidate.name, []).append(candidate)
            for offer in model.offers(candidate.package):
                self._offers.setdefault(offer.name, []).append((candidate, offer))
        self._stand_ins: dict[str, Candidate] = {}

    def candidate_for(self, package: Package) -> Candidate:
        return self._candidates[id(package)]

    def named(self, name: str) -> list[Candidate]:
        return self._by_name.get(name, [])

    def providers(self, name: str) -> list[Candidate]:
        """The packages of the set that have or provide this name, at any version."""
        return [candidate for candidate, _ in self._offers.get(name, ())]

    def holders(self, path: str) -> list[Candidate]:
        return self._holders.get(path, [])

    @cached_property
    def _holders(self) -> dict[str, list[Candidate]]:
        found: dict[str, list[Candidate]] = {}
        for candidate in self.candidates:
            for path in candidate.package.paths:
                found.setdefault(path, []).append(candidate)
        return found

    def devices_of(self, host: Candidate) -> list[Candidate]:
        """The device packages of this version of it, with H-gfx-all."""
        return self._devices.get((host.name, host.version), [])

    @cached_property
    def _devices(self) -> dict[tuple[str, str], list[Candidate]]:
        found: dict[tuple[str, str], list[Candidate]] = {}
        for candidate in self.candidates:
            if candidate.host:
                found.setdefault((candidate.host, candidate.version), []).append(candidate)
        return found

    def matching(self, wanted: Named) -> list[Candidate]:
        """Those that satisfy it, with a stand-in if the name may come from elsewhere."""
        name = wanted.name
        offers = self._offers.get(name, ())
        found = [candidate for candidate, offer in offers if self.model.satisfies(offer, wanted)]
        if name.startswith("/"):
            found += self.holders(name[1:])
        if roles.OWN_NAME.fullmatch(name):
            is_complete = name in self._by_name
        else:
            is_complete = bool(found) or self._only_the_set_has(name)
        return list(dict.fromkeys(found if is_complete else [*found, self._stand_in(name)]))

    def _only_the_set_has(self, name: str) -> bool:
        is_member = name in self._offers and roles.plain_name(name) in self._by_name
        return is_member or roles.host_in(name) in self._by_name

    def own_package(self, name: str) -> Candidate:
        """One by which a machine chooses its GPUs."""
        return self._by_name[name][0] if name in self._by_name else self._stand_in(name)

    def _stand_in(self, name: str) -> Candidate:
        if name not in self._stand_ins:
            is_own = roles.OWN_NAME.fullmatch(name) is not None
            conflicts = [Named(names.DEFAULT)] if name == names.SELECTION else []
            self._stand_ins[name] = Candidate(
                _empty_package(name, Stated(conflicts=conflicts)),
                is_outside=not is_own,
                can_be_fetched=not is_own or self.model.can_fetch(name),
            )
        return self._stand_ins[name]

    def in_place_of(self, name: str) -> list[Package]:
        """For a message: what the set offers under this name, for any architecture."""
        name = roles.plain_name(name)
        others = (package for package in self._others if package.name == name)
        return [*(candidate.package for candidate in self.named(name)), *others]


def _empty_package(name: str, stated: Stated) -> Package:
    return Package(
        name=name,
        version="",
        requires=(),
        provides=(),
        root="",
        listing=Listing([], [], []),
        exact_form="",
        bridge_cure="",
        architecture="",
        choices={},
        stated=stated,
    )
