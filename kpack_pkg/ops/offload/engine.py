"""A run from end to end: lock, survey, plan, write, verify, commit."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from kpack_pkg.elf.image import Image
from kpack_pkg.elf.rewrite import Rewrite
from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.fs.transaction import Transaction, locked, recover
from kpack_pkg.fs.tree import refuse_symlinks
from kpack_pkg.hip.rewrite import plan_offload, plan_repair
from kpack_pkg.hip.wrappers import find_wrappers
from kpack_pkg.ops.binaries import stage_binaries
from kpack_pkg.ops.offload.existing import old_archives
from kpack_pkg.ops.offload.outcome import Outcome, describe
from kpack_pkg.ops.offload.plan import Change, make_plan
from kpack_pkg.ops.offload.request import Request
from kpack_pkg.ops.offload.survey import survey
from kpack_pkg.parallel import process_map
from kpack_pkg.reporter import Reporter, WarningLog
from kpack_pkg.store.loose import own_folders
from kpack_pkg.store.packer import Output, Packing, write_archives


class Job:
    """A planned run on locked trees. A front end may look at it, and refuse, before `stage`."""

    def __init__(self, request: Request, log: WarningLog) -> None:
        self.request, self.log = request, log
        self.plan = plan = make_plan(request, survey(request))
        lay_out = partial(_lay_out, cure=request.cures.exclude)
        self._rewrites = process_map(lay_out, plan.changes, request.tuning.jobs)
        for device in plan.devices.values():
            for path in filter(None, (device.archive, *map(os.path.dirname, device.loose))):
                refuse_symlinks(request.device_root(device.processor), path)
        for item in plan.survey.skipped:
            tell = log.warn if item.is_warning else log.note
            tell(f"{shown(item.file.path)}: left as it is: {item.reason}")
        for message in plan.warnings:
            log.warn(message)

    def outcome(self, written: bool) -> Outcome:
        return describe(self.plan, self._rewrites, list(self.log.warnings), written)

    def stage(self, transaction: Transaction) -> None:
        """Write and verify everything. Archives come first, so a binary never lacks its code."""
        plan, request = self.plan, self.request
        if plan.archives:
            self._stage_archives(transaction)
        binaries = [(change.file, new) for change, new in zip(plan.changes, self._rewrites)]
        stage_binaries(transaction, binaries, request.tuning.jobs, request.cures.exclude)
        if request.device_prefix is not None:
            self._move_loose_files(transaction)

    def _stage_archives(self, transaction: Transaction) -> None:
        plan, request, tuning = self.plan, self.request, self.request.tuning
        outputs = [
            Output(
                contents,
                request.archive_name(contents.processor),
                transaction.create(request.archive_path(contents.processor)),
            )
            for contents in plan.archives
        ]
        packing = Packing(
            request.name,
            tuning.compression,
            tuning.level,
            tuning.jobs,
            request.build_root,
            request.cures.exclude,
            request.cures.too_large,
        )
        write_archives(outputs, packing, self.log)
        old = plan.survey.old_archives
        sources = [item.file for item in plan.survey.fat] + [item.file for item in old.values()]
        newest = max(file.status.st_mtime_ns for file in sources)  # and not the clock's time
        for output in outputs:
            os.chmod(output.temporary, 0o644)
            os.utime(output.temporary, ns=(newest, newest))
        for processor in sorted(old.keys() - {contents.processor for contents in plan.archives}):
            transaction.remove(request.archive_path(processor))  # it served only rebuilt binaries
        self._refuse_lost_update()

    def _refuse_lost_update(self) -> None:
        then, now = (
            {processor: old.file.version for processor, old in archives.items()}
            for archives in (self.plan.survey.old_archives, old_archives(self.request))
        )
        if now != then:
            raise KpackError(
                f"another program changed the archives of {self.request.name} during the run; "
                "run again"
            )

    def _move_loose_files(self, transaction: Transaction) -> None:
        request = self.request
        emptied = set()
        for path, processor in self.plan.survey.loose.items():
            source = os.path.join(request.tree, path)
            transaction.link(source, os.path.join(request.device_root(processor), path))
            transaction.remove(source)
            emptied.update(own_folders(path, processor))
        for folder in sorted(emptied):
            transaction.prune(os.path.join(request.tree, folder))


def _lay_out(change: Change, cure: str) -> Rewrite:
    with blame(change.file.path, cure):
        image = Image.parse(change.file.open())
        if change.marker is None:
            return plan_repair(image)
        return plan_offload(image, change.marker.encode(), find_wrappers(image))


@contextmanager
def prepare(request: Request, reporter: Reporter, dry_run: bool = False) -> Iterator[Job]:
    request = request.checked()
    with locked(request.tree, reporter, shared=dry_run):
        if not dry_run:
            recover(request.tree, request.outside, reporter)
        yield Job(request, WarningLog(reporter))


def run(job: Job) -> Outcome:
    with Transaction(job.request.tree, job.request.outside) as transaction:
        job.stage(transaction)
    return job.outcome(written=True)


def offload(request: Request, reporter: Reporter, dry_run: bool = False) -> Outcome:
    """The job outside a package build, where the runtime guard only warns."""
    with prepare(request, reporter, dry_run) as job:
        for message in filter(None, job.plan.survey.runtime):
            job.log.warn(message)
        return job.outcome(written=False) if dry_run else run(job)
