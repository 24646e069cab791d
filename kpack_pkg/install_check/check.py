"""The one check of a set of finished packages, for `verify` and for the last step of a build.

It passes a set only if installing it gives each GPU its code. A set may hold several formats,
architectures and versions, so each package that needs GPU code is judged by itself, among those
that a machine of its architecture could have. The folder sets/ has the steps.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import FormatError, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.device_code.audit import Audit
from kpack_pkg.install_check import file_conflicts
from kpack_pkg.install_check.clauses import Clauses
from kpack_pkg.install_check.consumers import User, UserFinder, may_need_code
from kpack_pkg.install_check.installs import install_faults
from kpack_pkg.install_check.model import ManagerModel
from kpack_pkg.install_check.orphans import orphans
from kpack_pkg.install_check.pool import Pool
from kpack_pkg.install_check.upgrades import upgrade_faults
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import names_in
from kpack_pkg.package_files.roles import host_of


class SetReport(NamedTuple):
    findings: list[str]  # none if the set is whole; the first is the best one to show
    audit: Audit  # of the split binaries
    loose_files: int


def check_set(
    packages: Sequence[Package],
    reporter: Reporter,
    *,
    jobs: int | None = None,
    left_alone: Collection[str] = (),
) -> SetReport:
    """Each package's `root` has its files.

    With `jobs`, that many threads also read the code objects in the archives. `left_alone` are
    the paths of split binaries that need not find any archive.
    """
    finder = UserFinder(reporter, left_alone)
    audit, loose_files = finder.audit, 0
    findings = [fault for package in packages for fault in file_conflicts.leftovers(package)]
    by_kind = [[p for p in packages if p.kind == kind] for kind in ("deb", "rpm")]
    for own in filter(None, by_kind):
        for clauses, users in _machines(own, finder):
            loose_files += sum(user.needs.loose_files for user in users)
            findings += _faults(clauses, users)
    if not (findings or audit.findings):  # any of those can leave code unused
        findings += (fault for own in by_kind for fault in orphans(own, audit.checked, reporter))
    audit.check_readers()
    if jobs:
        audit.read_code(jobs)
    return SetReport(list(dict.fromkeys([*audit.findings, *findings])), audit, loose_files)


def _faults(clauses: Clauses, users: Sequence[User]) -> Iterator[str]:
    for user in users:
        yield from install_faults(clauses, user, users)
        if user.plain.packages:
            yield from upgrade_faults(clauses.pool, user)
            yield from file_conflicts.file_faults(clauses.pool, user)


def _machines(
    packages: Sequence[Package], finder: UserFinder
) -> Iterator[tuple[Clauses, list[User]]]:
    """One for each architecture that has a package to judge. `packages` are of one format."""
    model = _model(packages[0].kind)
    with_devices: dict[str | None, set[str]] = {}  # host -> the architectures of those
    for package in packages:
        _require_valid_versions(package, model)
        with_devices.setdefault(host_of(package), set()).add(package.architecture)
    judged: dict[str, list[Package]] = {}
    for package in packages:
        if package.name != names.SELECTION and (
            package.name in with_devices or may_need_code(package)
        ):
            architectures = {package.architecture}
            if package.architecture == model.any_architecture:  # it goes where its code does
                architectures = (
                    with_devices.get(package.name, set()) - architectures or architectures
                )
            for architecture in architectures:
                judged.setdefault(architecture, []).append(package)
    for architecture, own in sorted(judged.items()):
        clauses = Clauses(Pool(packages, model, architecture))
        candidates = map(clauses.pool.candidate_for, own)
        yield clauses, [user for item in candidates for user in finder.users_in(clauses, item)]


def _model(kind: str) -> ManagerModel:
    if kind == "deb":  # python-debian is not there on RPM systems
        from kpack_pkg.install_check.apt_model import AptModel

        return AptModel()
    from kpack_pkg.install_check.dnf_model import DnfModel

    return DnfModel()


def _require_valid_versions(package: Package, model: ManagerModel) -> None:
    bounds = (item.version for terms in package.stated for item in names_in(terms) if item.sign)
    for version in (package.version, *bounds):
        if not model.is_version(version):
            raise FormatError(
                f"{shown(package.name)}: '{shown(version)}' is not a valid version; build it again"
            )
