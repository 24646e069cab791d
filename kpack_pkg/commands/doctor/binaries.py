"""Take files one by one, and collect what they mean for each GPU."""

from __future__ import annotations

import os
from collections.abc import Sequence

from kpack_pkg.base.errors import FormatError, KpackError, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.commands.doctor import code_for_gpu
from kpack_pkg.commands.doctor.diagnosis import Diagnosis, Status
from kpack_pkg.commands.doctor.loose_folders import LooseFolder
from kpack_pkg.device_code.digests import Fault, inspect
from kpack_pkg.device_code.loader import Loader
from kpack_pkg.device_code.loose_files import library_folder
from kpack_pkg.elf.headers import is_elf
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.libraries import links_of
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu.table import names_for, needed_by
from kpack_pkg.gpu.targets import Target
from kpack_pkg.hip import bridge
from kpack_pkg.hip.binary import Binary, State, classify, holds_bundles
from kpack_pkg.hip.fat import read_fat_code
from kpack_pkg.hip.runtime import Abilities, Runtimes
from kpack_pkg.hip.wrappers import MARKER_SECTION


class Doctor:
    """`roots` are installed over each other. The code of `kept` does not count as spare."""

    def __init__(
        self,
        roots: Sequence[str],
        targets: Sequence[Target],
        kept: Sequence[str],
        reporter: Reporter,
    ) -> None:
        self._roots, self._targets, self._kept, self._reporter = roots, targets, kept, reporter
        self._loader = Loader(roots)
        self._runtimes = {
            root: Runtimes(list(dict.fromkeys([root, *roots, "/"]))) for root in roots
        }
        self._folders: dict[str, LooseFolder] = {}
        self._archives: dict[str, int] = {}  # each that a binary finds -> its size
        self._needed_archives: set[str] = set()
        self.binaries: list[Diagnosis] = []
        self.debug_archives: dict[Diagnosis, Diagnosis] = {}  # a faulty one's -> its binary's
        self.spare_in_fat_binaries = 0
        self.hip_majors: set[int] = set()  # of the runtimes that the binaries load
        self.in_place: set[str] = set()  # the split binaries that are where their package put them
        self.bridged: set[str] = set()  # those that call the bridge

    def add(self, root: str, path: str) -> None:
        location = os.path.join(root, path)
        try:
            if (folder := library_folder(path)) is not None:
                if folder not in self._folders:
                    self._folders[folder] = LooseFolder(folder, self._roots)
                self._folders[folder].add(path, location)
            elif not os.path.islink(location):
                self._add_binary(root, path)
        except OSError as error:
            self._reporter.warn(f"{shown(location)}: {error.strerror}")
        except KpackError as error:
            self._reporter.warn(f"{shown(location)} cannot be judged: {error}")

    def loose_folders(self) -> list[tuple[Diagnosis, Diagnosis | None]]:
        """Each with that of the binary which opens its files."""
        found = []
        for gpu in map(str, self._targets):
            binaries = {item.path: item for item in self.binaries if item.gpu == gpu}
            for _, folder in sorted(self._folders.items()):
                library = folder.library_among(binaries)
                if diagnosis := folder.diagnose(gpu, library):
                    found.append((diagnosis, library))
        return found

    def spare_files(self) -> dict[str, int]:
        """The archives and loose files that only other GPUs open, with their sizes."""
        spare = {p: size for p, size in self._archives.items() if p not in self._needed_archives}
        for folder in self._folders.values():
            spare.update(folder.spare(self._kept))
        return spare

    def _add_binary(self, root: str, path: str) -> None:
        location = os.path.join(root, path)
        try:
            region = open_region(location)
            image = Image.parse(region) if is_elf(region.peek(16)) else None
        except KpackError:  # it is no binary at all
            return
        if image is None or not (image.find(MARKER_SECTION) or holds_bundles(image)):
            return
        try:
            binary = classify(image)
            if binary.state is State.FAT:
                self._add_fat(root, path, image, binary)
            elif binary.marker is not None:
                self._add_split(root, path, image, binary, binary.marker)
            faults = binary.faults
        except FormatError as error:
            faults = [str(error)]
        if faults:
            self.binaries += (
                Diagnosis(str(gpu), Status.DAMAGED, location, detail=faults[0])
                for gpu in self._targets
            )

    def _abilities(self, root: str, path: str, image: Image, is_split: bool) -> Abilities:
        found = self._runtimes[root].abilities(path, links_of(image), is_split)
        if found.major is not None:
            self.hip_majors.add(found.major)
        return found

    def _add_fat(self, root: str, path: str, image: Image, binary: Binary) -> None:
        bundles = read_fat_code(image, binary.wrappers).bundles
        if not any(e.size and not e.is_host for bundle in bundles for e in bundle.entries):
            return
        runtime = self._abilities(root, path, image, is_split=False)
        self.spare_in_fat_binaries += code_for_gpu.spare_in_fat_binary(bundles, self._kept)
        for gpu in self._targets:
            supply = code_for_gpu.in_fat_binary(gpu, bundles, runtime)
            self.binaries.append(_diagnosis(gpu, os.path.join(root, path), None, supply))

    def _add_split(
        self, root: str, path: str, image: Image, binary: Binary, marker: Marker
    ) -> None:
        location = os.path.join(root, path)
        reach = self._loader.reach(marker, path)
        faults = inspect(marker, binary.indexes, reach).faults
        keys = marker.keys(len(binary.indexes))
        built = marker.digests.keys() or reach.processors
        needed = {name for gpu in self._kept for name in names_for(gpu)}
        needed.update(name for gpu in self._kept for name in needed_by(gpu, built))
        debug = [*reach.debug_archives, *reach.unreadable_debug]
        for place in (*reach.archives, *reach.unreadable, *debug):
            self._archives[place.path] = os.path.getsize(place.path)
            if place.name is None or place.name.processor in needed:
                self._needed_archives.add(place.path)
        if _is_same_file(location, os.path.join(root, marker.kernel_name)):
            self.in_place.add(location)
        if bridge.calls_bridge(image):
            self.bridged.add(location)
        runtime = self._abilities(root, path, image, is_split=True)
        obstacle = self._runtime_fault(root, path, image)
        for gpu in self._targets:
            supply = code_for_gpu.in_archives(gpu, marker, keys, reach, runtime)
            found = _diagnosis(gpu, location, marker.package, supply)
            own = [fault for fault in faults if fault.processor in (None, supply.processor)]
            if fault := next((fault for fault in own if fault.is_debug), None):
                archive = next(at.path for at in debug if shown(at.path) in fault.text)
                self.debug_archives.setdefault(_faulty(found, fault)._replace(path=archive), found)
            if fault := next((fault for fault in own if not fault.is_debug), None):
                found = _faulty(found, fault)
            if obstacle and found.status is not Status.NOT_BUILT:
                self.binaries.append(found._replace(status=obstacle[0], detail=obstacle[1]))
            if not (obstacle and found.status is Status.OK):
                self.binaries.append(found)

    def _runtime_fault(self, root: str, path: str, image: Image) -> tuple[Status, str] | None:
        runtimes, links = self._runtimes[root], links_of(image)
        if bridge.calls_bridge(image):
            if runtimes.finds_bridge(path, links):
                return None
            if name := next(filter(bridge.is_bridge_name, links.needed), None):
                return Status.NO_BRIDGE, f"{name} is not installed"
            return Status.NO_RUNTIME, next(bridge.bridge_faults(image))
        verdict = runtimes.judge([(path, links)])
        if verdict.unknown:
            self._reporter.warn(verdict.unknown)
        return (Status.NO_RUNTIME, verdict.incapable) if verdict.incapable else None


def _diagnosis(
    gpu: Target, location: str, host: str | None, supply: code_for_gpu.Supply
) -> Diagnosis:
    return Diagnosis(
        gpu=str(gpu),
        status=supply.status,
        path=location,
        host=host,
        processor=supply.processor,
        detail=supply.detail,
    )


def _faulty(found: Diagnosis, fault: Fault) -> Diagnosis:
    status = Status.OTHER_BUILD if fault.is_other_build else Status.DAMAGED
    return found._replace(status=status, detail=fault.text)


def _is_same_file(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except (OSError, ValueError):
        return False
