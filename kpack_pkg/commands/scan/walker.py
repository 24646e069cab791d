"""Walk the containers of one file, so that damage to one object hides no other."""

from __future__ import annotations

import re
from bisect import bisect
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Callable

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, KpackError, LimitError, UnsupportedError
from kpack_pkg.commands.scan import code_objects
from kpack_pkg.commands.scan.code_objects import CONTAINERS, DECODED, NAMED_ONLY, identify
from kpack_pkg.commands.scan.markers import describe_marker
from kpack_pkg.commands.scan.report import FILE, QUICK_BYTES, FileReport, ScannedObject, ScanOptions
from kpack_pkg.device_code.loader import Loader
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.strip import debug_size, loaded_end
from kpack_pkg.formats import ar, bundle, compression, cuda, llvm_offload, pe
from kpack_pkg.formats.archive import Archive, Row
from kpack_pkg.fs.region import CHUNK, Region, collect, sha256
from kpack_pkg.hip.stub import is_stub
from kpack_pkg.hip.wrappers import FATBIN_SECTION, MARKER_SECTION

_SECTIONS = (
    *(FATBIN_SECTION, ".nv_fatbin", "__nv_relfatbin", ".llvm.offloading"),
    *(".hip_fat", ".nv_fatb", ".llvm.of"),  # PE cuts names short
)
_ENTRY_SECTION = bundle.MAGIC.decode()  # an rdc object has a section per entry
_SAMPLE_BYTES, _PIECE_BYTES, _SAMPLE_LEVEL = 2 * limits.MIB, 64 * limits.KIB, 3
_NEXT_CONTAINER = re.compile(b"|".join(map(re.escape, CONTAINERS)))


class _ReportFull(Exception):
    pass


class Walker:
    def __init__(
        self, report: FileReport, options: ScanOptions, binary: str, loader: Loader
    ) -> None:
        self.report, self.options = report, options
        self.place = binary, loader  # for finding the archives of a marker
        self.children: Counter[str] = Counter()
        self.expanded = 0
        self.nested: dict[str, list[tuple[int, int]]] = {}  # parent -> its containers' extents

    def walk(self, region: Region) -> None:
        report = self.report
        report.format = identify(region).kind
        try:
            if report.format in (*DECODED, *NAMED_ONLY):
                self._payload(self._add(FILE, report.format, 0, region.size), region, 0)
            elif report.format == "stub":
                self._add(FILE, "stub", 0, region.size)
            elif report.format != "unknown":
                self._contents(FILE, report.format, region, 0)
        except (KpackError, _ReportFull) as error:
            report.discovery = "partial"
            report.limitations.append(str(error))

    def _add(
        self,
        parent: str,
        kind: str,
        offset: int,
        size: int,
        name: str | None = None,
        target: str | None = None,
    ) -> ScannedObject:
        if len(self.report.objects) >= self.options.max_objects:
            raise _ReportFull("the report is full; raise --max-objects")
        number = self.children[parent]
        self.children[parent] += 1
        identity = str(number) if parent == FILE else f"{parent}.{number}"
        scanned = ScannedObject(
            id=identity,
            parent=parent,
            kind=kind,
            name=name,
            target=target,
            offset=offset,
            size=size,
            compression="none",
            decoded_size=size,
        )
        self.report.objects.append(scanned)
        return scanned

    def _contents(self, parent: str, kind: str, region: Region, depth: int) -> None:
        """Add what a container holds. `depth` is the number of containers around `region`."""
        if kind == "elf":
            self._elf(parent, region, depth)
        elif kind == "pe":
            for name, offset, size in pe.sections(region):
                self._section(parent, region, name, offset, size, depth)
        elif kind == "static-library":
            self._static_library(parent, region, depth)
        elif kind == "kpack-archive":
            self._archive(self._add(parent, kind, 0, region.size), region)
        else:
            self._sequence(parent, region, depth)

    def _elf(self, parent: str, region: Region, depth: int) -> None:
        image = Image.parse(region)
        if not image.sections and image.loads:
            self.report.limitations.append("it has no section headers, so none were looked into")
        for _, name, header in image.sections:
            if name == MARKER_SECTION and header.file_size:
                scanned = self._add(parent, "kpack-marker", header.sh_offset, header.sh_size, name)
                with self.report.inspecting(scanned):
                    scanned.marker = describe_marker(image, *self.place)
                    if scanned.marker["faults"]:
                        raise FormatError(scanned.marker["faults"][0])
            else:
                self._section(parent, region, name, header.sh_offset, header.file_size, depth)

    def _section(
        self, parent: str, region: Region, name: str, offset: int, size: int, depth: int
    ) -> None:
        if not size or not (name in _SECTIONS or name.startswith(_ENTRY_SECTION)):
            return
        scanned = self._add(parent, "native-section", offset, size, name)
        with self.report.inspecting(scanned):
            present = region.sub(offset, min(size, max(region.size - offset, 0)), repr(name))
            if name in _SECTIONS:
                self._sequence(scanned.id, present, depth)
            else:
                entry = bundle.Entry(name.removeprefix(_ENTRY_SECTION), 0, size)
                self._entry(scanned, entry, 0, present, depth)
            region.sub(offset, size, repr(name))

    def _static_library(self, parent: str, region: Region, depth: int) -> None:
        objects = self.report.objects
        for name, member in ar.members(region):
            if identify(member).kind != "elf":
                continue
            scanned = self._add(parent, "member", member.start - region.start, member.size, name)
            with self.report.inspecting(scanned):
                self._elf(scanned.id, member, depth)
            if objects[-1] is scanned and scanned.inspection == "complete":
                objects.pop()  # host code only

    def _sequence(self, parent: str, region: Region, depth: int) -> None:
        readers = {
            "hip-bundle": self._bundle,
            "cuda-fatbin": self._fatbin,
            "llvm-offload": self._offload_binary,
        }

        def read(offset: int, rest: Region) -> int:
            kind = identify(rest).kind
            scanned = self._add(parent, kind if kind in readers else "unknown", offset, 0)
            with self.report.inspecting(scanned):
                if kind not in readers:
                    raise FormatError("these bytes belong to no container")
                readers[kind](scanned, rest, depth + 1)
            if not scanned.size:  # only when sizes fail us do we go by magic
                scanned.size = scanned.decoded_size = _next_container(rest)
            return scanned.size

        bundle.walk(region, read)

    def _bundle(self, scanned: ScannedObject, rest: Region, depth: int) -> None:
        raw: Region | None = rest
        if envelope := bundle.envelope_of(rest):
            scanned.size, scanned.decoded_size = envelope.size, envelope.raw_size
            scanned.compression = envelope.method
            self._require_room(depth, envelope.raw_size)
            self.expanded += envelope.raw_size
            if self.options.kernels or self.expanded <= QUICK_BYTES:
                raw = envelope.expand(rest)
                is_plain = raw.peek(len(bundle.MAGIC)) == bundle.MAGIC
                if not is_plain and identify(raw).kind in CONTAINERS.values():
                    self._sequence(scanned.id, raw, depth)
                    return
            else:
                raw = None
                scanned.inspection, scanned.detail = "partial", "only --kernels checks its hash"
        table = bundle.read_table(rest, scanned.offset, envelope)
        if not envelope:
            scanned.size = scanned.decoded_size = table.size
            self._require_room(depth, 0)
        for entry in table.entries:
            self._entry(scanned, entry, table.table_size, raw, depth)

    def _require_room(self, depth: int, decoded_size: int) -> None:
        if depth > limits.NESTING:
            raise LimitError(f"it is nested past the limit of {limits.NESTING} levels")
        if decoded_size > self.options.max_object_bytes:
            raise LimitError(f"it decodes to {decoded_size} bytes; raise --max-object-bytes")

    def _entry(
        self,
        parent: ScannedObject,
        entry: bundle.Entry,
        table_size: int,
        raw: Region | None,
        depth: int,
    ) -> None:
        kind = "amdgpu" if "amdgcn-" in entry.id else "spirv" if entry.is_spirv else "unknown"
        kind = "host" if entry.is_host else kind
        scanned = self._add(parent.id, kind, entry.offset, entry.size, entry.id)
        with self.report.inspecting(scanned):
            if not entry.is_host:
                named = re.search(r"-(gfx.*|sm_\w+|amdgcnspirv)$", entry.id)
                scanned.target = str(entry.target or "") or (named[1] if named else None)
            bundle.check_entry(entry, table_size, parent.decoded_size)
            if scanned.kind == "amdgpu" and is_stub(entry.size):
                scanned.kind = "stub"
            elif entry.size and not entry.is_host:
                self._payload(scanned, raw.sub(entry.offset, entry.size) if raw else None, depth)

    def _fatbin(self, scanned: ScannedObject, rest: Region, depth: int) -> None:
        extent = cuda.container_extent(rest)
        container = rest.sub(0, min(extent.stop, rest.size))
        if extent.stop <= rest.size:
            scanned.size = scanned.decoded_size = extent.stop
        self._require_room(depth, 0)
        at = extent.start
        while at < extent.stop:
            entry = cuda.read_entry(container, at)
            kind = entry.kind or "unknown"
            child = self._add(scanned.id, kind, entry.offset, entry.size, None, entry.target)
            child.compression, child.decoded_size = entry.compression, entry.raw_size
            self._leaf(child, partial(entry.raw, container, limits.IN_MEMORY_BYTES))
            at = entry.end

    def _offload_binary(self, scanned: ScannedObject, rest: Region, depth: int) -> None:
        scanned.size = scanned.decoded_size = llvm_offload.binary_size(rest)
        self._require_room(depth, 0)
        binary = rest.sub(0, scanned.size)
        triple, arch, offset, size = llvm_offload.read_image(binary)
        child = self._add(scanned.id, "unknown", offset, size, triple, arch or None)
        with self.report.inspecting(child):
            self._payload(child, binary.sub(offset, size, "the image"), depth)

    def _archive(self, scanned: ScannedObject, region: Region) -> None:
        def load(row: Row) -> Region:
            return collect(archive.stream(region, row), limits.IN_MEMORY_BYTES)

        with self.report.inspecting(scanned):
            archive = Archive(region)
            scanned.name = archive.group_name
            archive.blobs(region)
            for row in archive.rows():
                child = self._add(scanned.id, "amdgpu", 0, 0, row.key, row.target)
                child.compression, child.decoded_size = archive.compression, row.size
                with self.report.inspecting(child):
                    blob = archive.blob(region, row.ordinal)
                    child.offset, child.size = blob.offset, blob.size
                    if is_stub(row.size):
                        child.kind = "stub"
                    else:
                        self._leaf(child, partial(load, row))

    def _payload(self, scanned: ScannedObject, region: Region | None, depth: int) -> None:
        """Add the content of an entry. `region` is None in a bundle that was not expanded."""
        if region is None:
            scanned.inspection = "not-selected"
            return
        kind, own_target = identify(region)
        if kind in CONTAINERS.values():
            scanned.kind = "nested"
            # Entries that share their bytes would multiply the work at each level.
            taken = self.nested.setdefault(scanned.parent, [])
            at = bisect(taken, (scanned.offset, 0))
            end = scanned.offset + scanned.size
            if any(
                start < end and scanned.offset < stop
                for start, stop in taken[max(at - 1, 0) : at + 1]
            ):
                raise UnsupportedError("it is a container that shares bytes with an earlier one")
            taken.insert(at, (scanned.offset, end))
            self._sequence(scanned.id, region, depth)
            return
        label = scanned.target
        scanned.target = label or own_target
        if kind in (*DECODED, *NAMED_ONLY):
            scanned.kind = kind
        if kind == "amdgpu":
            self._measure(scanned, region)
        self._leaf(scanned, lambda: region, labelled=label is not None)

    def _measure(self, scanned: ScannedObject, region: Region) -> None:
        with suppress(KpackError):  # --kernels says what is wrong with it
            image = Image.parse(region)
            scanned.debug_size = min(debug_size(image), region.size)
            sample = self.report.sample
            if self.options.samples and self.report.format == "elf" and sample.raw < _SAMPLE_BYTES:
                end = min(loaded_end(image), region.size)
                step = max(end // 4, _PIECE_BYTES)
                pieces = [
                    region.peek(min(_PIECE_BYTES, end - at), at) for at in range(0, end, step)
                ]
                size = sum(map(len, pieces))
                sample.raw += size
                sample.packed += sum(
                    map(len, compression.compress_zstd(pieces, size, _SAMPLE_LEVEL))
                )

    def _leaf(
        self, scanned: ScannedObject, load: Callable[[], Region], labelled: bool = True
    ) -> None:
        report, options = self.report, self.options
        selected = options.kernels and options.selects(scanned)
        scanned.inspection = "unsupported" if scanned.kind in NAMED_ONLY else "not-selected"
        if not selected:
            return
        with report.inspecting(scanned):
            self._require_room(0, scanned.decoded_size)
            region = load()
            if scanned.kind == "amdgpu" and scanned.debug_size is None:
                self._measure(scanned, region)
            scanned.sha256 = sha256(region.chunks()).hex()
            label = scanned.target if labelled else None
            scanned.target_agreement = code_objects.agreement(label, None)
            if scanned.kind not in DECODED:
                raise UnsupportedError(f"{scanned.kind} content is named, and not decoded")
            kernels, scanned.payload_target, shortfall = code_objects.decode(region)
            scanned.target = label or scanned.payload_target
            scanned.target_agreement = code_objects.agreement(label, scanned.payload_target)
            if len(report.kernels) + len(kernels) > options.max_kernels:
                raise LimitError("its kernels do not fit in the report; raise --max-kernels")
            for kernel in kernels:
                kernel["object_id"] = scanned.id
            report.kernels += kernels
            scanned.inspection = "complete"
            if shortfall:
                report.mark(scanned, "partial", shortfall)


def _next_container(region: Region) -> int:
    for offset in range(1, region.size, CHUNK):
        if match := _NEXT_CONTAINER.search(region.peek(CHUNK + len(bundle.MAGIC), offset)):
            return offset + match.start()
    return region.size
