"""Check an offloaded tree on its own, without the fat binaries."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.elf import headers
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.pointers import is_supported
from kpack_pkg.elf.reread import reread
from kpack_pkg.elf.rules import layout_faults
from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE, contradicts, payload_target
from kpack_pkg.formats.archive import Archive, Kernel
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs import tree
from kpack_pkg.fs.region import open_region
from kpack_pkg.fs.transaction import locked
from kpack_pkg.hip.binary import State, classify
from kpack_pkg.parallel import thread_map
from kpack_pkg.reporter import Reporter
from kpack_pkg.store.loader import Loader, Location
from kpack_pkg.store.routing import gpus_told_apart
from kpack_pkg.targets import parse_target, processors_among, sort_names


class Audit(NamedTuple):
    findings: list[str]
    binaries: int
    wrappers: int
    code_objects: int
    archives: int


def verify(root: str, device_trees: Sequence[str], reporter: Reporter, jobs: int) -> Audit:
    roots = [root]
    for folder in device_trees:
        with blame(folder):  # it may be the folder that `offload -d` filled
            names = processors_among(os.listdir(folder))
        roots += [folder, *(os.path.join(folder, name) for name in names)]
    with locked(root, reporter, shared=True):
        return _Auditor(roots, reporter).run(jobs)


class _Auditor:
    def __init__(self, roots: list[str], reporter: Reporter) -> None:
        self.roots, self.reporter = roots, reporter
        self.findings: list[str] = []
        self.loader = Loader(roots)
        self.objects: dict[tuple[str, int, int], tuple[Archive, Kernel]] = {}
        self.binaries = self.wrappers = 0

    def run(self, jobs: int) -> Audit:
        root = self.roots[0]
        listing = tree.list_tree(root)
        if listing.scratch:
            self.reporter.warn("a run on this tree was interrupted; run it again before packaging")
        paths = tree.starting_with(root, listing.files, (headers.MAGIC,))
        for file in tree.group_links(root, paths):
            try:
                with blame(file.path):
                    self.findings += (f"{shown(file.path)}: {f}" for f in self._binary(file))
            except KpackError as error:
                self.findings.append(str(error))
        for finding, warning in thread_map(_read_object, self.objects.items(), jobs):
            self.findings += filter(None, [finding])
            if warning:
                self.reporter.warn(warning)
        findings = list(dict.fromkeys(self.findings))
        return Audit(
            findings, self.binaries, self.wrappers, len(self.objects), len(self.loader.opened)
        )

    def _binary(self, file: tree.File) -> Iterator[str]:
        region = file.open()
        if not headers.is_elf(region.peek(16)):
            return
        image = Image.parse(region)
        if not image.is_host_binary or not is_supported(image):
            return
        binary = classify(image)
        if binary.state is State.FAT:
            self.reporter.note(f"{shown(file.path)}: still a fat binary")
        if binary.state in (State.PLAIN, State.FAT):
            return
        wrappers, marker = binary.wrappers, binary.marker
        self.binaries += 1
        self.wrappers += len(wrappers)
        yield from layout_faults(reread(region))
        yield from binary.faults
        for index, wrapper in enumerate(wrappers):
            if wrapper.spare != index:
                yield f"wrapper {index} has the index {wrapper.spare}"
        if marker is None:
            return
        keys = [marker.key(i) for i in range(len(wrappers)) if i not in marker.empty_wrappers]
        for path in file.paths:
            where = "" if path == file.path else f"as {shown(path)}: "
            yield from (where + fault for fault in self._resolve(marker, path, keys))

    def _resolve(self, marker: Marker, path: str, keys: list[str]) -> Iterator[str]:
        reach = self.loader.reach(marker, path)
        self.findings += reach.unreadable.values()
        if not any(reach):
            yield (
                f"no archive is at {', '.join(map(shown, marker.search_paths))}; "
                "name the device trees after the tree"
            )
            return
        archives = reach.archives
        names = {name for archive in archives.values() for _, name in archive.kernels}
        names.update(name for archive in archives.values() for name in archive.targets)
        targets = set(filter(None, map(parse_target, names)))
        gpus = [
            gpu
            for processor in sort_names(target.processor for target in targets)
            for gpu in gpus_told_apart(processor, targets)
        ]
        for key in keys:
            reached: set[tuple[Location, str]] = set()
            for gpu in gpus:
                options = list(reach.candidates(gpu, key))
                reached.update((place, kernel.target) for place, kernel in options if kernel)
                if options and options[0][1] is None and any(kernel for _, kernel in options):
                    yield f"on {gpu}, {shown(options[0][0].path)} hides the code of {shown(key)}"
            for place, archive in archives.items():
                for name in archive.toc.get(key, ()):
                    kernel = archive.kernels[key, name]
                    self.objects.setdefault(
                        (place.path, kernel.ordinal, kernel.size), (archive, kernel)
                    )
                    if (place, name) not in reached:
                        yield f"no GPU looks for {shown(name)} code in {shown(place.path)}"
            if not reached:
                yield f"no archive has code for {shown(key)}"


def _read_object(
    item: tuple[tuple[str, int, int], tuple[Archive, Kernel]],
) -> tuple[str | None, str | None]:
    (path, _, _), (archive, kernel) = item
    name = f"{shown(path)}: {shown(kernel.key)} for {shown(kernel.target)}"
    head = b""
    try:
        with blame(name):
            for chunk in archive.stream(open_region(path), kernel):
                head = head or chunk[:HEAD_SIZE]
    except KpackError as error:
        return str(error), None
    own = payload_target(head)
    conflict = contradicts(parse_target(kernel.target), own)
    return None, f"{name} was compiled for {own}" if conflict else None
