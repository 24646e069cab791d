"""Check offloaded binaries against their archives, without the fat binaries."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.base.parallel import thread_map
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.device_code.digests import code_digest, inspect
from kpack_pkg.device_code.loader import Loader, Reach
from kpack_pkg.device_code.stripping import strip_object
from kpack_pkg.elf import headers
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.pointers import is_supported
from kpack_pkg.elf.reread import reread
from kpack_pkg.elf.rules import layout_faults
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE, contradicts, payload_target
from kpack_pkg.formats.archive import Archive, Row
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs import tree
from kpack_pkg.fs.locks import locked
from kpack_pkg.fs.region import collect, open_region
from kpack_pkg.gpu.groups import is_group_name
from kpack_pkg.gpu.targets import is_processor, parse_target
from kpack_pkg.hip.binary import State, classify
from kpack_pkg.hip.bridge import bridge_faults, calls_bridge
from kpack_pkg.hip.symbols import bundle_symbols

_IN_MEMORY = 16 * limits.MIB


class CheckedBinary(NamedTuple):
    """One name of a split binary."""

    root: str
    path: str
    marker: Marker
    reach: Reach
    absent: tuple[str, ...]
    has_bridge: bool


class Audit:
    """Collects findings on binaries whose archives are in `roots`, installed over each other."""

    def __init__(self, roots: Sequence[str], reporter: Reporter) -> None:
        self.loader, self._reporter = Loader(roots), reporter
        self.findings: list[str] = []
        self.checked: list[CheckedBinary] = []
        self.binaries = self.bridged = self.wrappers = self.code_objects = 0
        self._symbols: dict[str, str] = {}  # a split binary's bundle symbols -> its name
        self._readers: dict[str, str] = {}

    def add_files(self, root: str, paths: Sequence[str], label: str = "") -> None:
        """Check all but the code itself. `label` goes before each path in a finding."""
        for file in tree.group_links(root, tree.starting_with(root, paths, (headers.MAGIC,))):
            name = label + file.path
            try:
                with blame(name):
                    self.findings += (f"{shown(name)}: {f}" for f in self._binary(file, name))
            except KpackError as error:
                self.findings.append(str(error))

    def _binary(self, file: tree.File, name: str) -> Iterator[str]:
        region = file.open()
        image = Image.parse(region) if headers.is_elf(region.peek(16)) else None
        if not (image and image.is_host_binary and is_supported(image)):
            return
        binary, symbols = classify(image), bundle_symbols(image)
        self._readers.update(dict.fromkeys(symbols.imported, name))
        if binary.state is State.FAT:
            self._reporter.note(f"{shown(name)}: still a fat binary")
        if binary.state in (State.PLAIN, State.FAT):
            return
        has_bridge = calls_bridge(image)
        self._symbols.update(dict.fromkeys(symbols.defined, name))
        self.binaries += 1
        self.bridged += has_bridge
        self.wrappers += len(binary.wrappers)
        yield from (*layout_faults(reread(region)), *binary.faults, *bridge_faults(image))
        if binary.marker is None:
            return
        for path in file.paths:
            reach = self.loader.reach(binary.marker, path)
            faults, absent = inspect(binary.marker, binary.indexes, reach)
            where = "" if path == file.path else f"as {shown(path)}: "
            yield from (where + fault.text for fault in faults)
            self.checked.append(
                CheckedBinary(
                    root=file.root,
                    path=path,
                    marker=binary.marker,
                    reach=reach,
                    absent=absent,
                    has_bridge=has_bridge,
                )
            )

    def check_readers(self) -> None:
        self.findings += (
            f"{shown(self._readers[name])}: it reads the symbol {name} of "
            f"{shown(self._symbols[name])}, which no longer holds device code"
            for name in sorted(self._symbols.keys() & self._readers.keys())
        )

    def read_code(self, jobs: int) -> None:
        """Read each code object of the checked binaries, and compare it with its digest.

        A debug archive records the digest of the stripped code, so its objects are stripped.
        """
        used = {
            (location.path, binary.marker.kernel_name): archive
            for binary in self.checked
            for location, archive in {
                **binary.reach.archives,
                **binary.reach.debug_archives,
            }.items()
        }
        debug = {
            location.path for binary in self.checked for location in binary.reach.debug_archives
        }
        objects = {
            (path, row.ordinal, row.size): (path, archive, row, path in debug)
            for (path, name), archive in used.items()
            for row in archive.binaries.get(name, ())
        }
        self.code_objects = len(objects)
        hashes: dict[str, dict[int, bytes]] = {path: {} for path, _ in used}
        for (path, _, row, _), read in zip(
            objects.values(), thread_map(_read, objects.values(), jobs)
        ):
            if read.warning:
                self._reporter.warn(read.warning)
            if read.fault:
                self.findings.append(read.fault)
            hashes[path][row.ordinal] = read.sha256
        if self.findings:
            return
        for (path, name), archive in used.items():
            rows = archive.binaries.get(name, ())
            if name in archive.digests and code_digest(rows, hashes[path]) != archive.digests[name]:
                self.findings.append(
                    f"{shown(path)}: its code for {shown(name)} does not match its digest"
                )

    def require_archives(
        self, binaries: Sequence[CheckedBinary], complete: bool, cure: str
    ) -> None:
        for binary in binaries:
            if binary.reach.is_empty:
                places = ", ".join(map(shown, binary.marker.ordinary_paths))
                self.findings.append(f"{shown(binary.path)}: no archive is at {places}; {cure}")
            elif complete and binary.absent:
                absent = shown(", ".join(binary.absent))
                self.findings.append(
                    f"{shown(binary.path)}: it was built for {absent} too, "
                    f"but that code is not here; {cure}"
                )


def verify(
    root: str, device_trees: Sequence[str], reporter: Reporter, jobs: int, complete: bool = False
) -> Audit:
    roots = [root]
    for folder in device_trees:
        with blame(folder):  # it may be the folder that `offload -d` filled
            names = _device_trees(folder, root)
        roots += [folder, *(os.path.join(folder, name) for name in names)]
    with locked([root, *device_trees], reporter, shared=True):
        listing = tree.list_tree(root)
        if listing.scratch:
            reporter.warn("a run on this tree was interrupted; run it again before packaging")
        audit = Audit(roots, reporter)
        audit.add_files(root, listing.files)
        audit.check_readers()
        audit.require_archives(audit.checked, complete, "name the device trees after the tree")
        audit.read_code(jobs)
    if complete and any(not binary.marker.digests for binary in audit.checked):
        reporter.warn("some markers do not record their processors, so none can be missed")
    return audit


def _device_trees(folder: str, root: str) -> list[str]:
    """Name the processors' and groups' trees in `folder`, which may be such a tree itself."""
    return [
        name
        for name in sorted(os.listdir(folder))
        if is_processor(name)
        or (is_group_name(name) and not os.path.lexists(os.path.join(root, name)))
    ]


class _Read(NamedTuple):
    sha256: bytes = b""
    fault: str | None = None
    warning: str | None = None


def _read(job: tuple[str, Archive, Row, bool]) -> _Read:
    path, archive, row, is_debug = job
    name = f"{shown(path)}: {shown(row.key)} for {shown(row.target)}"
    head, digest = b"", hashlib.sha256()
    try:
        with blame(name):
            chunks = archive.stream(open_region(path), row)
            if is_debug:
                chunks = strip_object(collect(chunks, _IN_MEMORY)).region.chunks()
            for chunk in chunks:
                head = head or chunk[:HEAD_SIZE]
                digest.update(chunk)
    except KpackError as error:
        return _Read(fault=str(error))
    compiled_for = payload_target(head)
    conflict = contradicts(parse_target(row.target), compiled_for)
    return _Read(
        digest.digest(), warning=f"{name} was compiled for {compiled_for}" if conflict else None
    )
