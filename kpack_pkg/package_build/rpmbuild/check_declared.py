"""Compare what a spec declared before the build with what the build root holds."""

from __future__ import annotations

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu.choice import own_processors
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.table import GPUS
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_build.rpmbuild.kpack_packages import promised
from kpack_pkg.package_build.rpmbuild.spec import Declaration, Spec
from kpack_pkg.package_files import names
from kpack_pkg.subpackages.package_set import Declared, DevicePackage, PackageSet, check_declared


def approve(spec: Spec, built: PackageSet, reporter: Reporter) -> Declaration | None:
    """Raise unless the spec's subpackages match the code. None means that we generate them."""
    declared = spec.declaration("packages")
    if declared is None:
        if built.devices:
            _require_generating(spec, built)
        return None
    expected = promised(spec, declared)
    check_declared(
        built,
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
    _check_needs(spec, built, expected, reporter)
    requires = spec.declaration("requires")
    if requires is None:
        raise KpackError(
            f"{spec.host} would install without any GPU code; "
            f"add {_call(spec, 'kpack_requires')} to its preamble"
        )
    if requires.bridge and not built.bridge:
        reporter.warn(
            f"{spec.host} requires {names.RPM_BRIDGE}, as this machine's HIP runtime needs it, but "
            "its binaries do not use that runtime; add '%global kpack_bridge no'"
        )
    return declared


def _call(spec: Spec, macro: str) -> str:
    """Spell a call of the macro. Older rpm drops the arguments of %{?macro -n host}."""
    return f"%{{?{macro}:%{macro}{spec.option}}}" if spec.option else f"%{{?{macro}}}"


def _require_generating(spec: Spec, built: PackageSet) -> None:
    if not spec.can_generate:
        raise KpackError(
            "before 4.19, rpm cannot add subpackages during a build; add these lines:\n"
            f"  %global kpack_arches {';'.join(built.processors)}\n"
            f"  {_call(spec, 'kpack_requires')}  (in the preamble of {spec.host})\n"
            f"  {_call(spec, 'kpack_packages')}  (after its %description)"
        )
    if "%{buildsubdir}" in spec.macros["specpartsdir"]:
        raise KpackError("rpm 4.19 adds subpackages only after %setup; add '%setup -c -T' to %prep")


def _check_needs(spec: Spec, built: PackageSet, expected: PackageSet, reporter: Reporter) -> None:
    """Raise unless the relations, which were fixed before the build, bring each GPU its files."""
    for suffix, device in built.devices.items():
        if suffix == ALL:  # it requires all other packages
            _refuse_unknown_processors(device)
            continue
        for other, path in device.needs.items():
            if other in expected.devices[suffix].needs:
                continue
            others = built.devices[other].held
            lack = f"{built.name(suffix)} also needs {shown(path)}, which is in {built.name(other)}"
            if other in device.borrows:  # few runtimes would use it, so the build may go on
                reporter.warn(
                    f"{lack}, to run a sibling's code; put both in one group to ensure it"
                )
            elif other == ALL:
                raise KpackError(f"{lack}; add {';'.join(others)} to %kpack_arches")
            elif not any(own_processors(name, others) for name in device.held):
                # A selection never skips a chosen GPU's generic, so only other needs get here.
                raise KpackError(f"{lack}; {_grouping_cure([*device.held, *others])}")
        for processor, link in device.aliases.items():
            if (suffix, processor) not in expected.dependencies():
                raise KpackError(
                    f"{shown(link)} is in {built.name(suffix)}, which a machine that selects "
                    f"{processor} would not get; add {processor} to %kpack_arches, and "
                    + _grouping_cure([*device.processors, processor])
                )


def _refuse_unknown_processors(undeclared: DevicePackage) -> None:
    """Refuse undeclared processors that we do not know, as no relation brings their code."""
    for processor in undeclared.held:
        if processor not in GPUS:
            raise KpackError(
                f"{processor} is newer than this tool, so a machine that selects it would not get "
                f"its code; add {processor} to %kpack_arches"
            )


def _grouping_cure(processors: list[str]) -> str:
    return f"put both in one package: %global kpack_groups NAME={','.join(sort_names(processors))}"
