"""%kpack_requires and %kpack_packages: the spec text that declares a host's packages."""

from __future__ import annotations

from collections.abc import Iterator

from kpack_pkg.base.errors import KpackError
from kpack_pkg.gpu.groups import ALL, Grouping, parse_groups
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.hip.runtime import Runtimes
from kpack_pkg.package_build.rpmbuild.spec import Declaration, Spec
from kpack_pkg.package_files import names
from kpack_pkg.subpackages.package_set import PackageSet, promised_packages
from kpack_pkg.subpackages.rpm import bridge_name, relations, subpackage_relations


def subpackages(
    spec: Spec, packages: PackageSet, generated: bool, takes_undeclared: bool = False
) -> Iterator[str]:
    for suffix in (*packages.devices, ALL):
        name = packages.name(suffix)
        yield f"%package -n {name}"
        yield f"Summary: {names.summary(spec.host, suffix)}"
        if suffix not in packages.devices and not takes_undeclared:
            yield "BuildArch: noarch"  # rpmlint wants that of an empty package
        for tag, items in subpackage_relations(
            spec.rpm_host, packages, suffix, takes_undeclared
        ).items():
            yield from (f"{tag}: {item}" for item in items)
        yield f"%description -n {name}"
        yield from names.description(spec.host, suffix)
        file_list = spec.file_list(suffix).replace("%", "%%")
        if generated:  # a spec part is expanded once more, and %files is a macro by then
            yield f'%%files -n {name} -f "{file_list.replace("%", "%%")}"'
        else:
            yield f'%files -n {name} -f "%{{_kpack_restore_summary}}{file_list}"'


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
    return Runtimes(["/"]).guess_needs_bridge(pattern)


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
        found = relations(spec.rpm_host, packages, declared.takes_undeclared)
        if not (bridge or spec.disabled):  # rpm's generator may add the bridge, with no version
            name = bridge_name(spec.rpm_host)
            found["Requires"].append(f"({name} >= {names.BRIDGE_VERSION} if {name})")
        lines = [f"{tag}: {item}" for tag, items in found.items() for item in items]
    elif spec.disabled:
        lines = []
    elif "offload" in spec.macros["_kpack_seen"].split():
        raise KpackError("%kpack_packages must come before %install")
    else:
        lines = list(subpackages(spec, packages, False, declared.takes_undeclared))
    return [declared.word(step, spec.host), *lines]
