"""What `kpack-pkg control` changes in debian/control."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, UsageError, blame
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu.groups import Grouping, doubts_about_groups, parse_groups
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_build.debhelper import single_package, stanzas
from kpack_pkg.package_build.debhelper.ask_rules import RULES, Targets, build_targets
from kpack_pkg.package_build.debhelper.settings_file import settings_of
from kpack_pkg.package_files.deb.control import CONTROL, Control, Stanza
from kpack_pkg.settings import Settings


class ControlChange(NamedTuple):
    command: str  # that makes it
    report: str


def declare_hosts(
    control: Control,
    named_host: str | None,
    processors: tuple[str, ...],
    more_groups: Sequence[str],
    reporter: Reporter,
    may_guess: bool = True,
) -> list[ControlChange]:
    """Bring the stanzas of the named host, or else of every declared one, up to date.

    With no `processors`, debian/rules is asked for them.
    """
    declared, orphans = stanzas.declared(control), stanzas.orphans(control)
    if not (named_host or declared or orphans):
        raise UsageError(f"{CONTROL} declares no device package yet; name a host with --package")
    was_single = len(control.packages) == 1
    targets = Targets(processors) if processors else build_targets()

    changes = []
    for host in [named_host] if named_host else declared:
        before, devices = str(control), declared.get(host, {})
        settings = settings_of(control, host)
        with blame(CONTROL):
            stanzas.host_stanza(control, host)
        groups = _groups([*settings.group, *more_groups], devices, bool(named_host), reporter)
        wanted = processors or _processors(host, devices, settings, targets, may_guess, reporter)
        with blame(CONTROL):
            warnings = list(stanzas.declare(control, host, wanted, groups))
        for message in warnings:
            reporter.warn(message)
        lacks_substvar = stanzas.missing_substvars(control.packages[host], ["Depends"])
        if lacks_substvar and single_package.compat_level(control) < 14:
            reporter.warn(f"below compat 14, {host} needs ${{misc:Depends}} in its Depends")
        if str(control) != before:
            report = f"now declares {host}'s code for {', '.join(wanted)}"
            changes.append(ControlChange(stanzas.declare_command(host, wanted, groups), report))

    for host in orphans:  # it was renamed, or dropped
        changes.append(remove_host(control, host, reporter))

    if len(control.packages) > 1:
        had_add_on = single_package.drop_add_on(control)
        if had_add_on:
            report = f"no longer has {single_package.ADD_ON}, which allows only one package"
            changes.append(ControlChange("kpack-pkg control", report))
        if had_add_on or was_single:
            for message in single_package.advice(control):
                reporter.warn(message)
    return changes


def remove_host(control: Control, host: str, reporter: Reporter) -> ControlChange:
    """Remove the stanzas that we wrote for this host, which may itself be gone."""
    devices = stanzas.orphans(control).get(host)
    if devices is None:
        with blame(CONTROL):
            stanzas.host_stanza(control, host)
        devices = list(stanzas.declared(control).get(host, {}).values())
    for message in stanzas.remove_own(control, devices):
        reporter.warn(message)
    return ControlChange(
        f"kpack-pkg control --package {host} --remove", f"no longer declares {host}'s code"
    )


def _groups(
    texts: Sequence[str], devices: Mapping[str, Stanza], is_named: bool, reporter: Reporter
) -> stanzas.Groups:
    """Return the groups to declare. A host keeps its present ones unless the packager names it."""
    for message in doubts_about_groups(texts):
        reporter.warn(message)
    if groups := parse_groups(texts):
        return groups
    with blame(CONTROL):
        present = stanzas.groups_of(devices)
    if not is_named:
        return present
    for name in present:
        reporter.warn(f"this dissolves the group {name}; to keep it, pass --group again")
    return {}


def _processors(
    host: str,
    devices: Mapping[str, Stanza],
    settings: Settings,
    targets: Targets,
    may_guess: bool,
    reporter: Reporter,
) -> tuple[str, ...]:
    """Return the processors to declare when the packager names none.

    One source may be built for other lists elsewhere. So a difference that the host's settings
    allow for is no reason to change its declarations.
    """
    declared = stanzas.processors_of(devices)
    takes_undeclared = settings.undeclared == "all"
    if declared and settings.skip_empty and takes_undeclared:
        return declared  # they suit every list

    if targets.doubt:
        unknown = f"cannot tell which targets {RULES} builds for ({targets.doubt})"
        if not may_guess:
            raise KpackError(f"{unknown}; give --arches")
        if declared:
            reporter.warn(f"{unknown}, so {host} keeps its list; to change that, give --arches")
            return declared
        if not targets.processors:
            raise UsageError(f"{unknown}; give --arches")
        reporter.warn(f"{unknown}, so {host}'s list is a guess; if it is wrong, give --arches")
        return targets.processors

    # A group's stanza lists all its members, and needs only one of them to have code.
    grouping = Grouping(stanzas.groups_of(devices))
    filled = set(map(grouping.suffix, targets.processors))
    kept = [name for name in declared if settings.skip_empty or grouping.suffix(name) in filled]
    return sort_names(kept if takes_undeclared and kept else [*kept, *targets.processors])
