"""Examine files one by one, and collect what they mean for each GPU."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import FormatError, KpackError, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.commands.doctor import code_for_gpu
from kpack_pkg.commands.doctor.code_for_gpu import CodeStatus
from kpack_pkg.commands.doctor.diagnosis import Diagnosis, Status
from kpack_pkg.commands.doctor.gpus_to_check import CheckedGpu, GpusToCheck
from kpack_pkg.commands.doctor.loose_folders import LooseFolder
from kpack_pkg.device_code.digests import Fault, inspect
from kpack_pkg.device_code.kept_for_gpus import KeptGpus
from kpack_pkg.device_code.loader import Loader, Reach
from kpack_pkg.device_code.loose_files import library_folder
from kpack_pkg.elf.headers import is_elf
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.libraries import links_of
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE, payload_target
from kpack_pkg.formats.bundle import Bundle
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu import choice
from kpack_pkg.hip import bridge
from kpack_pkg.hip.binary import Binary, State, classify, holds_bundles
from kpack_pkg.hip.fat import read_fat_code
from kpack_pkg.hip.runtime import Abilities, Runtimes
from kpack_pkg.hip.stub import is_stub
from kpack_pkg.hip.wrappers import MARKER_SECTION


class SplitTraits(NamedTuple):
    """What decides the cure for a split binary."""

    is_in_place: bool  # it lies where its package put it, and so is no copy
    calls_bridge: bool
    host_has_archives: bool  # its package has no device packages


class Examination:
    """Judges the files of `roots`, which count as installed over each other."""

    def __init__(self, roots: Sequence[str], gpus: GpusToCheck, reporter: Reporter) -> None:
        self._roots, self._gpus, self._reporter = roots, gpus, reporter
        self._loader = Loader(roots)
        self._needs = KeptGpus(gpus.kept, {})
        self._runtimes = {
            root: Runtimes(list(dict.fromkeys([root, *roots, "/"]))) for root in roots
        }
        self._folders: dict[str, LooseFolder] = {}
        self._sizes: dict[str, int] = {}  # of the archives and bare code objects
        self._needed_files: set[str] = set()  # those among them that a kept GPU needs
        self.binaries: list[Diagnosis] = []
        self.split_binaries: dict[str, SplitTraits] = {}  # by path
        self.debug_archives: dict[Diagnosis, Diagnosis] = {}  # a faulty one's -> its binary's
        self.spare_in_fat_binaries = 0

    def add(self, root: str, path: str) -> None:
        """Examine one file. If it cannot be read, warn and go on."""
        location = os.path.join(root, path)
        try:
            if (folder := library_folder(path)) is not None:
                if folder not in self._folders:
                    self._folders[folder] = LooseFolder(folder, self._roots)
                self._folders[folder].add(path, location)
            elif not os.path.islink(location):
                self._add_if_elf(root, path)
        except OSError as error:
            self._reporter.warn(f"{shown(location)}: {error.strerror}")
        except KpackError as error:
            self._reporter.warn(f"{shown(location)} cannot be judged: {error}")

    def diagnose_loose_folders(self) -> Iterator[tuple[Diagnosis, Diagnosis | None]]:
        """Judge each folder for each GPU, and give the diagnosis of its library with it."""
        hosts = {binary.path: binary.host for binary in self.binaries}
        by_gpu = {(binary.path, binary.gpu): binary for binary in self.binaries}
        for gpu in map(str, self._gpus.names()):
            for _, folder in sorted(self._folders.items()):
                library_path = folder.find_library(hosts)
                if library_path and (library_path, gpu) not in by_gpu:
                    continue  # its runtime does not show it this GPU
                library = by_gpu[library_path, gpu] if library_path else None
                if diagnosis := folder.diagnose(gpu, library):
                    yield diagnosis, library

    def spare_files(self) -> dict[str, int]:
        """Return the files that only other GPUs open, with their sizes."""
        spare = {path: size for path, size in self._sizes.items() if path not in self._needed_files}
        for folder in self._folders.values():
            spare.update(folder.spare_files(self._gpus.kept))
        return spare

    def _add_if_elf(self, root: str, path: str) -> None:
        location = os.path.join(root, path)
        try:
            region = open_region(location)
            head = region.peek(HEAD_SIZE)
            image = Image.parse(region) if is_elf(head) else None
        except KpackError:  # it is no binary at all
            return
        if target := payload_target(head):  # a bare code object; we cannot know who loads it
            self._sizes[location] = region.size
            if self._needs.all_targets([target]):
                self._needed_files.add(location)
        elif image and (image.find(MARKER_SECTION) or holds_bundles(image)):
            self._add_binary(root, path, image)

    def _add_binary(self, root: str, path: str, image: Image) -> None:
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
            location = os.path.join(root, path)
            _, gpus = self._inspect_runtime(root, path, image, is_split=False)
            for name in dict.fromkeys(str(gpu.name) for gpu in gpus):
                self.binaries.append(Diagnosis(name, Status.DAMAGED, location, detail=faults[0]))

    def _add_fat(self, root: str, path: str, image: Image, binary: Binary) -> None:
        bundles = read_fat_code(image, binary.wrappers).bundles
        if not any(entry.size and not entry.is_host for b in bundles for entry in b.entries):
            return
        for bundle in {bundle.offset: bundle for bundle in bundles}.values():
            self.spare_in_fat_binaries += self._spare_bytes(bundle)
        abilities, gpus = self._inspect_runtime(root, path, image, is_split=False)
        diagnoses = []
        for gpu in gpus:
            code = code_for_gpu.in_fat_binary(gpu.target, bundles, abilities)
            diagnoses.append(_diagnose(gpu, os.path.join(root, path), None, code))
        self.binaries += dict.fromkeys(diagnoses)

    def _spare_bytes(self, bundle: Bundle) -> int:
        """Count the bytes that no kept GPU may take. Compressed ones are shared out by raw size."""
        sizes = {
            entry.target: entry.size
            for entry in bundle.entries
            if entry.size and entry.target and not is_stub(entry.size)
        }
        needed = set().union(*self._needs.fat_targets(sizes).values())
        spare = sum(size for target, size in sizes.items() if target not in needed)
        if bundle.envelope:
            return spare * bundle.size // max(bundle.envelope.raw_size, 1)
        return spare

    def _add_split(
        self, root: str, path: str, image: Image, binary: Binary, marker: Marker
    ) -> None:
        location = os.path.join(root, path)
        reach = self._loader.reach(marker, path)
        self._weigh_archives(marker, reach)
        self.split_binaries[location] = SplitTraits(
            is_in_place=_is_same_file(location, os.path.join(root, marker.kernel_name)),
            calls_bridge=bridge.calls_bridge(image),
            host_has_archives=marker.host_has_archives,
        )
        faults = inspect(marker, binary.indexes, reach).faults
        keys = marker.keys(len(binary.indexes))
        abilities, gpus = self._inspect_runtime(root, path, image, is_split=True)
        loading_fault = self._find_loading_fault(root, path, image)

        diagnoses = []
        for gpu in gpus:
            code = code_for_gpu.in_archives(gpu.target, marker, keys, reach, abilities)
            diagnosis = _diagnose(gpu, location, marker.package, code)
            if gpu.runtime_fault or code.status is Status.LEFT_OUT:
                diagnoses.append(diagnosis)
                continue
            diagnosis = self._apply_faults(diagnosis, faults)
            # A user may have two things to mend: the runtime, and the code.
            if loading_fault and diagnosis.status is not Status.NOT_BUILT:
                status, detail = loading_fault
                diagnoses.append(diagnosis._replace(status=status, detail=detail))
            if not (loading_fault and diagnosis.status is Status.OK):
                diagnoses.append(diagnosis)
        self.binaries += dict.fromkeys(diagnoses)

    def _weigh_archives(self, marker: Marker, reach: Reach) -> None:
        """Record the size of each archive that a binary finds, and whether a kept GPU needs it."""
        built = marker.digests.keys() or reach.processors
        needed = {name for gpu in self._gpus.kept for name in choice.needed_processors(gpu, built)}
        for location in reach.locations:
            self._sizes[location.path] = os.path.getsize(location.path)
            if location.name is None or location.name.processor in needed:
                self._needed_files.add(location.path)

    def _apply_faults(self, diagnosis: Diagnosis, faults: Sequence[Fault]) -> Diagnosis:
        """Return the diagnosis as a fault in the GPU's archive leaves it.

        A fault in its debug archive gets a diagnosis of its own.
        """
        relevant = [fault for fault in faults if fault.processor in (None, diagnosis.processor)]
        for fault in relevant:
            if fault.debug_archive:
                of_archive = _with_fault(diagnosis, fault)._replace(path=fault.debug_archive)
                self.debug_archives.setdefault(of_archive, diagnosis)
                break
        ordinary = [fault for fault in relevant if not fault.debug_archive]
        return _with_fault(diagnosis, ordinary[0]) if ordinary else diagnosis

    def _inspect_runtime(
        self, root: str, path: str, image: Image, is_split: bool
    ) -> tuple[Abilities, list[CheckedGpu]]:
        """Return what a binary's runtime can do, and the GPUs to judge that binary for."""
        runtimes, links = self._runtimes[root], links_of(image)
        abilities = runtimes.abilities(path, links, is_split)
        location = os.path.join(root, path)
        return abilities, self._gpus.for_binary(runtimes.finder, location, links, abilities.version)

    def _find_loading_fault(self, root: str, path: str, image: Image) -> tuple[Status, str] | None:
        """Say why a split binary could load no archive at all, if it could not."""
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


def _diagnose(gpu: CheckedGpu, location: str, host: str | None, code: CodeStatus) -> Diagnosis:
    if gpu.runtime_fault:
        code = CodeStatus(Status.NO_RUNTIME, code.processor, gpu.runtime_fault)
    return Diagnosis(str(gpu.name), code.status, location, host, code.processor, code.detail)


def _with_fault(diagnosis: Diagnosis, fault: Fault) -> Diagnosis:
    status = Status.OTHER_BUILD if fault.is_other_build else Status.DAMAGED
    return diagnosis._replace(status=status, detail=fault.text)


def _is_same_file(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except (OSError, ValueError):
        return False
