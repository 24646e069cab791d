"""Turn finished fat packages into split ones."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.base.parallel import thread_map
from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.commands.repack.packages import check_runtime_relation, one_package, package_set
from kpack_pkg.commands.repack.plan import (
    loose_saving,
    plan_splits,
    why_nothing_is_gained,
)
from kpack_pkg.device_code.kept_for_gpus import refuse_unserved
from kpack_pkg.fs.scratch import scratch_folder, writing_in
from kpack_pkg.fs.transaction import session
from kpack_pkg.gpu.option import parse_gpu_processors
from kpack_pkg.install_check.check import check_set
from kpack_pkg.package_files import names
from kpack_pkg.package_files.arguments import expand_changes
from kpack_pkg.package_files.detect import package_kind
from kpack_pkg.package_files.original import (
    NewPackage,
    Original,
    WrittenPackage,
    has_files_of_a_split,
    version_tag,
)
from kpack_pkg.package_files.output_folder import publish, working_in
from kpack_pkg.package_files.unpack import read_package, unpack_original, unpacked
from kpack_pkg.settings import Settings


class Repacked(NamedTuple):
    path: str
    name: str
    size: int
    installed_size: int
    packages: tuple[WrittenPackage, ...]  # the host comes first


class LeftOut(NamedTuple):
    path: str
    reason: str


class RepackOutcome(NamedTuple):
    """The fields are also the keys of `repack --json`."""

    gpus: tuple[str, ...]
    repacked: tuple[Repacked, ...]
    skipped: tuple[LeftOut, ...]
    also_needed: tuple[str, ...]
    loose_saving: int  # the least that naming one GPU would save in loose files
    warnings: tuple[str, ...]


def repack(
    arguments: Sequence[str], output: str, settings: Settings, reporter: Reporter
) -> RepackOutcome:
    """Unpack each package, split it, pack the result and check that.

    With chosen GPUs the result is one package, and without them the set that a build would make.
    Nothing appears in `output` until every package has passed its check.
    """
    log = WarningLog(reporter)
    gpus = parse_gpu_processors(settings.gpu, log)
    tag = version_tag("repack", gpus, settings)
    if settings.bridge == "no" and settings.runtime_depends is None:
        settings = replace(settings, runtime_depends="none")  # this machine's runtime tells nothing
    paths = _package_files(arguments)
    for kind in sorted({package_kind(path) or "" for path in paths}):
        check_runtime_relation(kind, settings)

    repacked, skipped, bridges = [], [], []
    served: set[str] = set()  # the chosen GPUs that some package has code for
    built: set[str] = set()
    total_saving = 0

    def leave_out(path: str, reason: str) -> None:
        log.note(f"{shown(path)} is left out: {reason}")
        skipped.append(LeftOut(path, reason))

    with working_in(output, reporter) as scratch:
        for path in paths:
            with blame(path), writing_in(output), scratch_folder(scratch) as root:
                if reason := _reason_in_header(path, root):
                    leave_out(path, reason)
                    continue
                log.note(f"unpacking {shown(path)}")
                original = unpack_original(path, root, tag)

                plans = plan_splits(original, gpus, settings, log)
                for plan in plans:
                    served.update(plan.job.plan.survey.served)
                    built.update(plan.job.plan.survey.built)
                if has_files_of_a_split(original) or any(p.job.plan.survey.split for p in plans):
                    leave_out(path, "it is split already")
                    continue
                saving = 0 if gpus else loose_saving(original, settings)
                total_saving += saving
                if reason := why_nothing_is_gained(original, plans, saving):
                    leave_out(path, reason)
                    continue
                for plan in plans:
                    with session(root, [], log) as transaction:
                        plan.job.stage(transaction)

                log.note(f"packing and checking {original.name}")
                packages = one_package(original, plans) if gpus else package_set(original, plans)
                written = _write(original, packages, scratch, settings.workers)
                _check(written, scratch, log)
            size = os.path.getsize(path)
            repacked.append(Repacked(path, original.name, size, original.installed_size, written))
            if any(plan.packages.bridge for plan in plans):
                bridges.append(names.DEBIAN_BRIDGE if original.kind == "deb" else names.RPM_BRIDGE)

        refuse_unserved(gpus, served, built)
        repacked = [_publish(result, output, paths, log) for result in repacked]
    return RepackOutcome(
        gpus=gpus,
        repacked=tuple(repacked),
        skipped=tuple(skipped),
        also_needed=tuple(dict.fromkeys(bridges)),
        loose_saving=total_saving,
        warnings=tuple(log.warnings),
    )


def _package_files(arguments: Sequence[str]) -> list[str]:
    """List each package once, with those of a .changes file in its place."""
    paths: dict[str, str] = {}  # by real path
    for argument in arguments:
        for path in expand_changes(argument, with_debug=True):
            if package_kind(path) not in ("deb", "rpm"):
                raise KpackError(
                    f"{shown(path)}: it is no .deb, .rpm or .changes; "
                    "for a wheel, a file or a tree, use prune"
                )
            paths.setdefault(os.path.realpath(path), path)
    return list(paths.values())


def _reason_in_header(path: str, root: str) -> str | None:
    """Say why a package is left out, if that shows before it is unpacked."""
    package, _ = read_package(path, root, is_fresh=True)
    if package.is_debug:
        return "it is a debug package"
    if path.endswith(".udeb"):
        return "the installer's packages cannot depend on ordinary ones"
    return None


def _write(
    original: Original, packages: Sequence[NewPackage], folder: str, workers: int
) -> tuple[WrittenPackage, ...]:
    with closing(thread_map(partial(original.write, folder=folder), packages, workers)) as written:
        return tuple(written)


def _check(written: Sequence[WrittenPackage], folder: str, log: WarningLog) -> None:
    """Read the new packages back with the distribution's own tools, and check them as a set."""
    paths = [package.path for package in written]
    with unpacked(paths, folder=folder, are_fresh=True) as packages:
        findings = check_set(packages, log).findings
    if findings:
        raise KpackError(f"its new packages would be faulty: {findings[0]}")


def _publish(result: Repacked, output: str, inputs: Sequence[str], log: WarningLog) -> Repacked:
    places = publish([package.path for package in result.packages], output, inputs, log)
    packages = (package._replace(path=place) for package, place in zip(result.packages, places))
    return result._replace(packages=tuple(packages))
