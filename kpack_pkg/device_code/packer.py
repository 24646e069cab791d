"""Stream code objects into archives on threads, then read each one back.

The objects go through in the order of their wrappers, so that each bundle is opened once:

    threads      expand the next few compressed bundles
    main thread  strips each object, which needs the GIL
    threads      hash and compress it
    main thread  appends the frame to its archive, in order
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import Cures, KpackError, LimitError, blame, shown
from kpack_pkg.base.parallel import MemoryBudget, thread_map
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.device_code.contents import ArchiveContents
from kpack_pkg.device_code.digests import code_digest
from kpack_pkg.device_code.sources import (
    InBundle,
    ObjectOpener,
    OpenObject,
    Source,
    expand_ahead,
    unstripped,
)
from kpack_pkg.device_code.stripping import kept_whole_note
from kpack_pkg.formats import compression
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE, contradicts, payload_target
from kpack_pkg.formats.archive import Archive, Row, by_binary, stream_object
from kpack_pkg.formats.archive_writer import ArchiveWriter
from kpack_pkg.formats.marker import split_key
from kpack_pkg.fs.region import Region, collect, open_region, same_bytes, sha256, stream_contains
from kpack_pkg.settings import Settings

_FRAME_IN_MEMORY = 8 * limits.MIB
_MOST_EXPANDING_THREADS = 4  # more would only fill the disk with bundles that wait

Digests = dict[str, dict[str, str]]  # processor -> binary -> the digest of its code


class NewArchive(NamedTuple):
    contents: ArchiveContents
    name: str  # for messages
    temporary: str  # an empty file
    is_debug: bool = False  # it records the digests of its processor's ordinary archive


class _OpenArchive:
    """One archive while it is written. Stripping changes sizes, so only now are they known."""

    def __init__(self, new: NewArchive, writer: ArchiveWriter) -> None:
        self.contents, self.name, self.temporary, self.is_debug = new
        self.writer = writer
        self.sizes: dict[int, int] = {}  # by ordinal
        self.hashes: dict[int, bytes] = {}

    @cached_property
    def rows(self) -> list[Row]:
        return [row._replace(size=self.sizes[row.ordinal]) for row in self.contents.rows]


class _Task(NamedTuple):
    """One code object for one archive."""

    archive: _OpenArchive
    row: Row  # the first that names the object
    source: Source

    @property
    def binary(self) -> str:
        return split_key(self.row.key)[0]

    @property
    def is_plain(self) -> bool:
        """Whether its bytes lie in a file as they are. Then comparing is quicker than hashing."""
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
            writer = ArchiveWriter(file.fileno(), settings.compression)
            archives.append(_OpenArchive(output, writer))
        packer = _Packer(archives, settings, cures, reporter, build_root)
        packer.write_code()
        digests = _write_tables(archives, group_name)
    packer.verify(digests)
    return digests


class _Packer:
    def __init__(
        self,
        archives: Sequence[_OpenArchive],
        settings: Settings,
        cures: Cures,
        reporter: Reporter,
        build_root: str | None,
    ) -> None:
        self.archives, self.build_root = archives, build_root
        self.settings, self.cures, self.reporter = settings, cures, reporter
        self.spill_folder = os.path.dirname(archives[0].temporary)
        self.tasks = _plan_tasks(archives)
        self.total_size = sum(task.source.size for task in self.tasks)
        self.code_size = sum(task.source.size for task in self.tasks if not task.archive.is_debug)
        self.kept_whole: dict[str, list[str]] = {}  # binary -> the reason for each object

    def write_code(self) -> None:
        step = "storing" if self.settings.compression == "none" else "compressing"
        done = 0
        # Closing these ends their threads, none of which may outlive the files.
        with closing(self._open_objects(self.tasks)) as objects:
            prepared = (self._prepare(task, opened) for task, opened in objects)
            packed = thread_map(
                self._pack, prepared, self.settings.workers, lambda job: job[1].held
            )
            with closing(packed):
                for task, frame in packed:
                    if frame:
                        self._add_frame(task.archive, frame)
                    done += task.source.size
                    self._report_progress(step, done)
        for binary, reasons in self.kept_whole.items():
            self.reporter.note(kept_whole_note(binary, reasons))

    def verify(self, digests: Digests) -> None:
        """Read every table and object back, and compare it with its original or with its hash."""
        reopened = {archive: _reopen(archive, digests) for archive in self.archives}

        def read_back(job: tuple[_Task, Region | None]) -> int:
            task, original = job
            archive, region = reopened[task.archive]
            ordinal = task.row.ordinal
            with blame(task.archive.name):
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

        def with_originals() -> Iterator[tuple[_Task, Region | None]]:
            yield from ((task, None) for task in self.tasks if not task.is_plain)
            plain = self._open_objects([task for task in self.tasks if task.is_plain])
            yield from ((task, opened.region()) for task, opened in plain)

        done = 0
        for size in thread_map(read_back, with_originals(), self.settings.workers):
            done += size
            self._report_progress("verifying", done)

    def _report_progress(self, step: str, done: int) -> None:
        # An object that also goes to a debug archive is twice the work, but no more code.
        share = done * self.code_size // max(self.total_size, 1)
        self.reporter.progress(step, share, self.code_size)

    def _open_objects(
        self, tasks: Sequence[_Task]
    ) -> Generator[tuple[_Task, OpenObject], None, None]:
        wrappers = [list(group) for _, group in groupby(tasks, lambda task: task.row.key)]
        folder, cure = self.spill_folder, self.cures.exclude
        originals = (unstripped(task.source) for task in tasks)
        is_compressed = any(isinstance(o, InBundle) and o.bundle.envelope for o in originals)
        jobs = min(self.settings.workers, _MOST_EXPANDING_THREADS) if is_compressed else 1
        budget = MemoryBudget(jobs)

        def make_opener(wrapper: list[_Task]) -> ObjectOpener:
            sources = (task.source for task in wrapper)
            return ObjectOpener(folder, cure, expand_ahead(sources, budget, folder, cure))

        with closing(thread_map(make_opener, wrappers, jobs)) as openers:
            for wrapper, opener in zip(wrappers, openers):
                for task in wrapper:
                    yield task, opener.open(task.source)

    def _prepare(self, task: _Task, opened: OpenObject) -> tuple[_Task, OpenObject]:
        """Do what must happen in order, before a thread takes the object."""
        task.archive.sizes[task.row.ordinal] = opened.size
        if self.settings.compression == "none":
            task.archive.writer.reserve(opened.size)
        if not task.archive.is_debug:
            if opened.kept_whole:
                self.kept_whole.setdefault(task.binary, []).append(opened.kept_whole)
            self._warn_of_wrong_label(task, opened)
        return task, opened

    def _warn_of_wrong_label(self, task: _Task, opened: OpenObject) -> None:
        source = unstripped(task.source)
        if not isinstance(source, InBundle):
            return
        label = source.entry.target
        if label is None or label.processor != task.archive.contents.processor:
            return  # a copy of generic code, which its own archive reports
        compiled_for = payload_target(opened.region().peek(HEAD_SIZE))
        if contradicts(label, compiled_for):
            self.reporter.warn(
                f"{shown(source.file.path)}: target conflict: a code object that "
                f"its bundle labels {label} was compiled for {compiled_for}"
            )

    def _pack(self, job: tuple[_Task, OpenObject]) -> tuple[_Task, Region | None]:
        """Compress an object into a frame, or else write it to the place that was reserved."""
        task, opened = job
        if self.build_root and stream_contains(opened.chunks(), os.fsencode(self.build_root)):
            raise KpackError(
                f"{shown(task.binary)}: its code for {task.row.target} "
                f"contains the build root's path {shown(self.build_root)}; keep that path out of "
                "the compiler's flags and sources"
            )
        chunks = opened.chunks()
        if not (task.archive.is_debug and task.is_plain):  # else nothing would use the hash
            chunks = _recording_hash(task, chunks)
        try:
            if self.settings.compression == "none":
                task.archive.writer.fill(task.row.ordinal, chunks)
                return task, None
            frame = compression.compress_zstd(chunks, opened.size, self.settings.level)
            return task, collect(frame, _FRAME_IN_MEMORY, self.spill_folder)
        except OSError:
            with blame(task.archive.name):
                raise

    def _add_frame(self, archive: _OpenArchive, frame: Region) -> None:
        with blame(archive.name):
            try:
                archive.writer.add_frame(frame)
            except LimitError as error:
                cure = self.cures.too_large
                if archive.is_debug:
                    cure = f"pass {self.cures.option.format('device-debug', 'drop')}, or {cure}"
                raise LimitError(f"{error}; {cure}") from None


def _plan_tasks(archives: Sequence[_OpenArchive]) -> list[_Task]:
    """List every object, with each wrapper's together and each archive's in their own order."""
    tasks = []
    for archive in archives:
        first_rows = {row.ordinal: row for row in reversed(archive.contents.rows)}
        for ordinal, row in first_rows.items():
            tasks.append(_Task(archive, row, archive.contents.objects[ordinal]))
    return sorted(tasks, key=lambda task: (split_key(task.row.key), task.row.ordinal))


def _recording_hash(task: _Task, chunks: Iterator[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    task.archive.hashes[task.row.ordinal] = digest.digest()


def _write_tables(archives: Sequence[_OpenArchive], group_name: str) -> Digests:
    digests = {
        archive.contents.processor: {
            binary: code_digest(rows, archive.hashes)
            for binary, rows in by_binary(archive.rows).items()
        }
        for archive in archives
        if not archive.is_debug
    }
    for archive in archives:
        processor, targets = archive.contents.processor, archive.contents.targets
        with blame(archive.name):
            archive.writer.finish(group_name, processor, targets, archive.rows, digests[processor])
    return digests


def _reopen(written: _OpenArchive, digests: Digests) -> tuple[Archive, Region]:
    """Read an archive's table back, and check that it is the planned one."""
    with blame(written.name):
        region = open_region(written.temporary)
        archive = Archive(region)
        is_placed = archive.blobs(region) == written.writer.blobs
        planned = written.contents.targets, set(written.rows)
        is_planned = (tuple(archive.targets), set(archive.rows())) == planned
        if (
            not (is_planned and is_placed)
            or archive.damage
            or archive.digests != digests[written.contents.processor]
        ):
            raise KpackError("fails verification: its table is not the planned one")
    return archive, region
