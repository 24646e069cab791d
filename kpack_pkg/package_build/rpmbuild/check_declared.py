"""Compare what a spec declared before the build with what the build root holds."""

from __future__ import annotations

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.table import GENERIC_OF
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_build.rpmbuild.kpack_packages import promised
from kpack_pkg.package_build.rpmbuild.spec import Declaration, Spec
from kpack_pkg.package_files import names
from kpack_pkg.subpackages.package_set import Declared, PackageSet, check_declared


def approve(spec: Spec, found: PackageSet, reporter: Reporter) -> Declaration | None:
    """Raise unless the spec's subpackages match the code. None means that we generate them."""
    declared = spec.declaration("packages")
    if declared is None:
        if found.devices:
            _require_generating(spec, found)
        return None
    expected = promised(spec, declared)
    check_declared(
        found,
        Declared(
            where="the spec",
            suffixes=expected.suffixes,
            processors=declared.processors,
            to_add=lambda more: (
                f"write: %global kpack_arches {';'.join(sort_names([*declared.processors, *more]))}"
            ),
            to_drop=lambda name: (
                f"take {name} out of %kpack_arches, or check the globs of %kpack_offload"
            ),
        ),
    )
    _check_needs(spec, found, expected, reporter)
    requires = spec.declaration("requires")
    if requires is None:
        raise KpackError(
            f"{spec.host} would install without any GPU code; "
            f"add {_call(spec, 'kpack_requires')} to its preamble"
        )
    if requires.bridge and not found.bridge:
        reporter.warn(
            f"{spec.host} requires {names.RPM_BRIDGE}, as this machine's HIP runtime needs it, but "
            "its binaries do not use that runtime; add '%global kpack_bridge no'"
        )
    return declared


def _call(spec: Spec, macro: str) -> str:
    """Older rpm drops the arguments of %{?macro -n host}, so they need the long form."""
    return f"%{{?{macro}:%{macro}{spec.option}}}" if spec.option else f"%{{?{macro}}}"


def _require_generating(spec: Spec, found: PackageSet) -> None:
    if not spec.can_generate:
        raise KpackError(
            "before 4.19, rpm cannot add subpackages during a build; add these lines:\n"
            f"  %global kpack_arches {';'.join(found.processors)}\n"
            f"  {_call(spec, 'kpack_requires')}  (in the preamble of {spec.host})\n"
            f"  {_call(spec, 'kpack_packages')}  (after its %description)"
        )
    if "%{buildsubdir}" in spec.macros["specpartsdir"]:
        raise KpackError("rpm 4.19 adds subpackages only after %setup; add '%setup -c -T' to %prep")


def _check_needs(spec: Spec, found: PackageSet, expected: PackageSet, reporter: Reporter) -> None:
    """The subpackages' relations were fixed before we knew which files each GPU needs."""
    for suffix, device in found.devices.items():
        own = list(device.processors)
        for other, why in device.needs.items():
            if suffix == ALL or other in expected.devices[suffix].needs:  # ALL requires them all
                continue
            others = list(found.devices[other].processors)
            lack = f"{found.name(suffix)} also needs {shown(why)}, which is in {found.name(other)}"
            if other in device.borrows:  # few runtimes would use it, so the build may go on
                reporter.warn(
                    f"{lack}, to run a sibling's code; put both in one group to ensure it"
                )
                continue
            if other == ALL:
                raise KpackError(f"{lack}; add {';'.join(others)} to %kpack_arches")
            if any(GENERIC_OF.get(name) in others for name in own):
                raise KpackError(f"{lack}; write %kpack_packages{spec.option} -g, to require that")
            group = ",".join(sort_names([*own, *others]))
            raise KpackError(f"{lack}; put both in one package: %global kpack_groups NAME={group}")
        for processor, link in device.aliases.items():
            reporter.warn(
                f"{shown(link)} is in {found.name(suffix)}, so users of {processor} must select "
                f"{own[0]} too, if they select any processor that {spec.host} has a package for"
            )
