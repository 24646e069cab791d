"""dh_kpack: decide which hosts to split, refuse what would ship broken, and change all or none."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kpack_pkg.base.errors import Cures, KpackError, UsageError, blame
from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.fs.file_filter import FileFilter, pieces
from kpack_pkg.fs.transaction import session
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.gpu.groups import ALL, Grouping, merge_groups, parse_groups
from kpack_pkg.package_build.debhelper import dbgsym, stanzas, workspace
from kpack_pkg.package_build.debhelper.staging import PlannedHost, stage_host
from kpack_pkg.package_build.debhelper.workspace import Build
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_files import names
from kpack_pkg.package_files.deb.control import CONTROL, Stanza
from kpack_pkg.settings import Settings
from kpack_pkg.split.job import Job
from kpack_pkg.split.outcome import Outcome
from kpack_pkg.split.request import Request
from kpack_pkg.split.shard_files import unclaimed_file_warnings
from kpack_pkg.subpackages import debian
from kpack_pkg.subpackages.package_set import Declared, PackageSet, Relations, check_declared
from kpack_pkg.subpackages.plan import HostPlan, plan_host

_CURES = Cures(
    exclude="exclude it with dh_kpack -X to ship it as it is",
    reinstall="run debian/rules clean, and build again",
    other_place="run debian/rules clean, and build again",
    too_large="spread the binaries over more packages, or pass dh_kpack --compression=none",
    runtime="pass dh_kpack --runtime-depends=RELATION to depend on a runtime that can, "
    "or --runtime-depends=none to build without that",
    option="dh_kpack --{}={}",
)

DeviceStanzas = Mapping[str, Stanza]  # a host's device stanzas, by suffix


def split_packages(
    build: Build, settings: Mapping[str, Settings], dry_run: bool, reporter: Reporter
) -> dict[str, Outcome]:
    """Plan and check every host, and then change them all in one transaction."""
    _refuse_orphans(build)
    declared = stanzas.declared(build.control)
    generated = _device_package_names(build)
    selected = [
        name
        for name, tree in build.trees.items()
        if name not in generated and (name in declared or os.path.isdir(tree))
    ]
    is_off = _disabled(build)
    if is_off:
        reporter.note("nokpack is set, so the packages stay fat")
    trees = [os.path.join(os.path.realpath(build.trees[name]), "") for name in selected]
    with session(os.path.realpath("debian"), trees, reporter, dry_run) as transaction:
        hosts = []
        for name in selected:
            if not dry_run and (earlier := workspace.load_record(name)):
                workspace.bring_all_back(earlier)  # a second run must see what the first put aside
            device_stanzas, log = declared.get(name, {}), WarningLog(reporter, f"{name}: ")
            is_undeclared = bool(declared) and not device_stanzas
            if is_off or _stays_fat(build, settings[name], name, is_undeclared, reporter):
                hosts.append(_plan_fat_host(build, settings[name], name, device_stanzas, is_off))
                continue
            with blame(name):
                request = _request(build, settings[name], name, device_stanzas)
                plan = plan_host(request, log, names.DEBIAN_BRIDGE)
            hosts.append(_approve(build, device_stanzas, plan))
        jobs = [host.job for host in hosts if host.job]
        _warn_of_unused_patterns(jobs, reporter)
        for message in unclaimed_file_warnings([job.plan.survey for job in jobs]):
            reporter.warn(message)
        if not dry_run:
            for host in hosts:
                with blame(host.record.host):
                    stage_host(transaction, host, build)
    _advise_declaring(hosts, reporter)
    return {job.request.name: job.outcome(written=not dry_run) for job in jobs}


def _refuse_orphans(build: Build) -> None:
    if orphans := stanzas.orphans(build.control):
        host, (stanza, *_) = next(iter(orphans.items()))
        raise KpackError(
            f"{CONTROL} declares {stanza.get('Package')}, but no longer its host {host}, so it "
            f"would ship empty; run: kpack-pkg control --package {host} --remove"
        )


def _words(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def _disabled(build: Build) -> bool:
    switches = {"nokpack", f"pkg.{build.control.source.get('Source')}.nokpack"}
    return not switches.isdisjoint([*_words("DEB_BUILD_OPTIONS"), *_words("DEB_BUILD_PROFILES")])


def _request(build: Build, settings: Settings, host: str, device_stanzas: DeviceStanzas) -> Request:
    tree = build.trees[host]
    try:
        groups = merge_groups(
            [*stanzas.groups_of(device_stanzas).items(), *parse_groups(settings.group).items()]
        )
    except UsageError as error:
        raise KpackError(f"{error}; make {CONTROL} and the settings agree") from None
    built = [suffix for suffix in device_stanzas if names.package(host, suffix) in build.buildable]
    others = set(build.buildable) - {host} - _device_package_names(build)
    device_debug = dbgsym.device_debug(settings.device_debug, _words("DEB_BUILD_OPTIONS"))
    return Request(
        tree,
        host,
        replace(settings, device_debug=device_debug),
        debug_trees=workspace.debug_trees(host),
        version=build.version,
        libdir=f"usr/lib/{build.multiarch}",
        device_prefix=workspace.device_prefix(host, bool(device_stanzas)),
        device_suffixes=list(device_stanzas) or None,
        files=FileFilter(pieces(settings.exclude, os.path.join(tree, ""))),
        grouping=Grouping(
            groups, built if device_stanzas and settings.undeclared == "all" else None
        ),
        moves_host_binaries=build.in_sequence,  # else nothing would strip them first
        other_trees=sorted(filter(os.path.isdir, map(build.tree, others))),
        cures=_CURES,
    )


def _device_package_names(build: Build) -> set[str]:
    """Name the declared device packages."""
    owned = stanzas.declared(build.control).values()
    return {stanza.get("Package") for device_stanzas in owned for stanza in device_stanzas.values()}


def _stays_fat(
    build: Build, settings: Settings, host: str, is_undeclared: bool, reporter: Reporter
) -> bool:
    """Say whether this package is not ours to split. If it has device code, note why not."""
    is_udeb = stanzas.is_udeb(build.control.packages[host])
    if not (is_udeb or is_undeclared):
        return False
    try:
        request = _request(
            build, replace(settings, bridge="no", shard=(), device_debug="keep"), host, {}
        ).checked()
        processors = list(Job(request, WarningLog(Reporter())).plan.devices)
    except KpackError as error:  # we were not going to touch this package
        reporter.note(f"{host} is left as it is, and could not be inspected: {error}")
        return True
    if processors and is_udeb:
        reporter.note(f"{host} stays fat, as the installer cannot load ordinary packages")
    elif processors:
        reporter.note(
            f"{host} stays fat, as {CONTROL} declares no device packages for it; to split it, "
            f"run: {stanzas.declare_command(host, processors, request.grouping.groups)}"
        )
    return True


def _plan_fat_host(
    build: Build, settings: Settings, host: str, device_stanzas: DeviceStanzas, is_nokpack: bool
) -> PlannedHost:
    """Plan a package that stays fat. An earlier version may have given its loose files away."""
    tree = build.trees[host]
    facts = debian.DebianHost(
        loose_processors=debian.processors_of_files(_paths_in(tree), any_name=is_nokpack),
        groups={**parse_groups(settings.group), **stanzas.groups_of(device_stanzas)},
    )
    is_udeb = stanzas.is_udeb(build.control.packages[host])
    relations = {} if is_udeb else debian.render(PackageSet(host), facts)
    unwanted = [names.package(host, suffix) for suffix in device_stanzas]
    return PlannedHost(Record(PackageSet(host), tree, True, relations=relations, left_out=unwanted))


def _paths_in(tree: str) -> list[str]:
    if not os.path.isdir(tree):
        return []
    listing = list_tree(tree)
    return [*listing.files, *listing.symlinks]


def _approve(build: Build, device_stanzas: DeviceStanzas, plan: HostPlan) -> PlannedHost:
    job, packages = plan.job, plan.packages
    host = packages.host
    left_out = []
    if device_stanzas:
        left_out = _check_declared(build, packages, device_stanzas, job)
    elif taken := set(map(packages.name, packages.suffixes)) & build.control.packages.keys():
        raise KpackError(f"{CONTROL} has a package {min(taken)} of its own; rename the group")
    moving = set(packages.loose)
    staying = (path for path in _paths_in(build.trees[host]) if path not in moving)
    facts = debian.DebianHost(
        stanza=build.control.packages[host],
        loose_processors=debian.processors_of_files(staying, any_name=bool(packages.devices)),
    )
    rendered = debian.render(packages, facts)
    _check_substvars(build, rendered, job)
    record = Record(
        packages, build.trees[host], bool(device_stanzas), relations=rendered, left_out=left_out
    )
    return PlannedHost(record, job, plan.bridge_library)


def _check_declared(
    build: Build, packages: PackageSet, device_stanzas: DeviceStanzas, job: Job
) -> list[str]:
    """Raise unless packages and code match. Return the packages that are to be left out."""
    host, groups = packages.host, job.request.grouping.groups
    built = [suffix for suffix in device_stanzas if packages.name(suffix) in build.buildable]

    def to_add(processors: Iterable[str]) -> str:
        wanted = [*stanzas.processors_of(device_stanzas), *processors]
        return f"run: {stanzas.declare_command(host, wanted, groups)}"

    def to_drop(_: str) -> str:
        command = stanzas.declare_command(host, packages.processors, groups)
        cure = f"run: {command}" if packages.devices else "remove it"
        return f"pass dh_kpack --skip-empty to leave it out of this build, or {cure}"

    def may_be_empty(suffix: str) -> bool:
        passed_over = packages.name(suffix) not in build.trees and packages.name(ALL) in build.trees
        return job.request.settings.skip_empty or passed_over  # with -N

    declared = Declared(
        where=f"{CONTROL}, for this build," if len(built) < len(device_stanzas) else CONTROL,
        suffixes=built,
        processors=None,
        to_add=to_add,
        to_drop=to_drop,
    )
    empty = list(map(packages.name, check_declared(packages, declared, may_be_empty)))
    for name in empty:
        job.log.note(f"{name} gets no code, and is left out of this build")
    return empty


def _check_substvars(build: Build, rendered: Mapping[str, Relations], job: Job) -> None:
    """Refuse a stanza that lacks a substvar. Below compat 14, its relations would be dropped."""
    if build.compat >= 14:
        return
    packages = build.control.packages
    for name in filter(packages.__contains__, rendered):
        fields = [key for key, relations in rendered[name].items() if relations]
        for key in stanzas.missing_substvars(packages[name], fields):
            cure = f"add ${{misc:{key}}} to its {key} field in {CONTROL}"
            if key == "Depends":
                raise KpackError(
                    f"{name} would ship without the {key} that the split needs; {cure}"
                )
            if not build.in_sequence:  # else dh_kpack_gencontrol adds them
                job.log.warn(f"{name} lacks the {key} that lets loose files move to it; {cure}")


def _warn_of_unused_patterns(jobs: list[Job], reporter: Reporter) -> None:
    """Warn of the patterns that no package had a use for."""
    reports = [job.plan.survey.patterns for job in jobs]
    used = {pattern for report in reports for pattern in report.used}
    warnings = {pattern: text for report in reports for pattern, text in report.unused.items()}
    always_excluded = os.environ.get("DH_ALWAYS_EXCLUDE", "").split(":")
    for (kind, pattern), text in warnings.items():
        if (kind, pattern) not in used and pattern not in always_excluded:
            reporter.warn(text)


def _advise_declaring(hosts: list[PlannedHost], reporter: Reporter) -> None:
    commands = [
        stanzas.declare_command(
            record.host, record.packages.processors, job.request.grouping.groups
        )
        for record, job in ((host.record, host.job) for host in hosts)
        if job and record.packages.devices and not record.declared
    ]
    if commands:
        reporter.note(
            "the device packages are made during this build; an official archive needs them "
            f"declared in {CONTROL}, so run: {'; '.join(commands)}"
        )
