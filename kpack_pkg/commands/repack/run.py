"""Unpack each package, split it, pack the parts, and check them. They appear only at the end."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kpack_pkg.base.errors import Cures, KpackError, blame, shown
from kpack_pkg.base.parallel import thread_map
from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.commands.repack.contents import (
    Original,
    WrittenPackage,
    move_loose_files,
    new_packages,
)
from kpack_pkg.device_code.kept_for_gpus import refuse_unserved
from kpack_pkg.fs.file_filter import FileFilter, pieces
from kpack_pkg.fs.locks import locked
from kpack_pkg.fs.scratch import scratch_folder, writing_in
from kpack_pkg.fs.transaction import session
from kpack_pkg.gpu.groups import Grouping, parse_groups
from kpack_pkg.gpu.option import parse_gpu_processors
from kpack_pkg.install_check.check import check_set
from kpack_pkg.package_files.detect import package_kind
from kpack_pkg.package_files.roles import host_of, offers_a_choice
from kpack_pkg.package_files.unpack import read_package, unpacked
from kpack_pkg.settings import Settings
from kpack_pkg.split.request import Request
from kpack_pkg.subpackages.plan import HostPlan, plan_host

_CURES = Cures(
    too_large="pass --compression none, or fewer GPUs with --gpu",
    runtime="pass --runtime-depends with a runtime that can, or with none",
)


class Repacked(NamedTuple):
    path: str
    name: str
    size: int
    installed_size: int
    packages: tuple[WrittenPackage, ...]


class LeftOut(NamedTuple):
    path: str
    reason: str


class RepackOutcome(NamedTuple):
    """The fields are also the keys of `repack --json`."""

    gpus: tuple[str, ...]
    repacked: tuple[Repacked, ...]
    skipped: tuple[LeftOut, ...]
    also_needed: tuple[str, ...]
    warnings: tuple[str, ...]


def repack(
    paths: Sequence[str], output: str, settings: Settings, reporter: Reporter
) -> RepackOutcome:
    if settings.bridge == "no" and settings.runtime_depends is None:
        settings = replace(settings, runtime_depends="none")  # this machine's runtime tells nothing
    run = _Run(settings, WarningLog(reporter))
    files = list(_package_files(paths))
    with locked([], reporter, make=[os.path.abspath(output)]), scratch_folder(output) as scratch:
        for path in files:
            with blame(path), writing_in(output):
                run.add(path, scratch)
        refuse_unserved(run.processors, run.served, run.built)
        repacked = [_published(item, output) for item in run.repacked]
    return RepackOutcome(
        gpus=run.processors,
        repacked=tuple(repacked),
        skipped=tuple(run.skipped),
        also_needed=tuple(run.also_needed),
        warnings=tuple(run.log.warnings),
    )


def _package_files(paths: Sequence[str]) -> Iterator[str]:
    found: dict[str, str] = {}
    for path in paths:
        with blame(path):
            os.stat(path)
        kind, files = package_kind(path), [path]
        if kind is None:
            raise KpackError(
                f"{shown(path)}: it is no .deb, .rpm or .changes; for a tree, use prune"
            )
        if kind == "changes":
            from kpack_pkg.package_files.deb.read import listed_in

            files = listed_in(path, with_debug=True)
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return iter(found.values())


def _published(item: Repacked, output: str) -> Repacked:
    packages = []
    for package in item.packages:
        place = os.path.join(os.path.abspath(output), os.path.basename(package.path))
        with blame(place):
            os.rename(package.path, place)
        packages.append(package._replace(path=place))
    return item._replace(packages=tuple(packages))


class _Run:
    def __init__(self, settings: Settings, log: WarningLog) -> None:
        self.settings, self.log = settings, log
        self.processors = parse_gpu_processors(settings.gpu, log)
        self.repacked: list[Repacked] = []
        self.skipped: list[LeftOut] = []
        self.also_needed: dict[str, None] = {}
        self.served: set[str] = set()
        self.built: set[str] = set()

    def add(self, path: str, folder: str) -> None:
        """The new packages go into `folder`."""
        with scratch_folder(folder) as root:
            if reason := _reason_by_its_header(path, root):
                return self._leave_out(path, reason)
            self.log.note(f"unpacking {shown(path)}")
            original = _unpacked(path, root, self.settings)
            plan = self._split(original)
            if reason := _reason_by_its_files(plan):
                return self._leave_out(path, reason)
            written = self._pack(original, plan, folder)
        self.log.note(f"checking the new packages of {original.name}")
        _check(written, folder, self.log)
        item = Repacked(
            path=path,
            name=original.name,
            size=os.path.getsize(path),
            installed_size=original.installed_size,
            packages=written,
        )
        self.repacked.append(item)

    def _leave_out(self, path: str, reason: str) -> None:
        self.log.note(f"{shown(path)} is left out: {reason}")
        self.skipped.append(LeftOut(path, reason))

    def _split(self, original: Original) -> HostPlan:
        settings = self.settings
        files = FileFilter(
            pieces(settings.exclude, "./"), decided=dict.fromkeys(original.fixed, False)
        )
        request = Request(
            original.root,
            original.name,
            settings,
            libdir=original.libdir,
            debug_tag=original.debug_tag,
            files=files,
            grouping=Grouping(parse_groups(settings.group)),
            only=self.processors,
            cures=_CURES,
        )
        plan = plan_host(request, WarningLog(self.log, f"{original.name}: "), bridge_package=None)
        self.served.update(plan.job.plan.survey.served)
        self.built.update(plan.job.plan.survey.built)
        return plan

    def _pack(self, original: Original, plan: HostPlan, folder: str) -> tuple[WrittenPackage, ...]:
        with session(original.root, [], self.log) as transaction:
            plan.job.stage(transaction)
        packages, moved = move_loose_files(plan.packages, plan.job)
        wanted = new_packages(original, packages, moved, set(plan.job.plan.survey.unneeded))
        self.also_needed.update(dict.fromkeys(original.also_needed(packages)))
        self.log.note(f"packing {len(wanted)} packages for {original.name}")
        write = partial(original.write, packages=packages, folder=folder)
        try:
            with closing(thread_map(write, wanted, self.settings.workers)) as written:
                return tuple(written)
        except FileExistsError:
            raise KpackError(
                "another of the packages has the same name, version and architecture; name only one"
            ) from None


def _unpacked(path: str, root: str, settings: Settings) -> Original:
    if package_kind(path) == "deb":
        from kpack_pkg.commands.repack.deb import OriginalDeb

        return OriginalDeb(path, root, settings)
    from kpack_pkg.commands.repack.rpm import OriginalRpm

    return OriginalRpm(path, root)


def _reason_by_its_header(path: str, root: str) -> str | None:
    package, _ = read_package(path, root, is_fresh=True)
    if package.is_debug:
        return "it is a debug package"
    if path.endswith(".udeb"):
        return "the installer's packages cannot depend on ordinary ones"
    return "it is split already" if host_of(package) or offers_a_choice(package) else None


def _reason_by_its_files(plan: HostPlan) -> str | None:
    survey = plan.job.plan.survey
    if survey.split or survey.old_archives:
        return "it is split already"
    if plan.job.request.only and survey.built and not survey.served:
        return "it has no code for any GPU that is kept"
    if not (plan.packages.devices or survey.unneeded):
        has_code = survey.skipped or survey.built
        return "it has no device code to move" if has_code else "it has no device code"
    return None


def _check(written: Sequence[WrittenPackage], folder: str, log: WarningLog) -> None:
    """The files are read back with the distribution's own tools."""
    with unpacked([item.path for item in written], folder=folder, are_fresh=True) as packages:
        findings = check_set(packages, log).findings
    if findings:
        raise KpackError(f"its new packages would be faulty: {findings[0]}")
