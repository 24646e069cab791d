"""What `kpack-pkg control` changes in debian/control."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import UsageError, blame
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu.groups import Grouping, doubts_about_groups, parse_groups
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_build.debhelper import stanzas
from kpack_pkg.package_build.debhelper.ask_rules import LISTER, Targets, build_targets
from kpack_pkg.package_build.debhelper.settings_file import settings_of
from kpack_pkg.package_files.deb.control import CONTROL, Control, Stanza
from kpack_pkg.settings import Settings


class ControlChange(NamedTuple):
    command: str  # that makes it
    report: str


def _wanted(
    host: str,
    own: Mapping[str, Stanza],
    settings: Settings,
    built: Targets | None,
    reporter: Reporter,
) -> tuple[str, ...]:
    """The processors to declare when the packager names none.

    One source may be built for other lists elsewhere. So a difference that the host's settings
    allow for is no reason to change its declarations.
    """
    declared = stanzas.processors_of(own)
    if not declared:
        if built is None or not built.processors:
            raise UsageError(f"give --arches, or install {LISTER} (pkg-rocm-tools)")
        return built.processors
    if built is None or not built.processors:
        return declared
    # A group's stanza lists all its members, and needs only one of them to have code.
    grouping = Grouping(stanzas.groups_of(own))
    filled = set(map(grouping.suffix, built.processors))
    kept = [name for name in declared if settings.skip_empty or grouping.suffix(name) in filled]
    wanted = sort_names(
        kept if settings.undeclared == "all" and kept else [*kept, *built.processors]
    )
    if built.is_guess and wanted != declared:
        reporter.warn(
            f"{LISTER} prints another list than {host} declares, but nothing shows that "
            "debian/rules uses it, so the declared list stays; to change that, give --arches"
        )
        return declared
    return wanted


def remove_host(control: Control, host: str, reporter: Reporter) -> ControlChange:
    own = stanzas.orphans(control).get(host)
    if own is None:
        with blame(CONTROL):
            stanzas.host_stanza(control, host)
        own = list(stanzas.declared(control).get(host, {}).values())
    for message in stanzas.remove_own(control, own):
        reporter.warn(message)
    return ControlChange(
        f"kpack-pkg control --package {host} --remove", f"no longer declares {host}'s code"
    )


def declare_hosts(
    control: Control,
    named: str | None,
    processors: tuple[str, ...] | None,
    more_groups: Sequence[str],
    reporter: Reporter,
) -> list[ControlChange]:
    """Update the `named` host, or else every declared one."""
    declared, orphans = stanzas.declared(control), stanzas.orphans(control)
    if not (named or declared or orphans):
        raise UsageError(f"{CONTROL} declares no device package yet; name a host with --package")
    was_single = len(control.packages) == 1
    built = None if processors else build_targets()
    changes = []
    for host in [named] if named else declared:
        own, before = declared.get(host, {}), str(control)
        settings = settings_of(control, host)
        texts = [*settings.group, *more_groups]
        groups: stanzas.Groups = parse_groups(texts)
        warnings = doubts_about_groups(texts)
        with blame(CONTROL):
            stanzas.host_stanza(control, host)
            if not groups and named:
                warnings += (
                    f"this dissolves the group {name}; to keep it, pass --group again"
                    for name in stanzas.groups_of(own)
                )
            elif not groups:
                groups = stanzas.groups_of(own)
            wanted = processors or _wanted(host, own, settings, built, reporter)
            warnings += stanzas.declare(control, host, wanted, groups)
        for message in warnings:
            reporter.warn(message)
        if str(control) != before:
            report = f"now declares {host}'s code for {', '.join(wanted)}"
            changes.append(ControlChange(stanzas.declare_command(host, wanted, groups), report))
    changes += (remove_host(control, host, reporter) for host in orphans)  # renamed, or dropped
    if was_single and len(control.packages) > 1:
        reporter.warn(
            "the source now has several packages, so dh_auto_install fills debian/tmp, and no "
            f"longer debian/{named}; if you rely on it, pass it --destdir=debian/{named}, "
            f"or list the files in debian/{named}.install"
        )
    return changes
