"""Will it work here? For each GPU, look at the split binaries and loose files of some trees."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from kpack_pkg import gpus
from kpack_pkg.elf.headers import is_elf
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.libraries import Links, links_of
from kpack_pkg.errors import KpackError, shown
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs.region import open_region
from kpack_pkg.groups import in_family, is_family
from kpack_pkg.hip import bridge
from kpack_pkg.hip.binary import classify
from kpack_pkg.hip.runtime import Runtimes
from kpack_pkg.hip.wrappers import MARKER_SECTION
from kpack_pkg.reporter import Reporter
from kpack_pkg.store.identity import inspect
from kpack_pkg.store.loader import Loader, Reach
from kpack_pkg.store.loose import LooseRules, is_optional, library_folder
from kpack_pkg.targets import Target


class Status(str, Enum):
    OK = "ok"
    NOT_INSTALLED = "not-installed"
    NOT_BUILT = "not-built"
    OTHER_BUILD = "other-build"
    DAMAGED = "damaged"
    NO_RUNTIME = "runtime-cannot-load"
    NO_BRIDGE = "bridge-missing"


class Diagnosis(NamedTuple):
    gpu: str
    status: Status
    path: str  # a binary, or a folder of loose files
    host: str | None = None  # its package
    processor: str | None = None  # whose package has, or should have, the code
    detail: str | None = None


class Doctor:
    """`roots` are installed over each other."""

    def __init__(self, roots: Sequence[str], targets: Sequence[Target], reporter: Reporter) -> None:
        self._roots, self._targets, self._reporter = roots, targets, reporter
        self._loader = Loader(roots)
        self._runtimes = {
            root: Runtimes(list(dict.fromkeys([root, *roots, "/"]))) for root in roots
        }
        self._wanted = {name for gpu in targets for name in gpus.names_for(gpu.processor)}
        self._folders: dict[str, dict[str, bool]] = {}  # folder -> owner -> whether all opens
        self.binaries: list[Diagnosis] = []
        self.spare: dict[str, int] = {}  # files with other GPUs' code -> their size
        self.search_paths: set[str] = set()

    def add(self, root: str, path: str) -> None:
        location = os.path.join(root, path)
        if (folder := library_folder(path)) is not None:
            self._add_loose(folder, path, location)
        elif not os.path.islink(location):
            try:
                self._add_binary(root, path, location)
            except OSError as error:
                self._reporter.warn(f"{shown(location)}: {error.strerror}")

    def _add_loose(self, folder: str, path: str, location: str) -> None:
        owners, rules = self._folders.setdefault(folder, {}), LooseRules()
        is_link = os.path.islink(location)
        if owner := rules.owner(path) or (rules.owner(f"{path}/file") if is_link else None):
            owners[owner] = owners.get(owner, True) and self._opens(path)
            if not is_link and not any(_serves(owner, gpu) for gpu in self._targets):
                self.spare[location] = os.path.getsize(location)

    def _opens(self, path: str) -> bool:
        """Whether it leads to a file in any of the roots."""
        for _ in range(40):
            places = [p for root in self._roots if os.path.lexists(p := os.path.join(root, path))]
            if not places or not os.path.islink(places[0]):
                return bool(places)
            end = os.path.join("/", os.path.dirname(path), os.readlink(places[0]))
            path = os.path.normpath(end).lstrip("/")
        return False

    def _add_binary(self, root: str, path: str, location: str) -> None:
        try:
            region = open_region(location)
            image = Image.parse(region) if is_elf(region.peek(16)) else None
            binary = classify(image) if image and image.find(MARKER_SECTION) else None
        except KpackError:  # it is no binary of ours
            return
        if image is None or binary is None:
            return
        if binary.faults:
            self.binaries += (
                Diagnosis(str(gpu), Status.DAMAGED, location, detail=binary.faults[0])
                for gpu in self._targets
            )
        if (marker := binary.marker) is None:
            return
        reach = self._loader.reach(marker, path)
        faults = inspect(marker, binary.indexes, reach).faults
        keys = marker.keys(len(binary.indexes))
        self.search_paths.update(marker.search_paths)
        for place in (*reach.archives, *reach.unreadable):
            if place.name and place.name.processor not in self._wanted:
                self.spare[place.path] = os.path.getsize(place.path)
        runtime = self._runtime_fault(root, path, links_of(image), bridge.calls_bridge(image))
        for gpu in self._targets:
            status, processor = _code_for(gpu, marker, keys, reach)
            found = Diagnosis(
                gpu=str(gpu), status=status, path=location, host=marker.package, processor=processor
            )
            if own := [f for f in faults if f.processor in (None, processor)]:
                status = Status.OTHER_BUILD if own[0].is_other_build else Status.DAMAGED
                found = found._replace(status=status, detail=own[0].text)
            if runtime and found.status is not Status.NOT_BUILT:
                self.binaries.append(found._replace(status=runtime[0], detail=runtime[1]))
            if not (runtime and found.status is Status.OK):
                self.binaries.append(found)

    def _runtime_fault(
        self, root: str, path: str, links: Links, has_bridge: bool
    ) -> tuple[Status, str] | None:
        runtimes = self._runtimes[root]
        if has_bridge:
            loaded = runtimes.finder.closure(os.path.join(root, path), links)
            if any(item.name == bridge.SONAME and item.path for item in loaded):
                return None
            return Status.NO_BRIDGE, f"{bridge.SONAME} is not installed"
        verdict = runtimes.judge([(path, links)])
        if verdict.unknown:
            self._reporter.warn(verdict.unknown)
        return (Status.NO_RUNTIME, verdict.incapable) if verdict.incapable else None

    def loose_folders(self) -> Iterator[Diagnosis]:
        """Nothing in a folder says what else was built, so go by the binary that lies nearest."""
        for folder, owners in sorted(self._folders.items()):
            place = next(
                p for root in self._roots if os.path.isdir(p := os.path.join(root, folder))
            )
            for gpu in self._targets:
                near = self._nearest(folder, str(gpu))
                opens = [whole for owner, whole in owners.items() if _serves(owner, gpu)]
                if opens:
                    status = Status.OK if all(opens) else Status.NOT_INSTALLED
                elif near is None or near.status is Status.NOT_INSTALLED:
                    status = Status.NOT_INSTALLED
                elif is_optional(folder):
                    continue
                else:
                    status = Status.NOT_BUILT
                host, processor = (near.host, near.processor) if near else (None, gpu.processor)
                yield Diagnosis(
                    gpu=str(gpu), status=status, path=place, host=host, processor=processor
                )

    def _nearest(self, folder: str, gpu: str) -> Diagnosis | None:
        """A split library that is named after the folder's library: rocblas, miopen and so on."""
        words = [word for word in folder.lower().replace(".", "/").split("/") if len(word) > 5]
        named = (
            item
            for item in self.binaries
            if item.gpu == gpu
            and any(word in os.path.basename(item.path).lower() for word in words)
        )
        own = [item for item in self.binaries if item.gpu == gpu]
        is_only_host = len({item.host for item in own}) == 1
        return next(named, own[-1] if is_only_host else None)


def _serves(owner: str, gpu: Target) -> bool:
    if is_family(owner):
        return in_family(gpu.processor, owner)
    return owner in gpus.names_for(gpu.processor)


def _code_for(
    gpu: Target, marker: Marker, keys: Sequence[str], reach: Reach
) -> tuple[Status, str | None]:
    """Whether the GPU finds code, and in which processor's archive it does or would."""
    own, generic = gpu.processor, gpus.GENERIC_OF.get(gpu.processor)
    present = reach.processors
    # The kernel does not tell a GPU's features, so without them any variant of its code counts.
    listed = (name for archive in reach.archives.values() for name in archive.targets)
    variants = [Target(own, Target.parse(name).features) for name in listed if ":" in name]
    found = [reach.code(target, keys) for target in ([gpu] if gpu.features else [gpu, *variants])]
    place, rows = max(found, key=lambda item: len(item[1]))
    is_absent = own in marker.digests and own not in present
    if place and rows and not (is_absent and len(rows) < len(keys)):
        return Status.OK, place.name.processor if place.name else own
    for name in filter(None, (own, generic)):
        if name in marker.digests:
            return (Status.NOT_BUILT if name in present else Status.NOT_INSTALLED), name
    # A marker with no digests does not say what it was built for.
    return (Status.NOT_BUILT if marker.digests or own in present else Status.NOT_INSTALLED), own
