"""A host's set of packages, as one value. Each format checks it here, and then only renders it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Callable, NamedTuple

from kpack_pkg import gpus
from kpack_pkg.distro import names
from kpack_pkg.errors import KpackError, shown
from kpack_pkg.groups import ALL, Grouping
from kpack_pkg.ops.offload.devices import Device
from kpack_pkg.ops.offload.plan import Plan
from kpack_pkg.targets import sort_names


class DevicePackage(NamedTuple):
    suffix: str
    processors: Mapping[str, str]  # whose files it holds -> a file to name in messages
    archives: Sequence[str]
    loose: Sequence[str]
    needs: Mapping[str, str]  # the suffix of a package with more of its files -> one such file
    lends: Mapping[str, str]  # a processor with no package -> its link to a file here
    serves: Sequence[str]  # every processor for which this is the package to install

    @property
    def is_shared(self) -> bool:
        """Whether it is named for something other than one processor."""
        return list(self.processors) != [self.suffix]


class PackageSet(NamedTuple):
    host: str
    devices: Mapping[str, DevicePackage] = {}  # by suffix; ALL is here only if it holds code
    runtime: str | None = None  # the packager's relation on a HIP runtime
    bridge: bool = False
    left_alone: Sequence[str] = ()  # split binaries that the packager excluded

    def name(self, suffix: str) -> str:
        return names.package(self.host, suffix)

    @property
    def suffixes(self) -> list[str]:
        """Of every package but the host."""
        return list(dict.fromkeys([ALL, *self.devices])) if self.devices else []

    @property
    def processors(self) -> tuple[str, ...]:
        return sort_names(name for device in self.devices.values() for name in device.processors)

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "devices": [item._asdict() for item in self.devices.values()]}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> PackageSet:
        devices = {item["suffix"]: DevicePackage(**item) for item in fields["devices"]}
        return cls(**{**fields, "devices": devices})


def found_packages(plan: Plan, runtime: str | None) -> PackageSet:
    request = plan.request
    left_alone = [
        path
        for path, seen in plan.survey.glances.items()
        if seen.marker and not request.selection.selects(path)
    ]
    devices = _grouped(plan.devices, request.grouping, request.generics)
    return PackageSet(request.name, devices, runtime, plan.uses_bridge, left_alone)


def promised_packages(
    host: str, processors: Sequence[str], grouping: Grouping, with_generic: bool
) -> PackageSet:
    """The set as far as a list of processors tells, for a spec that is read before the build."""

    def device(name: str) -> Device:
        others = [gpus.chip_of(name), *([gpus.GENERIC_OF.get(name, "")] if with_generic else [])]
        needs = {other: "" for other in others if other != name and other in processors}
        return Device(name, None, (), (), "", needs, {})

    return PackageSet(host, _grouped({name: device(name) for name in processors}, grouping, {}))


def _grouped(
    devices: Mapping[str, Device], grouping: Grouping, generics: Mapping[str, str]
) -> dict[str, DevicePackage]:
    members: dict[str, list[Device]] = {}
    for processor, device in devices.items():
        members.setdefault(grouping.suffix(processor), []).append(device)
    generic_of = {**gpus.GENERIC_OF, **generics}
    packages = {}
    for suffix, own in members.items():
        processors = {device.processor: device.first_user for device in own}
        needs = {grouping.suffix(name): why for device in own for name, why in device.needs.items()}
        lends = {name: link for device in own for name, link in device.lends.items()}
        family = (name for name, generic in generic_of.items() if generic in processors)
        packages[suffix] = DevicePackage(
            suffix,
            processors,
            [device.archive for device in own if device.archive],
            sorted(path for device in own for path in device.loose),
            {other: why for other, why in needs.items() if other != suffix},
            lends,
            sort_names([*processors, *lends, *(name for name in family if name not in devices)]),
        )
    return packages


class Declared(NamedTuple):
    """The packages that the packager wrote down, and how to tell them to change that."""

    where: str
    suffixes: Collection[str]
    processors: Collection[str] | None  # None where a group's package takes any of its members
    to_add: Callable[[Iterable[str]], str]
    to_drop: Callable[[str], str]


def check_declared(
    found: PackageSet, declared: Declared, may_be_empty: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """Raise unless the code and the declared packages match. Return those that get no code."""
    for suffix in [*found.devices, ALL] if found.devices else ():
        device = found.devices.get(suffix) or next(iter(found.devices.values()))
        for processor, user in device.processors.items():
            is_listed = declared.processors is None or processor in declared.processors
            if suffix not in declared.suffixes or not (is_listed or suffix == ALL):
                name = found.name(processor if suffix in declared.suffixes else suffix)
                raise KpackError(
                    f"{shown(user)} has code for {processor}, but {declared.where} declares "
                    f"no {name}; {declared.to_add(found.processors)}"
                )
    # H-gfx-all comes last: a processor's package makes the clearer message.
    empty = sorted(set(declared.suffixes) - set(found.suffixes), key=_all_last)
    idle = [name for name in declared.processors or () if name not in found.processors]
    for suffix in (*idle, *empty):
        if not may_be_empty(suffix):
            raise KpackError(
                f"{declared.where} declares {found.name(suffix)}, but {found.host} has no code "
                f"for it, so it would ship empty; {declared.to_drop(suffix)}"
            )
    return empty


def _all_last(suffix: str) -> tuple[bool, str]:
    return suffix == ALL, suffix
