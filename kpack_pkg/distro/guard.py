"""The runtime guard as package builds apply it: will anything be able to load the archives?"""

from __future__ import annotations

import os
import re
import sys

from kpack_pkg.elf.libraries import Finder
from kpack_pkg.errors import KpackError
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.ops.offload.engine import Job

NO_RELATION = "none"
_NAMED_RUNTIME = re.compile(r"libamdhip64(?:-|\.so\.)([0-9]+)(?![0-9a-f]*\.so)")


def bridge_mode(setting: str, answer: str | None) -> str:
    """`answer` is the packager's: a relation, NO_RELATION, or None if they gave none."""
    return "no" if setting == "auto" and answer is not None else setting


def relation_of(answer: str | None) -> str | None:
    return None if answer is None or answer.lower() == NO_RELATION else answer


def check_runtime(job: Job, answer: str | None, cure: str) -> None:
    verdict = job.plan.runtime
    if answer is None and verdict.incapable:
        raise KpackError(f"{verdict.incapable}; let it attach the bridge, or {cure}")
    if answer is None and verdict.unknown:
        job.log.warn(verdict.unknown)
    named = _NAMED_RUNTIME.findall(answer or "")
    for soname in sorted(verdict.sonames) if named else ():
        _, _, version = soname.partition(".so.")
        if version and version.partition(".")[0] not in named:
            raise KpackError(
                f"its binaries load {soname}, so '{answer}' is not their runtime, and cannot "
                "load their archives; build against that runtime, or drop the relation"
            )


def find_bridge(job: Job, package: str, cure: str) -> str | None:
    """The library's path, if the binaries will need it. The packaging tools must find it too."""
    plan, request = job.plan, job.request
    if not plan.uses_bridge:
        return None
    machine = [*(i.links for i in plan.survey.fat), *(i.links for i in plan.survey.split)][
        0
    ].machine
    prefixes = (sys.prefix, os.path.dirname(os.path.dirname(os.path.abspath(sys.argv[0]))))
    beside_us = [f"{prefix}/lib" for prefix in (*prefixes, "/usr/local")]
    found = Finder([request.tree, *request.siblings, "/"]).find(SONAME, machine, after=beside_us)
    if found is None:
        why = plan.survey.runtime.incapable if request.bridge == "auto" else None
        raise KpackError(
            (f"{why}. The bridge mends that, but " if why else "")
            + f"{SONAME} is not on this machine; install {package} for the target architecture, "
            "or run 'make -C bridge install' in the source of kpack-pkg"
            + (f". Or else {cure}" if why else "")
        )
    return found
