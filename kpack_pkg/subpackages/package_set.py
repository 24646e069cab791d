"""A host's set of packages, as one value. Each format checks it here, and then only renders it."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Callable, NamedTuple

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.device_code.loose_files import is_optional
from kpack_pkg.device_code.per_processor import ProcessorFiles
from kpack_pkg.gpu.choice import chip_names, needed_processors, own_processors, possible_processors
from kpack_pkg.gpu.groups import ALL, Grouping, in_family
from kpack_pkg.gpu.table import GPUS, chip_of, members
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_files import names

Relations = dict[str, list[str]]  # field -> the relations to write there


class DevicePackage(NamedTuple):
    suffix: str
    processors: Mapping[str, str]  # whose files it holds -> a file to name in messages
    archives: Sequence[str] = ()
    loose: Sequence[str] = ()
    needs: Mapping[str, str] = {}  # the suffix of a package with more of its files -> one such file
    aliases: Mapping[str, str] = {}  # a processor with no package -> its link to a file here
    debug_archives: Sequence[str] = ()  # for its debug package
    borrows: Sequence[str] = ()  # those of `needs` that it has only as a sibling's fallback

    @property
    def held(self) -> tuple[str, ...]:
        """The processors that have a file or a link here."""
        return sort_names([*self.processors, *self.aliases])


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
        """The suffix of every package but the host."""
        return list(dict.fromkeys([ALL, *self.devices])) if self.devices else []

    @property
    def processors(self) -> tuple[str, ...]:
        return sort_names(name for device in self.devices.values() for name in device.processors)

    @property
    def loose(self) -> list[str]:
        return [path for device in self.devices.values() for path in device.loose]

    @property
    def holders(self) -> dict[str, str]:
        """Map each processor that has files to the suffix of their package."""
        return {name: suffix for suffix, device in self.devices.items() for name in device.held}

    def substitutes(self, suffix: str) -> list[str]:
        """List the processors that have no files of their own, and run this package's code."""
        holders = self.holders
        served = []
        for processor in GPUS:
            needed = needed_processors(processor, holders)
            if processor not in holders and needed and holders[needed[0]] == suffix:
                served.append(processor)
        return served

    def dependencies(self) -> list[tuple[str, str]]:
        """List each suffix with a processor for whose sake the host depends on that package.

        For a host that is built for gfx1010, gfx1100 and gfx11-generic, these are:

            gfx1010        for gfx1010, and for gfx1011 to gfx1013, which have no code of their own
            gfx1100        for gfx1100
            gfx11-generic  for gfx11-generic

        gfx1101 needs no entry, as a selection never skips the generic of a chosen GPU.
        """
        holders = self.holders
        with_kernel_files = {
            suffix
            for suffix, device in self.devices.items()
            if not all(map(is_optional, device.loose))
        }
        pairs: list[tuple[str, str]] = []
        for processor in sort_names({*holders, *GPUS}):
            its_own = own_processors(processor, holders)
            siblings = [p for p in possible_processors(processor, holders) if p not in its_own]
            unskipped = {holders[name] for name in its_own}
            if processor in holders:
                first = [holders[processor]]
            elif not its_own:
                first = [holders[name] for name in siblings[:1]]
            elif unskipped.isdisjoint(with_kernel_files):  # generic code, but a sibling's files
                first = [holders[p] for p in siblings if holders[p] in with_kernel_files][:1]
            else:
                first = []
            more = [suffix for suffix in self.with_needs(first) if suffix not in unskipped]
            pairs += ((suffix, processor) for suffix in dict.fromkeys([*first, *more]))
        return pairs

    def with_needs(self, suffixes: Iterable[str]) -> list[str]:
        """Return these suffixes, and those of all the packages whose files they need too."""
        reached: list[str] = []
        queue = deque(suffixes)
        while queue:
            suffix = queue.popleft()
            if suffix not in reached:
                reached.append(suffix)
                queue.extend(sorted(self.devices[suffix].needs))
        return reached


def predictable_suffixes(processors: Collection[str]) -> list[str]:
    """List the packages that can have these processors' files, but for groups with own names.

    For gfx1100 those are gfx1100, gfx110x, gfx11xx and gfx-all.
    """
    chips = sort_names(name for processor in processors for name in chip_names(processor))
    families: list[str] = []
    for processor in chips:
        member = chip_of(next(iter(members(processor)), processor))
        families += (f for f in (f"{member[:-1]}x", f"{member[:-2]}xx") if in_family(processor, f))
    return list(dict.fromkeys([*chips, *families, ALL])) if chips else []


def promised_packages(host: str, processors: Sequence[str], grouping: Grouping) -> PackageSet:
    """Return the set as far as a list of processors tells, for a spec that is not built yet."""
    devices = {}
    for name in processors:
        chip = chip_of(name)
        devices[name] = ProcessorFiles(name, needs={chip: ""} if chip in processors else {})
    return PackageSet(host, device_packages(devices, grouping))


def device_packages(
    devices: Mapping[str, ProcessorFiles], grouping: Grouping
) -> dict[str, DevicePackage]:
    """Gather the processors' files into packages, and return those by suffix."""
    by_suffix: dict[str, list[ProcessorFiles]] = {}
    for processor, device in devices.items():
        by_suffix.setdefault(grouping.suffix(processor), []).append(device)
    packages = {}
    for suffix, group in by_suffix.items():
        needs: dict[str, str] = {}
        borrows: dict[str, str] = {}
        aliases: dict[str, str] = {}
        for member in group:
            needs.update({grouping.suffix(name): path for name, path in member.needs.items()})
            borrows.update({grouping.suffix(name): path for name, path in member.borrows.items()})
            aliases.update(member.aliases)
        needs.pop(suffix, None)
        borrows.pop(suffix, None)
        packages[suffix] = DevicePackage(
            suffix=suffix,
            processors={member.processor: member.first_user for member in group},
            archives=[member.archive for member in group if member.archive],
            loose=sorted(path for member in group for path in member.loose),
            needs={**borrows, **needs},
            aliases=aliases,
            debug_archives=[member.debug_archive for member in group if member.debug_archive],
            borrows=sorted(borrows.keys() - needs.keys()),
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
    packages: PackageSet,
    declared: Declared,
    may_be_empty: Callable[[str], bool] = lambda _: False,
) -> list[str]:
    """Raise unless the code and the declared packages match. Return those that get no code."""
    # H-gfx-all comes last, because a processor's package makes the clearer message.
    for suffix in sorted(packages.suffixes, key=lambda suffix: suffix == ALL):
        device = packages.devices.get(suffix) or next(iter(packages.devices.values()))
        for processor, path in device.processors.items():
            is_listed = declared.processors is None or processor in declared.processors
            if suffix not in declared.suffixes or not (is_listed or suffix == ALL):
                name = packages.name(processor if suffix in declared.suffixes else suffix)
                raise KpackError(
                    f"{shown(path)} has code for {processor}, but {declared.where} declares "
                    f"no {name}; {declared.to_add(packages.processors)}"
                )
    unused = set(declared.suffixes) - set(packages.suffixes)
    empty = sorted(unused, key=lambda suffix: (suffix == ALL, suffix))
    without_code = [name for name in declared.processors or () if name not in packages.holders]
    for suffix in (*without_code, *empty):
        if not may_be_empty(suffix):
            raise KpackError(
                f"{declared.where} declares {packages.name(suffix)}, but {packages.host} has no "
                f"code for it, so it would ship empty; {declared.to_drop(suffix)}"
            )
    return empty
