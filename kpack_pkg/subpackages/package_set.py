"""A host's set of packages, as one value. Each format checks it here, and then only renders it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Callable, NamedTuple

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.device_code.per_processor import Device
from kpack_pkg.gpu.groups import ALL, Grouping
from kpack_pkg.gpu.table import GENERIC_OF, GPUS, chip_of, sibling_among
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_files import names

Relations = dict[str, list[str]]  # field -> relations


class DevicePackage(NamedTuple):
    suffix: str
    processors: Mapping[str, str]  # whose files it holds -> a file to name in messages
    archives: Sequence[str]
    loose: Sequence[str]
    needs: Mapping[str, str]  # the suffix of a package with more of its files -> one such file
    aliases: Mapping[str, str]  # a processor with no package -> its link to a file here
    serves: Sequence[str]  # every processor for which this is the package to install
    debug_archives: Sequence[str] = ()  # for its debug package
    borrows: Sequence[str] = ()  # those of `needs` that it has only as a sibling's fallback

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
    is_compressed: bool = False  # whether the archives are
    manifest: str = ""  # its path in the host, if any loose file moves

    def name(self, suffix: str) -> str:
        return names.package(self.host, suffix)

    @property
    def suffixes(self) -> list[str]:
        """Of every package but the host."""
        return list(dict.fromkeys([ALL, *self.devices])) if self.devices else []

    @property
    def processors(self) -> tuple[str, ...]:
        return sort_names(name for device in self.devices.values() for name in device.processors)

    @property
    def loose(self) -> list[str]:
        return [path for device in self.devices.values() for path in device.loose]


def promised_packages(
    host: str, processors: Sequence[str], grouping: Grouping, with_generic: bool
) -> PackageSet:
    """The set as far as a list of processors tells, for a spec that is read before the build."""

    def device(name: str) -> Device:
        others = [chip_of(name), *([GENERIC_OF.get(name, "")] if with_generic else [])]
        needs = {other: "" for other in others if other != name and other in processors}
        return Device(name, needs=needs)

    devices = {name: device(name) for name in processors}
    return PackageSet(host, device_packages(devices, grouping, {}))


def device_packages(
    devices: Mapping[str, Device], grouping: Grouping, generics: Mapping[str, str]
) -> dict[str, DevicePackage]:
    members: dict[str, list[Device]] = {}
    for processor, device in devices.items():
        members.setdefault(grouping.suffix(processor), []).append(device)
    stand_ins = _stand_ins(devices, {**GENERIC_OF, **generics})
    packages = {}
    for suffix, own in members.items():
        processors = {device.processor: device.first_user for device in own}
        needs = {grouping.suffix(name): why for device in own for name, why in device.needs.items()}
        aliases = {name: link for device in own for name, link in device.aliases.items()}
        fallbacks = {
            grouping.suffix(name): why for item in own for name, why in item.borrows.items()
        }
        others = (name for name, stand_in in stand_ins.items() if stand_in in processors)
        packages[suffix] = DevicePackage(
            suffix=suffix,
            processors=processors,
            debug_archives=[device.debug_archive for device in own if device.debug_archive],
            archives=[device.archive for device in own if device.archive],
            loose=sorted(path for device in own for path in device.loose),
            needs={other: why for other, why in {**fallbacks, **needs}.items() if other != suffix},
            aliases=aliases,
            serves=sort_names([*processors, *aliases, *others]),
            borrows=sorted(fallbacks.keys() - needs.keys() - {suffix}),
        )
    return packages


def _stand_ins(devices: Mapping[str, Device], generic_of: Mapping[str, str]) -> dict[str, str]:
    """A processor with no device -> the one whose device serves it: its generic, or a sibling."""
    found = {name: generic for name, generic in generic_of.items() if generic in devices}
    aliases = {name for device in devices.values() for name in device.aliases}
    for name in GPUS.keys() - aliases:
        if sibling := sibling_among(name, devices):
            generic = devices.get(found.get(name, ""))
            # If only the sibling has loose files, and it needs the generic code, it brings both.
            has_both = generic and not generic.loose and generic.processor in devices[sibling].needs
            if generic is None or (has_both and devices[sibling].loose):
                found[name] = sibling
    return {name: stand_in for name, stand_in in found.items() if name not in devices}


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
    for suffix in sorted(found.suffixes, key=lambda suffix: suffix == ALL):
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
