"""A run from end to end: lock, survey, plan, write, verify, commit."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.base.parallel import process_map
from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.device_code.loose_files import gpu_folders
from kpack_pkg.device_code.packer import Digests, NewArchive, write_archives
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.rewrite import Rewrite
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs.transaction import Transaction, session
from kpack_pkg.fs.tree import refuse_symlinks
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.hip.rewrite import plan_offload, plan_repair
from kpack_pkg.hip.wrappers import MARKER_SECTION, find_wrappers
from kpack_pkg.split.debug_archives import find_debug
from kpack_pkg.split.earlier_run import old_archives
from kpack_pkg.split.keep_gpus import keep_chosen_gpus
from kpack_pkg.split.missing_loose import missing_loose_files
from kpack_pkg.split.outcome import Outcome, describe
from kpack_pkg.split.plan import BinaryChange, make_plan, reason_for_bridge
from kpack_pkg.split.request import Request
from kpack_pkg.split.shards import add_shards
from kpack_pkg.split.survey import survey
from kpack_pkg.split.write_binaries import stage_binaries


class Job:
    """A planned run on locked trees. A front end may look at it, and refuse, before `stage`."""

    def __init__(self, request: Request, log: WarningLog) -> None:
        self.request, self.log = request, log
        surveyed = add_shards(request, survey(request))
        surveyed = keep_chosen_gpus(request, surveyed)
        surveyed = find_debug(request, surveyed)
        self.plan = plan = make_plan(request, surveyed)
        lay_out = partial(_lay_out, cure=request.cures.exclude)
        self._rewrites = process_map(lay_out, plan.changes, request.settings.workers)
        for device in plan.devices.values():
            for path in filter(None, {device.archive, *map(os.path.dirname, device.loose)}):
                refuse_symlinks(request.device_root(device.processor), path)
            if device.debug_archive:
                suffix = request.grouping.suffix(device.processor)
                refuse_symlinks(request.debug_root(suffix), device.debug_archive)
        for skipped in plan.survey.skipped:
            tell = log.warn if skipped.is_warning else log.note
            tell(f"{shown(skipped.file.path)}: left as it is: {skipped.reason}")
        for message in (*plan.warnings, *missing_loose_files(request, surveyed)):
            log.warn(message)

    def outcome(self, written: bool) -> Outcome:
        return describe(self.plan, self._rewrites, list(self.log.warnings), written)

    def location(self, path: str) -> str:
        """Return where one of the devices' loose files is, before `stage`."""
        if path in self.plan.loose:
            return os.path.join(self.plan.survey.imported.get(path, self.request.tree), path)
        return os.path.join(self.request.device_root(self.plan.destinations[path]), path)

    def stage(self, transaction: Transaction, redirects: Mapping[str, str] | None = None) -> None:
        """Write and verify everything. Archives come first, so a binary never lacks its code.

        `redirects` gives some paths of the tree another root to go to than the plan does.
        """
        plan, request = self.plan, self.request
        digests = self._stage_archives(transaction) if plan.archives else {}
        binaries = []
        for change, rewrite in zip(plan.changes, self._rewrites):
            if change.marker:
                marker = _with_digests(change.marker, digests).encode()
                rewrite = rewrite.refilled(MARKER_SECTION, marker)
            binaries.append((change.file, rewrite))
        stage_binaries(transaction, binaries, request.settings.workers, request.cures.exclude)
        roots = dict.fromkeys(plan.survey.imported, request.tree)
        roots.update(
            (path, request.device_root(destination)) for path, destination in plan.loose.items()
        )
        self._move_files(transaction, {**roots, **(redirects or {})})
        for path in plan.survey.leftovers:
            transaction.remove(path)

    def _stage_archives(self, transaction: Transaction) -> Digests:
        plan, request = self.plan, self.request
        outputs = []
        for contents in plan.archives:
            temporary = transaction.create(request.archive_path(contents.processor))
            outputs.append(
                NewArchive(contents, request.archive_name(contents.processor), temporary)
            )
        for contents in plan.debug_archives:
            temporary = transaction.create(request.debug_path(contents.processor))
            name = request.debug_name(contents.processor)
            outputs.append(NewArchive(contents, name, temporary, is_debug=True))
        digests = write_archives(
            outputs, request.name, request.settings, request.cures, self.log, request.build_root
        )
        old = plan.survey.old_archives
        sources = [entry.file for entry in plan.survey.fat] + [entry.file for entry in old.values()]
        sources += (source.file for contents in plan.archives for source in contents.objects)
        newest = max(file.status.st_mtime_ns for file in sources)  # and not the clock's time
        for output in outputs:
            os.chmod(output.temporary, 0o644)
            os.utime(output.temporary, ns=(newest, newest))
        for processor in sorted(old.keys() - {contents.processor for contents in plan.archives}):
            transaction.remove(request.archive_path(processor))  # it served only rebuilt binaries
        written = {contents.processor for contents in plan.debug_archives}
        for processor in sorted(plan.survey.old_debug_archives.keys() - written):
            transaction.remove(request.debug_path(processor))
        self._refuse_lost_update()
        for entry, _ in plan.survey.earlier:
            if _with_digests(entry.marker, digests) != entry.marker:
                raise KpackError(
                    f"{shown(entry.file.path)}: the code that its archives hold is not the code "
                    f"that it was built with; {request.cures.reinstall}"
                )
        return digests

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

    def _move_files(self, transaction: Transaction, roots: Mapping[str, str]) -> None:
        tree, imported = self.request.tree, self.plan.survey.imported
        emptied: set[str] = set()
        for path, root in roots.items():
            source, target = os.path.join(imported.get(path, tree), path), os.path.join(root, path)
            if path in imported:
                transaction.copy(source, target)
            elif root != tree:
                transaction.link(source, target)
                transaction.remove(source)
                emptied.update(gpu_folders(path) if path in self.plan.loose else ())
        for folder in sorted(emptied):
            transaction.prune(os.path.join(tree, folder))


def _with_digests(marker: Marker, digests: Digests) -> Marker:
    name = marker.kernel_name
    return marker._replace(digests={p: digests.get(p, {}).get(name, "") for p in marker.digests})


def _lay_out(change: BinaryChange, cure: str) -> Rewrite:
    with blame(change.file.path, cure):
        image = Image.parse(change.file.open())
        if change.marker is None:
            return plan_repair(image, change.attach)
        return plan_offload(image, change.marker.encode(), find_wrappers(image), change.attach)


def _tell_about_runtime(job: Job) -> None:
    if reason := reason_for_bridge(job.request, job.plan.survey.runtime):
        job.log.note(
            f"{reason}; so the bridge is attached, and the binaries need {SONAME} wherever they "
            "run (--no-bridge leaves it off)"
        )
    runtime = job.plan.runtime
    if doubt := runtime.incapable or runtime.unknown:
        job.log.warn(f"{doubt}; --bridge makes it load its code on any runtime")
    if runtime.is_built_in_real and job.request.bridge != "no":
        raise KpackError(f"{runtime.built_in}; {job.request.cures.exclude}")
    if runtime.built_in:
        job.log.warn(f"{runtime.built_in}; {job.request.cures.exclude}")


def offload(request: Request, reporter: Reporter, dry_run: bool = False) -> Outcome:
    """Split a tree outside a package build."""
    request = request.checked()
    outside = [] if request.device_prefix is None else [request.device_prefix]
    with session(request.tree, outside, reporter, dry_run) as transaction:
        job = Job(request, WarningLog(reporter))
        for message in job.plan.survey.patterns.unused.values():
            job.log.warn(message)
        _tell_about_runtime(job)
        if not dry_run:
            job.stage(transaction)
    return job.outcome(written=not dry_run)
