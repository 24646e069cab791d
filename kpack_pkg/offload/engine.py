"""A run from end to end: lock, plan, write, verify, commit."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kpack_pkg.elf.image import Image
from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.offload.archives import write_archives
from kpack_pkg.offload.existing import old_archives
from kpack_pkg.offload.loose import own_folders
from kpack_pkg.offload.metadata import copy_metadata
from kpack_pkg.offload.outcome import Outcome, describe
from kpack_pkg.offload.plan import Plan, make_plan
from kpack_pkg.offload.request import Request
from kpack_pkg.offload.survey import Fat, Repair
from kpack_pkg.offload.transaction import Transaction, locked, recover
from kpack_pkg.parallel import process_map
from kpack_pkg.reporter import Reporter


class Job(Reporter):
    """A plan on a locked tree. A front end may look at it and refuse before anything changes."""

    def __init__(self, plan: Plan, reporter: Reporter) -> None:
        self.plan = plan
        self._reporter = reporter
        self._warnings: list[str] = []
        for item in plan.skipped:
            tell = self.warn if item.is_warning else self.note
            tell(f"{shown(item.file.path)}: left as it is: {item.reason}")
        for message in plan.warnings:
            self.warn(message)

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            self._reporter.warn(message)

    def note(self, message: str) -> None:
        self._reporter.note(message)

    def progress(self, step: str, done: int, total: int) -> None:
        self._reporter.progress(step, done, total)

    def preview(self) -> Outcome:
        return describe(self.plan, self._warnings, written=False)

    def run(self) -> Outcome:
        plan, request = self.plan, self.plan.request
        # Archives are renamed before binaries, so a binary never lacks its code.
        with Transaction(request.tree, request.outside) as transaction:
            archives = {
                archive.processor: transaction.create(self._archive_path(archive.processor))
                for archive in plan.archives
            }
            stage_binaries(
                transaction, [*plan.fat, *plan.repairs], request.tuning.jobs, request.exclude_cure
            )
            if archives:
                write_archives(plan, archives, self)
                self._finish_archives(transaction, archives)
                self._refuse_lost_update()
            if request.device_prefix is not None:
                self._move_loose_files(transaction)
        return describe(plan, self._warnings, written=True)

    def _archive_path(self, processor: str) -> str:
        request = self.plan.request
        return os.path.join(request.device_root(processor), request.archive_name(processor))

    def _finish_archives(self, transaction: Transaction, archives: dict[str, str]) -> None:
        plan = self.plan
        sources = [item.file for item in plan.fat] + [
            old.file for old in plan.old_archives.values()
        ]
        newest = max(file.status.st_mtime_ns for file in sources)  # and not the clock's time
        for temporary in archives.values():
            os.chmod(temporary, 0o644)
            os.utime(temporary, ns=(newest, newest))
        for processor in sorted(plan.old_archives.keys() - archives.keys()):
            transaction.remove(self._archive_path(processor))  # it served only rebuilt binaries

    def _refuse_lost_update(self) -> None:
        """The lock is on the tree, so a run on another one may share our device trees."""
        request = self.plan.request
        then, now = (
            {processor: old.file.version for processor, old in archives.items()}
            for archives in (self.plan.old_archives, old_archives(request))
        )
        if now != then:
            raise KpackError(
                f"another program changed the archives of {request.name} during the run; "
                "run again, or give each tree a name of its own"
            )

    def _move_loose_files(self, transaction: Transaction) -> None:
        request = self.plan.request
        emptied = set()
        for path, processor in self.plan.loose.items():
            source = os.path.join(request.tree, path)
            transaction.link(source, os.path.join(request.device_root(processor), path))
            transaction.remove(source)
            emptied.update(own_folders(path, processor))
        for folder in sorted(emptied):
            transaction.prune(os.path.join(request.tree, folder))


@contextmanager
def prepare(request: Request, reporter: Reporter, dry_run: bool = False) -> Iterator[Job]:
    request = request.checked()
    with locked(request.tree, reporter, shared=dry_run):
        if not dry_run:
            recover(request.tree, request.outside, reporter)
        yield Job(make_plan(request), reporter)


def offload(request: Request, reporter: Reporter, dry_run: bool = False) -> Outcome:
    """The job outside a package build, where the runtime guard only warns."""
    with prepare(request, reporter, dry_run) as job:
        for message in filter(None, job.plan.runtime_verdict()):
            job.warn(message)
        return job.preview() if dry_run else job.run()


def stage_binaries(
    transaction: Transaction, binaries: Sequence[Fat | Repair], jobs: int, cure: str = ""
) -> None:
    """Write and verify each binary beside itself, with its hard links and metadata."""
    staged = []
    for binary in binaries:
        first, *links = binary.file.locations
        temporary = transaction.create(first)
        for link in links:
            transaction.link(temporary, link)
        staged.append((binary, temporary))

    def write(item: tuple[Fat | Repair, str]) -> None:
        binary, temporary = item
        with blame(binary.file.path, cure):
            binary.rewrite.write(Image.parse(binary.file.open()), temporary)
            copy_metadata(binary.file.locations[0], binary.file.status, temporary)

    process_map(write, staged, jobs)
