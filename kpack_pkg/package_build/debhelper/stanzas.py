"""The stanzas of a host's device packages in debian/control."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.gpu.groups import ALL, Grouping, merge_groups
from kpack_pkg.gpu.targets import is_real_processor, parse_processors, sort_names
from kpack_pkg.package_files import names
from kpack_pkg.package_files.deb.control import Control, Stanza

OWNER_FIELD, MEMBERS_FIELD = "X-Kpack-Host", "X-Kpack-Processors"
DEVICE_FIELDS = ("Depends", "Provides", "Breaks", "Conflicts", "Replaces")
SOURCE_FIELDS = ("Built-Using", "Static-Built-Using")
_INHERITED = ("Architecture", "Multi-Arch", "Build-Profiles")
_NOKPACK = re.compile(r"!((?:pkg\.[a-z0-9.+-]+\.)?nokpack)\b")
_RESTRICTED = re.compile(r"\bdh-(?:sequence-)?kpack\b[^,|\[]*\[([^\]]+)\]")

Groups = Mapping[str, tuple[str, ...]]


def declared(control: Control) -> dict[str, dict[str, Stanza]]:
    """Return the device stanzas of each host that has any, by their suffixes."""
    packages = control.packages
    by_host: dict[str, dict[str, Stanza]] = {}
    for name, stanza in packages.items():
        owner = stanza.get(OWNER_FIELD)
        is_marked = owner in packages and name.startswith(f"{owner}-")
        parts = (owner, name.removeprefix(f"{owner}-")) if is_marked else names.split_package(name)
        if parts and parts[0] in packages:
            by_host.setdefault(parts[0], {})[parts[1]] = stanza
    return by_host


def orphans(control: Control) -> dict[str, list[Stanza]]:
    """Return the stanzas that we wrote for each host that has since gone."""
    packages = control.packages
    used = [stanza for by_suffix in declared(control).values() for stanza in by_suffix.values()]
    by_host: dict[str, list[Stanza]] = {}
    for stanza in packages.values():
        owner = stanza.get(OWNER_FIELD)
        if owner and owner not in packages and stanza not in used:
            by_host.setdefault(owner, []).append(stanza)
    return by_host


def groups_of(stanzas: Mapping[str, Stanza]) -> Groups:
    listed = {suffix: stanza.get(MEMBERS_FIELD) for suffix, stanza in stanzas.items()}
    return merge_groups((name, parse_processors(text)) for name, text in listed.items() if text)


def processors_of(stanzas: Mapping[str, Stanza]) -> tuple[str, ...]:
    members = (member for group in groups_of(stanzas).values() for member in group)
    return sort_names([*filter(is_real_processor, stanzas), *members])


def declare_command(host: str, processors: Iterable[str], groups: Groups) -> str:
    wanted = sort_names(processors)
    words = ["kpack-pkg", "control", "--package", host, "--arches", ",".join(wanted)]
    for name, members in groups.items():
        words += ["--group", f"{name}={','.join(members)}"] if set(members) & set(wanted) else []
    return shlex.join(words)


def fields_of(suffix: str) -> Sequence[str]:
    return ("Depends",) if suffix == ALL else DEVICE_FIELDS


def new_stanza(host: Stanza, suffix: str, copied: Sequence[str] = ()) -> list[str]:
    name = host.get("Package")
    return [
        f"Package: {names.package(name, suffix)}",
        *(f"{key}: {host.get(key)}" for key in (*_INHERITED, "Section", *copied) if host.get(key)),
        *(f"{key}: ${{misc:{key}}}" for key in fields_of(suffix)),
        f"{OWNER_FIELD}: {name}",
        f"Description: {names.summary(name, suffix)}",
        *(f" {line}" for line in names.description(name, suffix, "metapackage")),
    ]


def is_udeb(stanza: Stanza) -> bool:
    return any(stanza.get(f"{prefix}Package-Type") == "udeb" for prefix in ("", "XC-", "X-"))


def host_stanza(control: Control, name: str) -> Stanza:
    if name not in control.packages:
        raise KpackError(
            f"it has no package {shown(name)}; "
            f"it has: {shown(', '.join(control.packages)) or 'none'}"
        )
    return control.packages[name]


def remove_own(control: Control, stanzas: Iterable[Stanza]) -> Iterator[str]:
    """Remove those that we wrote. Yields a warning for each of the others."""
    for stanza in stanzas:
        if stanza.get(OWNER_FIELD):
            control.remove(stanza)
        else:
            yield f"{stanza.get('Package')} was written by hand, so it stays; remove it"


def declare(
    control: Control, host_name: str, processors: Sequence[str], groups: Groups
) -> Iterator[str]:
    """Make `control` declare these processors for the host. Yields what it cannot mend."""
    host = host_stanza(control, host_name)
    if host.get("Architecture") in ("all", ""):
        raise KpackError(
            f"{host_name} is not architecture-dependent, so it has no binaries to split"
        )
    if is_udeb(host):
        raise KpackError(f"{host_name} is a udeb, which is never split")
    present = declared(control).get(host_name, {})
    wanted = [ALL, *dict.fromkeys(map(Grouping(groups).suffix, processors))]
    yield from remove_own(control, (present[name] for name in sorted(present.keys() - wanted)))
    inherited = {key: host.get(key) for key in _INHERITED}
    inherited["Build-Profiles"] = _profiles(control, host)
    inherited["Architecture"] = _architectures(control, host)
    previous = host
    for suffix in wanted:
        name = names.package(host_name, suffix)
        if suffix not in present and name in control.packages:
            raise KpackError(f"it has a package {name} of its own; give the group another name")
        stanza = present.get(suffix)
        stanza = stanza or control.insert(new_stanza(host, suffix, SOURCE_FIELDS), previous)
        for key, value in inherited.items():
            stanza.set(key, value)
        stanza.set(MEMBERS_FIELD, " ".join(groups.get(suffix, ())))
        for key in missing_substvars(stanza, fields_of(suffix)):
            stanza.set(
                key, ", ".join(filter(None, (stanza.get(key).rstrip(", "), f"${{misc:{key}}}")))
            )
        previous = stanza


def _build_depends(control: Control) -> str:
    return ", ".join(map(control.source.get, ("Build-Depends", "Build-Depends-Arch")))


def _architectures(control: Control, host: Stanza) -> str:
    """Return the host's architectures, less those on which the source does not depend on us."""
    of_host, match = host.get("Architecture").split(), _RESTRICTED.search(_build_depends(control))
    if match is None:
        return " ".join(of_host)
    listed = match[1].split()
    has_wildcard = any("any" in name.split("-") for name in of_host)
    if not any(name.startswith("!") for name in listed):
        both = listed if has_wildcard else [name for name in of_host if _is_among(name, listed)]
    elif has_wildcard:
        raise KpackError(
            "a package's Architecture cannot say 'all but', as the build dependency on kpack "
            "does; list the architectures that have HIP there"
        )
    else:
        both = [name for name in of_host if not _is_among(name, [n[1:] for n in listed])]
    if not both:
        raise KpackError(f"the source depends on kpack on no architecture of {host.get('Package')}")
    return " ".join(both)


def _is_among(architecture: str, listed: Sequence[str]) -> bool:
    spellings = {architecture, "any", "linux-any", f"any-{architecture}", f"linux-{architecture}"}
    return not spellings.isdisjoint(listed)


def _profiles(control: Control, host: Stanza) -> str:
    """Return the host's Build-Profiles, and any that drops us from Build-Depends."""
    inherited = host.get("Build-Profiles")
    match = _NOKPACK.search(_build_depends(control))
    if not match or match[0] in inherited:
        return inherited
    return inherited.replace(">", f" {match[0]}>") or f"<{match[0]}>"


def missing_substvars(stanza: Stanza, fields: Iterable[str]) -> list[str]:
    return [key for key in fields if f"${{misc:{key}}}" not in stanza.get(key)]
