"""What `kpack-pkg control` changes in debian/control."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.distro import tools
from kpack_pkg.distro.debian import stanzas
from kpack_pkg.distro.debian.control import CONTROL, Control
from kpack_pkg.distro.debian.settings_file import settings_of
from kpack_pkg.errors import UsageError, blame
from kpack_pkg.groups import doubts_about_groups, parse_groups
from kpack_pkg.reporter import Reporter
from kpack_pkg.targets import parse_processors

_LISTER = "rocm-target-arch"


class ControlChange(NamedTuple):
    command: str  # that makes it
    report: str


def wanted_processors(arches: Sequence[str] | None, host: str | None) -> tuple[str, ...] | None:
    """None means that each host keeps the ones that it has."""
    if arches:
        text = " ".join(arches)
    elif shutil.which(_LISTER):
        with blame(_LISTER, "give --arches"):
            text = tools.output(_LISTER)
    elif host:
        raise UsageError(f"give --arches, or install {_LISTER} (pkg-rocm-tools)")
    else:
        return None
    if not (processors := parse_processors(text)):
        raise UsageError("the list of targets is empty")
    return processors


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
    changes = []
    for host in [named] if named else declared:
        own, before = declared.get(host, {}), str(control)
        texts = [*settings_of(control, host).group, *more_groups]
        groups: stanzas.Groups = parse_groups(texts)
        warnings = doubts_about_groups(texts)
        with blame(CONTROL):
            if not groups and named:
                warnings += (
                    f"this dissolves the group {name}; to keep it, pass --group again"
                    for name in stanzas.groups_of(own)
                )
            elif not groups:
                groups = stanzas.groups_of(own)
            wanted = processors or stanzas.processors_of(own)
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
