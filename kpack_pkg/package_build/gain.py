"""Work out what a split gained, from the sizes of the finished packages."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from kpack_pkg.gpu.groups import ALL
from kpack_pkg.package_build.record import Record
from kpack_pkg.split.job import Job
from kpack_pkg.subpackages.package_set import PackageSet

WORTHWHILE_BYTES = 1_000_000  # less does not repay an archive for more packages


class Gain(NamedTuple):
    """The sizes are those of the installed files, without debug packages."""

    host: str
    new_packages: int
    fat: int
    every_gpu: int
    one_gpu_least: int
    one_gpu_most: int

    @property
    def best_saving(self) -> int:
        return self.fat - self.one_gpu_least


def removed_bytes(job: Job, earlier: Record | None) -> int | None:
    """Return how much smaller than the fat package the host will be once `job` is done.

    `earlier` is from a former call on this host, in the same build.
    """
    survey = job.plan.survey
    removed = earlier.removed_bytes if earlier else None
    if removed is None and survey.earlier:
        return None  # the binaries came split, so their fat size is not known
    removed = removed or 0
    for binary, result in zip(survey.fat, job.outcome(written=False).binaries):
        # One fat build would have had the shards' code too, stored as the tree's own is.
        sources = {source for objects in binary.code for source in objects.values()}
        all_code = sum(source.size for source in sources)
        tree_code = sum(source.size for source in sources if source.file == binary.file)
        removed += (result.original_size - result.new_size) * all_code // max(tree_code, 1)
    counted = set(earlier.packages.loose if earlier else ())  # RPM's stay in the build root
    moving = (job.location(path) for path in job.plan.loose if path not in counted)
    return removed + sum(os.path.getsize(path) for path in moving if not os.path.islink(path))


def gain_of(record: Record, sizes: Mapping[str, int]) -> Gain | None:
    """Return the gain of a host that this build split. `sizes` has each package's, by name."""
    packages = record.packages
    if record.removed_bytes is None or not packages.devices:
        return None

    def size_with(suffixes: set[str]) -> int:
        return sizes[record.host] + sum(sizes[packages.name(suffix)] for suffix in suffixes)

    one_gpu = [size_with(_installed_with(packages, suffix)) for suffix in packages.devices]
    return Gain(
        host=record.host,
        new_packages=len(packages.suffixes),
        fat=sizes[record.host] + record.removed_bytes,
        every_gpu=size_with(set(packages.devices)),
        one_gpu_least=min(one_gpu),
        one_gpu_most=max(one_gpu),
    )


def _installed_with(packages: PackageSet, suffix: str) -> set[str]:
    """Return this device package and those that it depends on, directly or not."""
    installed, queue = set(), [suffix]
    while queue:
        current = queue.pop()
        if current not in installed:
            installed.add(current)
            queue += packages.devices if current == ALL else packages.devices[current].needs
    return installed
