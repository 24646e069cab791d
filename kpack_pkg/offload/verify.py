"""Check an offloaded tree on its own, without the fat binaries."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.elf import constants as c
from kpack_pkg.elf import headers
from kpack_pkg.elf.check import marker_faults, reread
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.pointers import is_supported
from kpack_pkg.elf.rules import layout_faults
from kpack_pkg.elf.wrappers import HIPK_MAGIC, find_wrappers, marker_bytes, stored_wrappers
from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE, contradicts, payload_target
from kpack_pkg.formats.archive import Archive, Kernel
from kpack_pkg.formats.marker import Marker
from kpack_pkg.offload import tree
from kpack_pkg.offload.locate import Location, candidates, locate
from kpack_pkg.offload.routing import gpus_told_apart
from kpack_pkg.offload.transaction import locked
from kpack_pkg.parallel import thread_map
from kpack_pkg.region import open_region
from kpack_pkg.reporter import Reporter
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
        self.archives: dict[str, Archive | None] = {}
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
        return Audit(findings, self.binaries, self.wrappers, len(self.objects), len(self.archives))

    def _binary(self, file: tree.File) -> Iterator[str]:
        region = file.open()
        if not headers.is_elf(region.peek(16)):
            return
        image = Image.parse(region)
        if not image.is_host_binary or not is_supported(image):
            return
        magics = {wrapper.magic for wrapper in stored_wrappers(image)}
        if HIPK_MAGIC not in magics and not (magics and image.find(c.MARKER_SECTION)):
            if magics:
                self.reporter.note(f"{shown(file.path)}: still a fat binary")
            return
        image = reread(region)
        wrappers = find_wrappers(image)
        self.binaries += 1
        self.wrappers += len(wrappers)
        yield from layout_faults(image)
        yield from marker_faults(image, wrappers)
        for index, wrapper in enumerate(wrappers):
            if wrapper.spare != index:
                yield f"wrapper {index} has the index {wrapper.spare}"
        data = marker_bytes(image)
        if data is None:
            return
        marker = Marker.decode(data)
        keys = [marker.key(i) for i in range(len(wrappers)) if i not in marker.empty_wrappers]
        for path in file.paths:
            where = "" if path == file.path else f"as {shown(path)}: "
            yield from (where + fault for fault in self._resolve(marker, path, keys))

    def _open(self, path: str) -> Archive | None:
        if path not in self.archives:
            self.archives[path] = None
            try:
                with blame(path):
                    region = open_region(path)
                    archive = Archive(region)
                    archive.blobs(region)
                self.archives[path] = archive
            except KpackError as error:
                self.findings.append(str(error))
        return self.archives[path]

    def _resolve(self, marker: Marker, path: str, keys: list[str]) -> Iterator[str]:
        locations = locate(marker, path, self.roots)
        if not locations:
            yield (
                f"no archive is at {', '.join(map(shown, marker.search_paths))}; "
                "name the device trees after the tree"
            )
            return
        archives = {place: found for place in locations if (found := self._open(place.path))}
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
                options = list(candidates(gpu, key, archives))
                reached.update((place, kernel.target) for place, kernel in options if kernel)
                if options and options[0][1] is None and any(kernel for _, kernel in options):
                    yield f"on {gpu}, {shown(options[0][0].path)} hides the code of {shown(key)}"
            for place, archive in archives.items():
                for name in archive.toc.get(key, ()):
                    kernel = archive.kernels[key, name]
                    self.objects.setdefault((place.path, *kernel[2:]), (archive, kernel))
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
