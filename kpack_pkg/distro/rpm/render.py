"""A set of packages as spec text. docs/rpm.md lists the relations.

A host must get all its code unless the machine has chosen GPUs, and then only theirs. Two kinds
of Requires say that together:

    (H-gfx-all or (H-gfxA and H-gfxB) or kpack-gfxA or kpack-gfxB or kpack-gfx-none)
    (H-gfxA if kpack-gfxA)        one for each device package

With a selector installed, the first is met already, and the second brings that GPU's code. With
none, dnf must pick an alternative of the first, and weak relations steer it to H-gfx-all. The
alternative in brackets keeps it off the selectors where H-gfx-all is excluded.

A spec's preamble is read before anything is built. So the declared form renders the packages
that %kpack_arches promises, and approval.py later compares those with the real ones.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kpack_pkg import gpus
from kpack_pkg.distro import names
from kpack_pkg.distro.packages import PackageSet, promised_packages
from kpack_pkg.distro.record import Relations
from kpack_pkg.distro.rpm.spec import Declaration, Spec
from kpack_pkg.errors import KpackError
from kpack_pkg.groups import ALL, Grouping, parse_groups
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.hip.runtime import Runtimes


def relations(spec: Spec, packages: PackageSet, takes_undeclared: bool = False) -> Relations:
    dropped = [name for name in spec.obsolete if name not in packages.devices]
    if spec.disabled:  # an upgrade from the split packages must be able to remove them
        return {"Obsoletes": _older(spec, [ALL, *packages.devices, *packages.processors, *dropped])}
    bridge = [f"{_bridge(spec)} >= {names.BRIDGE_VERSION}"] if packages.bridge else []
    if not packages.devices:
        return {"Requires": bridge}
    everything = f"{packages.name(ALL)} = {spec.version}"
    chosen = {
        processor: spec.exact(packages.name(suffix))
        for suffix, device in packages.devices.items()
        for processor in (device.processors if takes_undeclared else device.serves)
    }
    choices = [everything]
    if not takes_undeclared:  # else some code may be in H-gfx-all alone
        choices.append(_joined("and", [spec.exact(packages.name(s)) for s in packages.devices]))
    choices += [*map(names.selector, chosen), names.NONE]
    if takes_undeclared:
        chosen.update((name, everything) for name in gpus.SELECTABLE if name not in chosen)
    by_package: dict[str, list[str]] = {}
    for processor, package in chosen.items():
        by_package.setdefault(package, []).append(names.selector(processor))
    return {
        "Requires": [
            _joined("or", choices),
            *(f"({package} if {_joined('or', own)})" for package, own in by_package.items()),
            *filter(None, [packages.runtime]),
            *bridge,
        ],
        "Suggests": [packages.name(ALL)],
        "Obsoletes": _older(spec, dropped),
    }


def _bridge(spec: Spec) -> str:
    return f"{names.RPM_BRIDGE}{spec.macros['_isa']}"


def _joined(operator: str, items: list[str]) -> str:
    return "(" + f" {operator} ".join(items) + ")" if len(items) > 1 else items[0]


def _older(spec: Spec, suffixes: Iterable[str]) -> list[str]:
    return [f"{names.package(spec.host, s)} < {spec.version}" for s in dict.fromkeys(suffixes)]


def subpackages(
    spec: Spec, packages: PackageSet, generated: bool, takes_undeclared: bool = False
) -> Iterator[str]:
    for suffix in (*packages.devices, ALL):
        name = packages.name(suffix)
        yield f"%package -n {name}"
        yield f"Summary: {names.summary(spec.host, suffix)}"
        if suffix not in packages.devices and not takes_undeclared:
            yield "BuildArch: noarch"  # rpmlint wants that of an empty package
        for tag, items in subpackage_relations(spec, packages, suffix, takes_undeclared).items():
            yield from (f"{tag}: {item}" for item in items)
        yield f"%description -n {name}"
        yield from names.description(spec.host, suffix)
        file_list = spec.file_list(suffix).replace("%", "%%")
        if generated:  # a spec part is expanded once more, and %files is a macro by then
            yield f'%%files -n {name} -f "{file_list.replace("%", "%%")}"'
        else:
            yield f'%files -n {name} -f "%{{_kpack_restore_summary}}{file_list}"'


def subpackage_relations(
    spec: Spec, packages: PackageSet, suffix: str, takes_undeclared: bool = False
) -> Relations:
    device = packages.devices.get(suffix)
    if device is None:  # H-gfx-all, which may name no ISA if it is noarch
        host = [spec.exact(spec.host)] if takes_undeclared else []
        return {
            "Requires": host + [f"{packages.name(s)} = {spec.version}" for s in packages.devices]
        }
    provides: list[str] = []
    for other in (packages.name(item) for item in device.serves if item != suffix):
        provides += dict.fromkeys([f"{other} = {spec.version}", spec.exact(other)])
    return {
        "Requires": list(map(spec.exact, [spec.host, *map(packages.name, device.needs)])),
        "Enhances": [spec.host],
        "Provides": provides,
        "Obsoletes": _older(spec, device.processors) if device.is_shared else [],
    }


def promised(spec: Spec, declared: Declaration) -> PackageSet:
    grouping = Grouping(declared.groups)
    packages = promised_packages(spec.host, declared.processors, grouping, declared.with_generic)
    return packages._replace(runtime=spec.settings.runtime_relation, bridge=declared.bridge)


def _requires_bridge(spec: Spec) -> bool:
    """The preamble is read before there is any binary, so "auto" is left to rpm's generator.

    Where that is off we can only go by this machine's runtime. A spec that turns it off may
    repackage finished binaries, but one that only filters it links with the development files.
    """
    mode = spec.settings.bridge_mode
    if mode != "auto" or not (spec.turns_generators_off or spec.filters(f"{SONAME}()(64bit)")):
        return mode == "yes"
    pattern = "libamdhip64.so*" if spec.turns_generators_off else "libamdhip64.so"
    return Runtimes(["/"]).guess_incapable(pattern)


def declare(spec: Spec, step: str, with_generic: bool) -> list[str]:
    """The word that later calls will see in %_kpack_seen, then the lines for the spec."""
    processors = spec.processors()
    if not spec.disabled and not processors:
        raise KpackError(f"%kpack_{step} needs the GPU targets: add '%global kpack_arches …' above")
    bridge = step == "requires" and _requires_bridge(spec)
    declared = Declaration(
        processors=processors,
        groups=parse_groups(spec.settings.group),
        with_generic=with_generic,
        takes_undeclared=spec.settings.undeclared == "all",
        bridge=bridge,
    )
    packages = promised(spec, declared)
    if step == "requires":
        found = relations(spec, packages, declared.takes_undeclared)
        if not (bridge or spec.disabled):  # rpm's generator may add the bridge, with no version
            name = _bridge(spec)
            found["Requires"].append(f"({name} >= {names.BRIDGE_VERSION} if {name})")
        lines = [f"{tag}: {item}" for tag, items in found.items() for item in items]
    elif spec.disabled:
        lines = []
    elif "offload" in spec.macros["_kpack_seen"].split():
        raise KpackError("%kpack_packages must come before %install")
    else:
        lines = list(subpackages(spec, packages, False, declared.takes_undeclared))
    return [declared.word(step, spec.host), *lines]
