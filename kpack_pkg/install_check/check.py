"""The one check of a set of finished packages, for `verify` and for the last step of a build."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.reporter import Reporter
from kpack_pkg.device_code.audit import Audit
from kpack_pkg.install_check import files, relations
from kpack_pkg.install_check.split_code import SplitCode, built_with, find_split_code
from kpack_pkg.package_files.manifest import is_manifest
from kpack_pkg.package_files.package import Package
from kpack_pkg.subpackages.earlier_releases import has_earlier_relations
from kpack_pkg.subpackages.selection import read_code_dependency


class SetReport(NamedTuple):
    findings: list[str]  # none if the set is whole; the first is the best one to show
    audit: Audit  # of the split binaries
    loose_files: int
    unjudged: list[str]  # why the relations of some hosts were not judged


def check_set(
    packages: Sequence[Package],
    reporter: Reporter,
    *,
    jobs: int | None = None,
    left_alone: Collection[str] = (),
) -> SetReport:
    """Check that installing these unpacked packages gives each GPU its code.

    With `jobs`, that many threads also read the code objects in the archives. `left_alone` are
    the paths of split binaries that need not find any archive.
    """
    audit = Audit([], reporter)
    findings = [fault for package in packages for fault in files.temporary_files(package)]
    codes: list[SplitCode] = []
    loose_files = 0
    unjudged: dict[Package, str] = {}

    for package in packages:
        if package.is_debug:
            continue
        companions = built_with(package, packages)
        codes += find_split_code(package, companions, audit, left_alone)
        if has_earlier_relations(package):
            unjudged[package] = "an earlier release of kpack-pkg made it"
        if _is_host_without_manifest(package):
            devices = files.declared_device_packages(package, companions)
            findings += files.missing_device_packages(package, devices)
            present = list(filter(None, devices.values()))
            for device in present:
                findings += files.files_of_other_gpus(package.name, device)
            if count := sum(len(files.loose_files_in(device)) for device in present):
                loose_files += count
                unjudged.setdefault(package, "it has no manifest")
                reporter.warn(
                    f"{package.name} has no manifest, so a loose file that is missing from its "
                    "package, or has changed, goes unnoticed"
                )

    for code in codes:
        audit.require_archives(code.binaries, True, "no package of the set has it")
        findings += files.file_conflicts(code)
        findings += files.unreadable_code(code)
        for device in code.device_packages:
            findings += files.files_of_other_gpus(code.host_name, device)
        if code.manifest:
            loose_files += sum(len(entry.files) for entry in code.manifest.entries.values())
        if code.device_packages and any(not b.marker.host_package for b in code.binaries):
            unjudged.setdefault(code.host or code.consumer, "no package build of ours made it")

    if not audit.findings:  # missing code would make sound relations look wrong
        findings += _relation_faults(codes, unjudged)
    if not (findings or audit.findings):  # any of those can leave code unused
        findings += files.unused_archives(packages, audit.checked, reporter)
        findings += files.missing_hosts(packages)
    audit.check_readers()
    if jobs:
        audit.read_code(jobs)
    return SetReport(
        findings=list(dict.fromkeys([*audit.findings, *findings])),
        audit=audit,
        loose_files=loose_files,
        unjudged=[
            f"the relations of {package.name} {package.version} were not judged, as {reason}"
            for package, reason in unjudged.items()
        ],
    )


def _is_host_without_manifest(package: Package) -> bool:
    """Tell a host by its relations. Release 0.1 wrote no manifest, and a packager may drop one."""
    if any(map(is_manifest, package.listing.files)):
        return False
    dependencies = filter(None, map(read_code_dependency, package.relations.requires))
    is_host = any(d.package.name.startswith(f"{package.name}-") for d in dependencies)
    return is_host or has_earlier_relations(package)


def _relation_faults(codes: Sequence[SplitCode], unjudged: Collection[Package]) -> Iterator[str]:
    by_host: dict[Package, list[SplitCode]] = {}
    for code in codes:
        if code.host in unjudged or code.consumer in unjudged:
            continue
        yield from relations.consumer_faults(code)
        if code.host:
            by_host.setdefault(code.host, []).append(code)
    for host, its_codes in by_host.items():
        yield from relations.host_faults(host, its_codes)
