"""Try each way in which a package may be installed, and see that the GPUs get their code."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import shown
from kpack_pkg.gpu import table as gpus
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.install_check.clauses import Clauses
from kpack_pkg.install_check.consumers import User
from kpack_pkg.install_check.required_files import Holders
from kpack_pkg.install_check.solver import Installation, Order, outcomes
from kpack_pkg.package_files import names, roles

RELATIONS_CURE = "name all packages of one build, and leave their relations as kpack-pkg made them"


class _Trial(NamedTuple):
    circumstance: str  # for messages
    gpus: Sequence[str]  # those that must get their code
    selection: Sequence[str] = ()  # the names of our own packages that the machine has
    also: str | None = None  # a device package that is asked for by name


class _Fault(NamedTuple):
    cause: object  # several trials may meet the same one
    text: str


def install_faults(clauses: Clauses, user: User, everyone: Sequence[User]) -> Iterator[str]:
    """If the plain install is at fault, the other trials would only repeat that."""
    if user.plain.packages and user.binaries and not user.is_host and not user.needs.built:
        yield unrequired(user)
        return
    trials = _Trials(clauses, user, everyone)
    if fault := trials.fault_in(_Trial("", sort_names(user.needs.by_gpu))):
        yield fault.text
        return
    causes = set()
    for fault in map(trials.fault_in, trials.with_a_choice()):
        if fault and fault.cause not in causes:
            causes.add(fault.cause)
            yield fault.text
    yield from trials.nameless()


def unrequired(user: User) -> str:
    """For a split binary that went into another package than its host."""
    package, host = user.candidate.package, shown(user.needs.host)
    return (
        f"{package.name} has /{shown(user.binaries[0].path)}, whose GPU code went to the packages "
        f"of {host}; make it require {host} at the exact version, with "
        f"'{package.exact_form.replace('HOST', host)}', or split it as a host of its own"
    )


class _Trials:
    def __init__(self, clauses: Clauses, user: User, everyone: Sequence[User]) -> None:
        self._clauses, self._pool = clauses, clauses.pool
        self._user, self._needs = user, user.needs
        # The libraries that it brings must serve its GPUs too.
        self._others = [other for other in everyone if other is not user]
        self._offers_a_choice = any(
            item.name == user.needs.host and item.offers_a_choice for item in user.plain.packages
        )
        self._by_gpu: dict[str, Mapping[Holders, str]] = dict(user.needs.by_gpu)
        for gpu in roles.selections_known_to(user.candidate.package):
            if gpu not in self._by_gpu:
                self._by_gpu[gpu] = self._needs_of_a_sibling(gpu)

    def _name(self, suffix: str) -> str:
        return names.package(self._needs.host, suffix)

    def _needs_of_a_sibling(self, gpu: str) -> Mapping[Holders, str]:
        """A host that names a GPU with no code of its own means it to get some sibling's."""
        siblings = gpus.siblings_of(gpu)
        serving = [self._pool.providers(self._name(suffix)) for suffix in (*siblings, ALL)]
        for sibling in siblings:
            for holders, path in self._needs.by_gpu.get(sibling, {}).items():
                return {holders.union(*serving): path}
        return {}

    def with_a_choice(self) -> Iterator[_Trial]:
        model, every = self._pool.model, sort_names(self._by_gpu)
        nothing = model.selection([])
        for gpu in every:
            alone = model.selection([gpu])
            yield _Trial(f" with {gpu} selected", [gpu], alone)
            # Where selections add up, a host may bring all its code for want of a selector that
            # it knows. That ends with a second selector, which is at worst the one for no GPU.
            if set(nothing).isdisjoint(alone):
                yield _Trial(f" with {gpu} and another GPU selected", [gpu], [*alone, *nothing])
        yield _Trial(" with all its GPUs selected", every, model.selection(every))
        yield _Trial(" with no GPU selected", (), nothing)
        # `select` and `doctor` ask for these names, and nothing else may help them then.
        if self._offers_a_choice:
            yield _Trial(f" together with {self._name(ALL)}", every, nothing, self._name(ALL))
        for gpu in filter(self._has_a_name, every):
            yield _Trial(f" together with {self._name(gpu)}", [gpu], nothing, self._name(gpu))

    def _has_a_name(self, gpu: str) -> bool:
        holders = {item.name for items in self._needs.by_gpu.get(gpu, ()) for item in items}
        if self._name(ALL) in holders and not self._pool.model.names_every_processor:
            return False
        # A package of another release may have that name too.
        versions = {item.version for item in self._needs.code}
        return any(item.version in versions for item in self._pool.providers(self._name(gpu)))

    def nameless(self) -> Iterator[str]:
        if self._offers_a_choice and self._pool.model.names_every_processor:
            for gpu in sort_names(self._needs.built):
                if not self._has_a_name(gpu):
                    yield (
                        f"no package is or provides {self._name(gpu)}, so nobody can ask for "
                        f"that GPU's code; {RELATIONS_CURE}"
                    )

    def fault_in(self, trial: _Trial) -> _Fault | None:
        present = list(map(self._pool.own_package, trial.selection))
        if trial.also:  # that name is asked for at the version of the host
            present += (i for i in self._user.plain.packages if i.name == self._needs.host)
        order = Order(
            package=self._user.candidate,
            present=present,
            also=trial.also,
            host=self._needs.host,
        )
        for installation in outcomes(self._clauses, order):
            for fault in self._faults_of(trial, installation):
                return fault
        return None

    def _faults_of(self, trial: _Trial, installation: Installation) -> Iterator[_Fault]:
        (installed, obstacle), package = installation, self._user.candidate.package
        if not installed:
            fault = f"{package.name} cannot be installed{trial.circumstance}: {obstacle}"
            yield _Fault(obstacle, f"{fault}; {RELATIONS_CURE}")
        needs: list[Mapping[str, Mapping[Holders, str]]] = [self._by_gpu]
        if not trial.also:
            needs += (item.needs.by_gpu for item in self._others if item.candidate in installed)
        for by_gpu in needs:
            for gpu in trial.gpus:
                for holders, path in by_gpu.get(gpu, {}).items():
                    if installed.isdisjoint(holders):
                        text = self._lack(trial, gpu, path, holders, obstacle)
                        yield _Fault(obstacle or holders, text)
        bridged = next((binary for binary in self._user.binaries if binary.has_bridge), None)
        if bridged and not _has_the_bridge(installed):
            yield _Fault(
                SONAME,
                f"{package.name} has /{shown(bridged.path)}, which calls the bridge, "
                f"but does not depend on it; {package.bridge_cure}",
            )

    def _lack(self, trial: _Trial, gpu: str, path: str, holders: Holders, obstacle: str) -> str:
        holder = min(
            item.name for item in holders.intersection(self._pool.holders(path)) or holders
        )
        because = f", since {obstacle}" if obstacle else ""
        return (
            f"installing {self._user.candidate.name}{trial.circumstance} leaves {gpu} without "
            f"/{shown(path)}, which is in {holder}{because}; {RELATIONS_CURE}"
        )


def _has_the_bridge(installed: Holders) -> bool:
    if any(item.name.startswith(names.RPM_BRIDGE) for item in installed):  # Debian's name does too
        return True
    return any(os.path.basename(path) == SONAME for i in installed for path in i.package.paths)
