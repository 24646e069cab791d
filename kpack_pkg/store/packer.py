"""Stream code objects into archives on threads, then read each one back."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from kpack_pkg import limits
from kpack_pkg.errors import Cures, KpackError, LimitError, blame, shown
from kpack_pkg.formats import codecs
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE, contradicts, payload_target
from kpack_pkg.formats.archive import Archive, Row, by_binary, stream_object
from kpack_pkg.formats.archive_writer import ArchiveWriter
from kpack_pkg.formats.marker import split_key
from kpack_pkg.fs.region import Region, collect, open_region, same_bytes, sha256, stream_contains
from kpack_pkg.parallel import thread_map
from kpack_pkg.reporter import Reporter
from kpack_pkg.settings import Settings
from kpack_pkg.store.contents import Contents
from kpack_pkg.store.identity import code_digest
from kpack_pkg.store.sources import InBundle, Opened, Opener, Source

_FRAME_IN_MEMORY = 8 * limits.MIB

Digests = dict[str, dict[str, str]]  # processor -> binary -> the digest of its code


class NewArchive(NamedTuple):
    contents: Contents
    name: str  # for messages
    temporary: str  # an empty file


class _Task(NamedTuple):
    processor: str
    row: Row  # the first that names the object
    source: Source


def write_archives(
    outputs: Sequence[NewArchive],
    group_name: str,
    settings: Settings,
    cures: Cures,
    reporter: Reporter,
    build_root: str | None = None,
) -> Digests:
    """Fill and verify the temporary file of each archive. No code may contain `build_root`."""
    packer = _Packer(outputs, settings, cures, reporter, build_root)
    packer.write(group_name)
    packer.verify()
    return packer.digests


class _Packer:
    def __init__(
        self,
        outputs: Sequence[NewArchive],
        settings: Settings,
        cures: Cures,
        reporter: Reporter,
        build_root: str | None,
    ) -> None:
        self.outputs = {output.contents.processor: output for output in outputs}
        self.settings, self.cures, self.reporter = settings, cures, reporter
        self.build_root = build_root
        self.spill_folder = os.path.dirname(outputs[0].temporary)
        # A wrapper's objects come together in this order, and each archive's in their own.
        self.tasks = sorted(
            (
                _Task(contents.processor, row, contents.objects[ordinal])
                for contents in (output.contents for output in outputs)
                for ordinal, row in {k.ordinal: k for k in reversed(contents.rows)}.items()
            ),
            key=lambda task: (split_key(task.row.key), task.row.ordinal, task.processor),
        )
        self.total = sum(task.source.size for task in self.tasks)
        self.hashes: dict[str, dict[int, bytes]] = {name: {} for name in self.outputs}  # by ordinal
        self.digests: Digests = {}
        self.writers: dict[str, ArchiveWriter] = {}

    def write(self, group_name: str) -> None:
        settings = self.settings
        with ExitStack() as files:
            for processor, output in self.outputs.items():
                file = files.enter_context(open(output.temporary, "r+b"))
                self.writers[processor] = ArchiveWriter(file.fileno(), settings.compression)
            step = "storing" if settings.compression == "none" else "compressing"
            done = 0
            results = thread_map(self._pack, self._to_pack(), settings.workers, lambda t: t[1].held)
            files.callback(results.close)  # no thread may outlive the files
            for task, frame in results:
                if frame:
                    self._add_frame(task.processor, frame)
                done += task.source.size
                self.reporter.progress(step, done, self.total)
            for processor, output in self.outputs.items():
                self.digests[processor] = {
                    name: code_digest(rows, self.hashes[processor])
                    for name, rows in by_binary(output.contents.rows).items()
                }
                with blame(output.name):
                    self.writers[processor].finish(
                        group_name,
                        processor,
                        output.contents.targets,
                        output.contents.rows,
                        self.digests[processor],
                    )

    def _opened(self, tasks: Sequence[_Task]) -> Iterator[tuple[_Task, Opened]]:
        opener, key = Opener(self.spill_folder, self.cures.exclude), None
        for task in tasks:
            if task.row.key != key:
                opener.forget()
                key = task.row.key
            yield task, opener.open(task.source)

    def _to_pack(self) -> Iterator[tuple[_Task, Opened]]:
        for task, opened in self._opened(self.tasks):
            if self.settings.compression == "none":
                self.writers[task.processor].reserve(task.source.size)
            if isinstance(task.source, InBundle):
                head = opened.plain.peek(HEAD_SIZE) if opened.plain else next(opened.chunks())
                label, own = task.source.entry.target, payload_target(head)
                if label and label.processor == task.processor and contradicts(label, own):
                    self.reporter.warn(
                        f"{shown(task.source.file.path)}: target conflict: a code object that "
                        f"its bundle labels {label} was compiled for {own}"
                    )
            yield task, opened

    def _pack(self, item: tuple[_Task, Opened]) -> tuple[_Task, Region | None]:
        (task, opened), root = item, self.build_root
        if root and stream_contains(opened.chunks(), os.fsencode(root)):
            raise KpackError(
                f"{shown(split_key(task.row.key)[0])}: its code for {task.row.target} "
                f"contains the build root's path {shown(root)}; keep that path out of the "
                "compiler's flags and sources"
            )
        chunks = self._hashed(task, opened.chunks())
        try:
            if self.settings.compression == "none":
                self.writers[task.processor].fill(task.row.ordinal, chunks)
                return task, None
            frame = codecs.compress_zstd(chunks, task.source.size, self.settings.level)
            return task, collect(frame, _FRAME_IN_MEMORY, self.spill_folder)
        except OSError:
            with blame(self.outputs[task.processor].name):
                raise

    def _add_frame(self, processor: str, frame: Region) -> None:
        with blame(self.outputs[processor].name):
            try:
                self.writers[processor].add_frame(frame)
            except LimitError as error:
                raise LimitError(f"{error}; {self.cures.too_large}") from None

    def _hashed(self, task: _Task, chunks: Iterator[bytes]) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
        self.hashes[task.processor][task.row.ordinal] = digest.digest()

    def verify(self) -> None:
        written = {name: self._reopen(output) for name, output in self.outputs.items()}

        def read_back(item: tuple[_Task, Region | None]) -> int:
            task, original = item
            archive, region = written[task.processor]
            with blame(self.outputs[task.processor].name):
                # Every byte is compared, so the checksum need not be worked out again.
                blob = archive.blob(region, task.row.ordinal)._replace(crc32=None)
                chunks = stream_object(region, archive.compression, blob, task.row.size)
                if original:
                    same = same_bytes(chunks, original)
                else:
                    same = sha256(chunks) == self.hashes[task.processor][task.row.ordinal]
                if not same:
                    raise KpackError(
                        f"fails verification: {shown(task.row.key)} for {task.row.target} "
                        "reads back differently"
                    )
            return task.source.size

        done = 0
        for size in thread_map(read_back, self._to_compare(), self.settings.workers):
            done += size
            self.reporter.progress("verifying", done, self.total)

    def _to_compare(self) -> Iterator[tuple[_Task, Region | None]]:
        """Comparing bytes is quicker than hashing them, unless they must be expanded again."""
        plain = []
        for task in self.tasks:
            if isinstance(task.source, InBundle) and not task.source.bundle.envelope:
                plain.append(task)
            else:
                yield task, None
        yield from ((task, opened.plain) for task, opened in self._opened(plain))

    def _reopen(self, output: NewArchive) -> tuple[Archive, Region]:
        with blame(output.name):
            region = open_region(output.temporary)
            archive = Archive(region)
            is_placed = archive.blobs(region) == self.writers[output.contents.processor].blobs
            planned = output.contents.targets, set(output.contents.rows)
            is_planned = (tuple(archive.targets), set(archive.rows())) == planned
            if (
                not (is_planned and is_placed)
                or archive.damage
                or archive.digests != self.digests[output.contents.processor]
            ):
                raise KpackError("fails verification: its table is not the planned one")
        return archive, region
