"""The steps that every package front end takes for one host, before it writes anything."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import WarningLog
from kpack_pkg.elf.libraries import Finder
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.split.job import Job
from kpack_pkg.split.plan import reason_for_bridge
from kpack_pkg.split.request import Request
from kpack_pkg.subpackages.manifest import manifest_path
from kpack_pkg.subpackages.package_set import PackageSet, device_packages

_NAMED_RUNTIME = re.compile(r"libamdhip64(?:-|\.so\.)([0-9]+)(?![0-9a-f]*\.so)")


class HostPlan(NamedTuple):
    job: Job
    packages: PackageSet
    bridge_library: str | None  # its path on this machine, if that is needed


def plan_host(request: Request, log: WarningLog, bridge_package: str | None) -> HostPlan:
    """Plan the split, find its packages, and see that something will be able to load them.

    A build's own tools must find the bridge, which `bridge_package` would bring. A front end
    for finished packages runs no such tool, and passes None.
    """
    job = Job(request.checked(), log)
    plan, request = job.plan, job.request
    left_alone = [
        path
        for path, summary in plan.survey.summaries.items()
        if summary.marker and not request.files.selects(path)
    ]
    packages = PackageSet(
        request.name,
        devices=device_packages(plan.devices, request.grouping),
        runtime=request.settings.runtime_relation,
        bridge=plan.uses_bridge,
        left_alone=left_alone,
        is_compressed=request.settings.compression != "none",
    )
    packages = packages._replace(manifest=manifest_path(packages, request.archive_dir))
    if packages.devices:
        _check_runtime(job)
    if plan.uses_bridge and bridge_package:
        return HostPlan(job, packages, _find_bridge(job, bridge_package))
    return HostPlan(job, packages, None)


def _check_runtime(job: Job) -> None:
    verdict, relation = job.plan.runtime, job.request.settings.runtime_depends
    if relation is None:
        if verdict.incapable:
            cure = job.request.cures.runtime
            raise KpackError(f"{verdict.incapable}; let it attach the bridge, or {cure}")
        if verdict.built_in:
            raise KpackError(f"{verdict.built_in}; {job.request.cures.exclude}")
        if verdict.unknown:  # and the packager has turned the bridge off
            job.log.warn(verdict.unknown)
    elif named := _NAMED_RUNTIME.findall(relation):
        for soname in sorted(verdict.sonames):
            _, _, version = soname.partition(".so.")
            if version and version.partition(".")[0] not in named:
                raise KpackError(
                    f"its binaries load {soname}, so '{relation}' is not their runtime, and cannot "
                    "load their archives; build against that runtime, or drop the relation"
                )


def _find_bridge(job: Job, package: str) -> str:
    survey, request = job.plan.survey, job.request
    machine = (survey.fat or survey.split)[0].links.machine
    prefixes = (sys.prefix, os.path.dirname(os.path.dirname(os.path.abspath(sys.argv[0]))))
    beside_us = [f"{prefix}/lib" for prefix in (*prefixes, "/usr/local")]
    library = Finder([request.tree, *request.other_trees, "/"]).find(
        SONAME, machine, after=beside_us
    )
    if library is not None:
        return library
    message = (
        f"{SONAME} is not on this machine; install {package} for the target architecture, "
        "or run 'make -C bridge install' in the source of kpack-pkg"
    )
    if why := reason_for_bridge(request, survey.runtime):
        message = f"{why}. The bridge mends that, but {message}. Or else {request.cures.runtime}"
    raise KpackError(message)
