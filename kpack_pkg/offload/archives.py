"""Stream code objects into archives on threads, then read each one back."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import lru_cache
from typing import Callable, NamedTuple

from kpack_pkg import limits
from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.formats import codecs
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE, contradicts, payload_target
from kpack_pkg.formats.archive import Archive, Kernel
from kpack_pkg.formats.archive_writer import ArchiveWriter
from kpack_pkg.formats.bundle import Bundle
from kpack_pkg.formats.marker import split_key
from kpack_pkg.offload.plan import CodeObject, InArchive, InBinary, Plan
from kpack_pkg.parallel import thread_map
from kpack_pkg.region import Region, collect, open_region, same_bytes, sha256, stream_contains
from kpack_pkg.reporter import Reporter

_FRAME_IN_MEMORY = 8 * limits.MIB


class _Task(NamedTuple):
    processor: str
    kernel: Kernel  # the first row that names the object
    source: CodeObject


class _Payload(NamedTuple):
    task: _Task
    chunks: Callable[[], Iterator[bytes]]
    held: int = 0  # bytes of memory that it keeps alive


def write_archives(plan: Plan, temporaries: Mapping[str, str], reporter: Reporter) -> None:
    """Fill and verify the temporary file of each planned archive."""
    packer = _Packer(plan, temporaries, reporter)
    packer.write()
    packer.verify()


class _Packer:
    def __init__(self, plan: Plan, temporaries: Mapping[str, str], reporter: Reporter) -> None:
        self.plan, self.temporaries, self.reporter = plan, temporaries, reporter
        self.tuning = plan.request.tuning
        self.binaries = {binary.file.path: binary for binary in plan.fat}
        self.spill_folder = os.path.dirname(next(iter(temporaries.values())))
        # A bundle's objects come together in this order, and so does each archive's.
        self.tasks = sorted(
            (
                _Task(archive.processor, kernel, archive.objects[ordinal])
                for archive in plan.archives
                for ordinal, kernel in {k.ordinal: k for k in reversed(archive.kernels)}.items()
            ),
            key=lambda task: (split_key(task.kernel.key), task.kernel.ordinal, task.processor),
        )
        self.total = sum(task.source.size for task in self.tasks)
        # Of objects whose original is costly to read twice.
        self.digests: dict[tuple[str, int], bytes] = {}
        self.writers: dict[str, ArchiveWriter] = {}
        self.section = lru_cache(maxsize=1)(self._section)
        self.raw = lru_cache(maxsize=1)(self._raw)

    def _section(self, path: str) -> Region:
        binary = self.binaries[path]
        return binary.file.open().sub(binary.section.start, len(binary.section))

    def _raw(self, path: str, bundle: Bundle) -> Region:
        with blame(path, self.plan.request.exclude_cure):
            return bundle.raw(self.section(path), self.spill_folder)

    def _name(self, processor: str) -> str:
        return self.plan.request.archive_name(processor)

    def write(self) -> None:
        with ExitStack() as files:
            for processor, temporary in self.temporaries.items():
                file = files.enter_context(open(temporary, "r+b"))
                self.writers[processor] = ArchiveWriter(file.fileno(), self.tuning.compression)
            step = "storing" if self.tuning.compression == "none" else "compressing"
            done = 0
            results = thread_map(self._pack, self._payloads(), self.tuning.jobs, lambda p: p.held)
            files.callback(results.close)  # no thread may outlive the files
            for task, frame in results:
                if frame:
                    with blame(self._name(task.processor)):
                        self.writers[task.processor].add_frame(frame)
                done += task.source.size
                self.reporter.progress(step, done, self.total)
            for processor, targets, kernels, _ in self.plan.archives:
                with blame(self._name(processor)):
                    self.writers[processor].finish(
                        self.plan.request.name, processor, targets, kernels
                    )
        self.raw.cache_clear()

    def _payloads(self) -> Iterator[_Payload]:
        for task in self.tasks:
            source = task.source
            if self.tuning.compression == "none":
                self.writers[task.processor].reserve(source.size)
            if isinstance(source, InArchive):
                yield self._kept(task, source)
                continue
            region = self._original(source)
            label, own = source.entry.target, payload_target(region.peek(HEAD_SIZE))
            if label and label.processor == task.processor and contradicts(label, own):
                self.reporter.warn(
                    f"{shown(source.binary)}: target conflict: a code object that its bundle "
                    f"labels {label} was compiled for {own}"
                )
            yield _Payload(task, region.chunks, source.size if source.bundle.envelope else 0)

    def _original(self, source: InBinary) -> Region:
        return self.raw(source.binary, source.bundle).sub(source.entry.offset, source.size)

    def _kept(self, task: _Task, source: InArchive) -> _Payload:
        file, archive = self.plan.old_archives[source.processor]

        def chunks() -> Iterator[bytes]:
            with blame(file.locations[0], "install the tree afresh"):
                kernel = task.kernel._replace(ordinal=source.ordinal)
                yield from archive.stream(file.open(), kernel)

        return _Payload(task, chunks)

    def _pack(self, payload: _Payload) -> tuple[_Task, Region | None]:
        task, root = payload.task, self.plan.request.build_root
        if root and stream_contains(payload.chunks(), os.fsencode(root)):
            raise KpackError(
                f"{shown(split_key(task.kernel.key)[0])}: its code for {task.kernel.target} "
                f"contains the build root's path {shown(root)}; keep that path out of the "
                "compiler's flags and sources"
            )
        chunks = payload.chunks()
        if isinstance(task.source, InArchive) or task.source.bundle.envelope:
            chunks = self._digested(task, chunks)
        try:
            if self.tuning.compression == "none":
                self.writers[task.processor].fill(task.kernel.ordinal, chunks)
                return task, None
            frame = codecs.compress_zstd(chunks, task.source.size, self.tuning.level)
            return task, collect(frame, _FRAME_IN_MEMORY, self.spill_folder)
        except OSError:
            with blame(self._name(task.processor)):
                raise

    def _digested(self, task: _Task, chunks: Iterator[bytes]) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
        self.digests[task.processor, task.kernel.ordinal] = digest.digest()

    def verify(self) -> None:
        opened = {}
        for processor, targets, kernels, _ in self.plan.archives:
            with blame(self._name(processor)):
                region = open_region(self.temporaries[processor])
                archive = Archive(region)
                archive.blobs(region)
                if tuple(archive.targets) != targets or set(archive.rows()) != set(kernels):
                    raise KpackError("fails verification: its table is not the planned one")
            opened[processor] = archive, region

        def originals() -> Iterator[tuple[_Task, Region | bytes]]:
            for task in self.tasks:
                digest = self.digests.get((task.processor, task.kernel.ordinal))
                if digest is None and isinstance(task.source, InBinary):
                    yield task, self._original(task.source)
                else:
                    yield task, digest or b""

        def read_back(item: tuple[_Task, Region | bytes]) -> int:
            task, original = item
            archive, region = opened[task.processor]
            with blame(self._name(task.processor)):
                chunks = archive.stream(region, task.kernel)
                if isinstance(original, Region):
                    same = same_bytes(chunks, original)
                else:
                    same = sha256(chunks) == original
                if not same:
                    raise KpackError(
                        f"fails verification: {shown(task.kernel.key)} for {task.kernel.target} "
                        "reads back differently"
                    )
            return task.source.size

        done = 0
        for size in thread_map(read_back, originals(), self.tuning.jobs):
            done += size
            self.reporter.progress("verifying", done, self.total)
