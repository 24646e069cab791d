"""The stanzas and relations of a host's device packages."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from kpack_pkg.distro import names
from kpack_pkg.distro.debian.control import Control, Stanza
from kpack_pkg.errors import KpackError, shown
from kpack_pkg.ops.offload.devices import Device
from kpack_pkg.targets import sort_names

OWNER_FIELD = "X-Kpack-Host"
VERSION = "${binary:Version}"
DEVICE_FIELDS = ("Depends", "Provides", "Breaks", "Conflicts", "Replaces")
ESSENTIAL_FIELDS = ("Depends", "Provides", "Breaks", "Replaces")
_INHERITED = ("Architecture", "Multi-Arch", "Build-Profiles")
_NOKPACK = re.compile(r"!((?:pkg\.[a-z0-9.+-]+\.)?nokpack)\b")

Relations = dict[str, list[str]]


def declared(control: Control) -> dict[str, dict[str, Stanza]]:
    """host -> suffix -> stanza, for the hosts that have device stanzas."""
    packages = control.packages
    found: dict[str, dict[str, Stanza]] = {}
    for name, stanza in packages.items():
        parts = names.split_package(name)
        if parts and parts[0] in packages:
            found.setdefault(parts[0], {})[parts[1]] = stanza
    return found


def declare_command(host: str, processors: Iterable[str]) -> str:
    arches = ",".join(sort_names(set(processors) - {names.ALL}))
    return shlex.join(["kpack-pkg", "control", "--package", host, "--arches", arches])


def fields_of(suffix: str) -> Sequence[str]:
    return DEVICE_FIELDS[:1] if suffix == names.ALL else DEVICE_FIELDS


def new_stanza(host: Stanza, suffix: str) -> list[str]:
    name = host.get("Package")
    return [
        f"Package: {names.package(name, suffix)}",
        *(f"{key}: {host.get(key)}" for key in (*_INHERITED, "Section") if host.get(key)),
        *(f"{key}: ${{misc:{key}}}" for key in fields_of(suffix)),
        f"{OWNER_FIELD}: {name}",
        f"Description: {names.summary(name, suffix)}",
        *(f" {line}" for line in names.description(name, suffix, "metapackage")),
    ]


def declare(control: Control, host_name: str, processors: Sequence[str]) -> Iterator[str]:
    """Make `control` declare these processors for the host. Yields what it cannot mend."""
    host = control.packages.get(host_name)
    if host is None:
        raise KpackError(
            f"it has no package {shown(host_name)}; "
            f"it has: {shown(', '.join(control.packages)) or 'none'}"
        )
    if host.get("Architecture") in ("all", ""):
        raise KpackError(
            f"{host_name} is not architecture-dependent, so it has no binaries to split"
        )
    present = declared(control).get(host_name, {})
    wanted = [names.ALL, *processors]
    for suffix in sorted(present.keys() - wanted):
        if present[suffix].get(OWNER_FIELD):
            control.remove(present[suffix])
        else:
            yield f"{names.package(host_name, suffix)} was written by hand, so it stays; remove it"
    previous = host
    for suffix in wanted:
        stanza = present.get(suffix) or control.insert(new_stanza(host, suffix), previous)
        for key in _INHERITED:
            stanza.set(key, _profiles(control, host) if key == "Build-Profiles" else host.get(key))
        for key in missing_substvars(stanza, fields_of(suffix)):
            stanza.set(
                key, ", ".join(filter(None, (stanza.get(key).rstrip(", "), f"${{misc:{key}}}")))
            )
        previous = stanza
    if missing_substvars(host, ["Depends"]):
        yield f"below compat 14, {host_name} needs ${{misc:Depends}} in its Depends"


def _profiles(control: Control, host: Stanza) -> str:
    """If a profile drops us from Build-Depends, nothing else can keep these packages out."""
    inherited = host.get("Build-Profiles")
    source = control.source
    match = _NOKPACK.search(source.get("Build-Depends") + " " + source.get("Build-Depends-Arch"))
    if not match or match[0] in inherited:
        return inherited
    return inherited.replace(">", f" {match[0]}>") or f"<{match[0]}>"


def missing_substvars(stanza: Stanza, fields: Iterable[str]) -> list[str]:
    return [key for key in fields if f"${{misc:{key}}}" not in stanza.get(key)]


def relations(host: str, devices: Sequence[Device], runtime: Sequence[str]) -> dict[str, Relations]:
    """package -> field -> relations. docs/debian.md says why each is there."""

    def exact(suffix: str) -> str:
        return f"{names.package(host, suffix)} (= {VERSION})"

    older, newer = f"{host} (<< {VERSION})", f"{host} (>> {VERSION})"
    found = {
        host: {"Depends": [f"{exact(names.ALL)} | {exact(names.ANY)}", *runtime]},
        names.package(host, names.ALL): {"Depends": [exact(d.processor) for d in devices]},
    }
    for device in devices:
        found[names.package(host, device.processor)] = {
            "Depends": [exact(device.needs)] if device.needs else [],
            "Provides": [exact(names.ANY)],
            "Breaks": [older, newer],
            # With Replaces alone, a downgrade to the fat package can unpack it first,
            # and the moved files then vanish with this package.
            "Conflicts": [older] if device.loose else [],
            "Replaces": [older] if device.loose else [],
        }
    return found
