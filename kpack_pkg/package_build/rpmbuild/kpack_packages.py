"""%kpack_requires and %kpack_packages: the spec text that declares a host's packages."""

from __future__ import annotations

from collections.abc import Iterator

from kpack_pkg.base.errors import KpackError
from kpack_pkg.gpu.groups import ALL, Grouping, parse_groups
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.hip.runtime import Runtimes
from kpack_pkg.package_build.rpmbuild.spec import Declaration, Spec
from kpack_pkg.package_files import names
from kpack_pkg.subpackages import rpm
from kpack_pkg.subpackages.package_set import PackageSet, promised_packages


def declare(spec: Spec, step: str) -> list[str]:
    """Expand %kpack_requires or %kpack_packages, as `step` says.

    The first line is the word that later calls find in %_kpack_seen. The rest is spec text.
    """
    processors = spec.processors()
    if not spec.disabled and not processors:
        raise KpackError(f"%kpack_{step} needs the GPU targets: add '%global kpack_arches …' above")
    declared = Declaration(
        processors=processors,
        groups=parse_groups(spec.settings.group),
        takes_undeclared=spec.settings.undeclared == "all",
        bridge=step == "requires" and _requires_bridge(spec),
    )
    if step == "requires":
        lines = list(_host_tags(spec, declared))
    elif spec.disabled:
        lines = []
    elif "offload" in spec.macros["_kpack_seen"].split():
        raise KpackError("%kpack_packages must come before %install")
    else:
        lines = list(subpackages(spec, promised(spec, declared), declared))
    return [declared.word(step, spec.host), *lines]


def promised(spec: Spec, declared: Declaration) -> PackageSet:
    """Return the packages that the spec's preamble promises."""
    packages = promised_packages(spec.host, declared.processors, Grouping(declared.groups))
    return packages._replace(runtime=spec.settings.runtime_relation, bridge=declared.bridge)


def _host_tags(spec: Spec, declared: Declaration) -> Iterator[str]:
    host = spec.rpm_host(declared)
    for tag, relations in rpm.render(promised(spec, declared), host)[spec.host].items():
        yield from (f"{tag}: {relation}" for relation in relations)
    if not (declared.bridge or spec.disabled):  # rpm's generator may add it, with no version
        bridge = host.bridge
        yield f"Requires: ({bridge.name} >= {bridge.version} if {bridge.name})"


def subpackages(spec: Spec, packages: PackageSet, declared: Declaration | None) -> Iterator[str]:
    """Yield the spec text of the subpackages. Without `declared`, it is for a spec part."""
    host = spec.rpm_host(declared)
    rendered = rpm.render(packages, host)
    for suffix in (*packages.devices, ALL):
        name = packages.name(suffix)
        yield f"%package -n {name}"
        yield f"Summary: {names.summary(spec.host, suffix)}"
        if suffix not in packages.devices and not host.takes_undeclared:
            yield "BuildArch: noarch"  # rpmlint wants that of an empty package
        for tag, relations in rendered[name].items():
            yield from (f"{tag}: {relation}" for relation in relations)
        yield f"%description -n {name}"
        yield from names.description(spec.host, suffix)
        file_list = spec.file_list(suffix).replace("%", "%%")
        if declared is None:  # a spec part is expanded once more, and %files is a macro by then
            yield f'%%files -n {name} -f "{file_list.replace("%", "%%")}"'
        else:
            yield f'%files -n {name} -f "%{{_kpack_restore_summary}}{file_list}"'


def _requires_bridge(spec: Spec) -> bool:
    """Say whether the preamble must name the bridge.

    The preamble is read before there is any binary, so "auto" is left to rpm's generator.
    Where that is off, we can only go by this machine's runtime. A spec that turns it off may
    repackage finished binaries, but one that only filters it links with the development files.
    """
    mode = spec.settings.bridge_mode
    if mode != "auto" or not (spec.turns_generators_off or spec.filters(f"{SONAME}()(64bit)")):
        return mode == "yes"
    pattern = "libamdhip64.so*" if spec.turns_generators_off else "libamdhip64.so"
    return Runtimes(["/"]).guess_needs_bridge(pattern)
