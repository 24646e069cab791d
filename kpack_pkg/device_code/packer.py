"""Stream code objects into archives on threads, then read each one back."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import Cures, KpackError, LimitError, blame, shown
from kpack_pkg.base.parallel import thread_map
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.device_code.contents import Contents
from kpack_pkg.device_code.digests import code_digest
from kpack_pkg.device_code.sources import InBundle, Opened, Opener, Source, ToStrip
from kpack_pkg.device_code.stripping import kept_whole_note
from kpack_pkg.formats import compression
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE, contradicts, payload_target
from kpack_pkg.formats.archive import Archive, Row, by_binary, stream_object
from kpack_pkg.formats.archive_writer import ArchiveWriter
from kpack_pkg.formats.marker import split_key
from kpack_pkg.fs.region import Region, collect, open_region, same_bytes, sha256, stream_contains
from kpack_pkg.settings import Settings

_FRAME_IN_MEMORY = 8 * limits.MIB

Digests = dict[str, dict[str, str]]  # processor -> binary -> the digest of its code


class NewArchive(NamedTuple):
    contents: Contents
    name: str  # for messages
    temporary: str  # an empty file
    is_debug: bool = False  # it records the digests of its processor's ordinary archive


class _Filling:
    """One archive while it is written. Stripping changes sizes, so only now are they known."""

    def __init__(self, new: NewArchive, writer: ArchiveWriter) -> None:
        self.new, self.writer = new, writer
        self.sizes: dict[int, int] = {}  # by ordinal
        self.hashes: dict[int, bytes] = {}

    @cached_property
    def rows(self) -> list[Row]:
        return [row._replace(size=self.sizes[row.ordinal]) for row in self.new.contents.rows]


class _Task(NamedTuple):
    archive: _Filling
    row: Row  # the first that names the object
    source: Source

    @property
    def is_plain(self) -> bool:
        """Its bytes lie in a file as they are, so it is quicker to compare them than to hash."""
        return isinstance(self.source, InBundle) and not self.source.bundle.envelope


def write_archives(
    outputs: Sequence[NewArchive],
    group_name: str,
    settings: Settings,
    cures: Cures,
    reporter: Reporter,
    build_root: str | None = None,
) -> Digests:
    """Fill and verify the temporary file of each archive. No code may contain `build_root`."""
    with ExitStack() as files:
        archives = []
        for output in outputs:
            file = files.enter_context(open(output.temporary, "r+b"))
            archives.append(_Filling(output, ArchiveWriter(file.fileno(), settings.compression)))
        packer = _Packer(archives, settings, cures, reporter, build_root)
        packer.write(group_name)
    packer.verify()
    return packer.digests


class _Packer:
    def __init__(
        self,
        archives: Sequence[_Filling],
        settings: Settings,
        cures: Cures,
        reporter: Reporter,
        build_root: str | None,
    ) -> None:
        self.archives, self.build_root = archives, build_root
        self.settings, self.cures, self.reporter = settings, cures, reporter
        self.spill_folder = os.path.dirname(archives[0].new.temporary)
        tasks: list[_Task] = []
        for archive in archives:
            contents = archive.new.contents
            first_rows = {row.ordinal: row for row in reversed(contents.rows)}
            tasks += (_Task(archive, row, contents.objects[n]) for n, row in first_rows.items())
        # A wrapper's objects come together in this order, and each archive's in their own.
        self.tasks = sorted(tasks, key=lambda task: (split_key(task.row.key), task.row.ordinal))
        self.work = sum(task.source.size for task in tasks)
        self.code_size = sum(task.source.size for task in tasks if not task.archive.new.is_debug)
        self.digests: Digests = {}
        self.kept_whole: dict[str, list[str]] = {}  # binary -> the reason for each object

    def write(self, group_name: str) -> None:
        step = "storing" if self.settings.compression == "none" else "compressing"
        done, jobs = 0, self.settings.workers
        results = thread_map(self._pack, self._to_pack(), jobs, lambda item: item[1].held)
        with closing(results):  # no thread may outlive the files
            for task, frame in results:
                if frame:
                    self._add_frame(task.archive, frame)
                done += task.source.size
                self._report(step, done)
        for binary, reasons in self.kept_whole.items():
            self.reporter.note(kept_whole_note(binary, reasons))
        for archive in sorted(self.archives, key=lambda archive: archive.new.is_debug):
            processor, targets = archive.new.contents.processor, archive.new.contents.targets
            if not archive.new.is_debug:
                self.digests[processor] = {
                    name: code_digest(rows, archive.hashes)
                    for name, rows in by_binary(archive.rows).items()
                }
            with blame(archive.new.name):
                digests = self.digests[processor]
                archive.writer.finish(group_name, processor, targets, archive.rows, digests)

    def _report(self, step: str, done: int) -> None:
        """An object that also goes to a debug archive is twice the work, but no more code."""
        self.reporter.progress(step, done * self.code_size // max(self.work, 1), self.code_size)

    def _opened(self, tasks: Sequence[_Task]) -> Iterator[tuple[_Task, Opened]]:
        opener, key = Opener(self.spill_folder, self.cures.exclude), None
        for task in tasks:
            if task.row.key != key:
                opener.forget()
                key = task.row.key
            yield task, opener.open(task.source)

    def _to_pack(self) -> Iterator[tuple[_Task, Opened]]:
        for task, opened in self._opened(self.tasks):
            task.archive.sizes[task.row.ordinal] = opened.size
            if self.settings.compression == "none":
                task.archive.writer.reserve(opened.size)
            if not task.archive.new.is_debug:
                self._remark_on(task, opened)
            yield task, opened

    def _remark_on(self, task: _Task, opened: Opened) -> None:
        if opened.kept_whole:
            self.kept_whole.setdefault(split_key(task.row.key)[0], []).append(opened.kept_whole)
        source = task.source.original if isinstance(task.source, ToStrip) else task.source
        if not isinstance(source, InBundle):
            return
        label, own = source.entry.target, payload_target(opened.region().peek(HEAD_SIZE))
        is_own = label and label.processor == task.archive.new.contents.processor
        if is_own and contradicts(label, own):
            self.reporter.warn(
                f"{shown(source.file.path)}: target conflict: a code object that "
                f"its bundle labels {label} was compiled for {own}"
            )

    def _pack(self, item: tuple[_Task, Opened]) -> tuple[_Task, Region | None]:
        (task, opened), root = item, self.build_root
        if root and stream_contains(opened.chunks(), os.fsencode(root)):
            raise KpackError(
                f"{shown(split_key(task.row.key)[0])}: its code for {task.row.target} "
                f"contains the build root's path {shown(root)}; keep that path out of the "
                "compiler's flags and sources"
            )
        chunks = opened.chunks()
        if not (task.archive.new.is_debug and task.is_plain):  # else nothing would use the hash
            chunks = self._hashed(task, chunks)
        try:
            if self.settings.compression == "none":
                task.archive.writer.fill(task.row.ordinal, chunks)
                return task, None
            frame = compression.compress_zstd(chunks, opened.size, self.settings.level)
            return task, collect(frame, _FRAME_IN_MEMORY, self.spill_folder)
        except OSError:
            with blame(task.archive.new.name):
                raise

    def _add_frame(self, archive: _Filling, frame: Region) -> None:
        with blame(archive.new.name):
            try:
                archive.writer.add_frame(frame)
            except LimitError as error:
                cure = self.cures.too_large
                if archive.new.is_debug:
                    cure = f"pass {self.cures.option.format('device-debug', 'drop')}, or {cure}"
                raise LimitError(f"{error}; {cure}") from None

    def _hashed(self, task: _Task, chunks: Iterator[bytes]) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
        task.archive.hashes[task.row.ordinal] = digest.digest()

    def verify(self) -> None:
        written = {archive: self._reopen(archive) for archive in self.archives}

        def read_back(item: tuple[_Task, Region | None]) -> int:
            task, original = item
            (archive, region), ordinal = written[task.archive], task.row.ordinal
            with blame(task.archive.new.name):
                # Every byte is compared, so the checksum need not be worked out again.
                blob = archive.blob(region, ordinal)._replace(crc32=None)
                size = task.archive.sizes[ordinal]
                chunks = stream_object(region, archive.compression, blob, size)
                if original:
                    same = same_bytes(chunks, original)
                else:
                    same = sha256(chunks) == task.archive.hashes[ordinal]
                if not same:
                    raise KpackError(
                        f"fails verification: {shown(task.row.key)} for {task.row.target} "
                        "reads back differently"
                    )
            return task.source.size

        done = 0
        for size in thread_map(read_back, self._to_compare(), self.settings.workers):
            done += size
            self._report("verifying", done)

    def _to_compare(self) -> Iterator[tuple[_Task, Region | None]]:
        yield from ((task, None) for task in self.tasks if not task.is_plain)
        plain = [task for task in self.tasks if task.is_plain]
        yield from ((task, opened.region()) for task, opened in self._opened(plain))

    def _reopen(self, filled: _Filling) -> tuple[Archive, Region]:
        contents = filled.new.contents
        with blame(filled.new.name):
            region = open_region(filled.new.temporary)
            archive = Archive(region)
            is_placed = archive.blobs(region) == filled.writer.blobs
            planned = contents.targets, set(filled.rows)
            is_planned = (tuple(archive.targets), set(archive.rows())) == planned
            if (
                not (is_planned and is_placed)
                or archive.damage
                or archive.digests != self.digests[contents.processor]
            ):
                raise KpackError("fails verification: its table is not the planned one")
        return archive, region
