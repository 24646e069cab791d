"""The runtime guard as package builds apply it."""

from __future__ import annotations

from kpack_pkg.errors import KpackError
from kpack_pkg.ops.offload.engine import Job

NO_RELATION = "none"


def check_runtime(job: Job, answer: str | None, cure: str) -> None:
    """`answer` is the packager's: a relation, NO_RELATION, or None if they gave none."""
    if answer is not None:
        return
    verdict = job.plan.survey.runtime
    if verdict.incapable:
        raise KpackError(f"{verdict.incapable}; {cure}")
    if verdict.unknown:
        job.log.warn(verdict.unknown)


def relation_of(answer: str | None) -> list[str]:
    return [] if answer is None or answer.lower() == NO_RELATION else [answer]
