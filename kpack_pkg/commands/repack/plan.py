"""Plan the split of an unpacked package, and tell whether it is worth making."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from kpack_pkg.base.errors import Cures, shown
from kpack_pkg.base.reporter import WarningLog
from kpack_pkg.commands.repack.prefixes import Prefix, find_prefixes
from kpack_pkg.device_code.loose_files import KernelSet, LooseRules
from kpack_pkg.fs.file_filter import FileFilter, pieces
from kpack_pkg.gpu.groups import Grouping, parse_groups
from kpack_pkg.gpu.targets import is_real_processor
from kpack_pkg.package_files.original import Original
from kpack_pkg.settings import Settings
from kpack_pkg.split.keep_gpus import loose_files_by_set
from kpack_pkg.split.request import Request
from kpack_pkg.subpackages.plan import HostPlan, plan_host

_CURES = Cures(
    too_large="pass --compression none, or fewer GPUs with --gpu",
    runtime="pass --runtime-depends with a runtime that can, or with none",
)


def plan_splits(
    original: Original, gpus: Sequence[str], settings: Settings, log: WarningLog
) -> list[HostPlan]:
    """Plan one split for each prefix that the package has binaries in. Mostly there is one."""
    log = WarningLog(log, f"{original.name}: ")
    if not gpus:
        # The original and its next version own the loose files' paths, and know nothing of device
        # packages. If those took the paths, dpkg would lose files and dnf would refuse to upgrade.
        settings = replace(settings, loose_files=False, loose_pattern=())
    prefixes = find_prefixes(original)
    binaries = {path for prefix in prefixes for path in prefix.binaries}
    if settings.archive_dir is not None:
        _warn_of_lost_relocation(original, binaries, settings.archive_dir, log)
        prefixes = [Prefix(sorted(binaries), settings.archive_dir)]
    elif not gpus:
        prefixes = prefixes[:1]
        for path in sorted(binaries.difference(prefixes[0].binaries)):
            log.warn(
                f"{shown(path)}: it stays fat, since a set has its archives in one prefix and this "
                "lies in another; pass --gpu, or name one folder for all with --archive-dir"
            )

    plans = []
    for prefix in prefixes:
        own_settings = replace(settings, archive_dir=prefix.archive_dir)
        request = _request(original, gpus, own_settings, binaries.difference(prefix.binaries))
        plans.append(plan_host(request, log, bridge_package=None))
    return plans


def _request(
    original: Original, gpus: Sequence[str], settings: Settings, left_alone: Collection[str] = ()
) -> Request:
    untouched = dict.fromkeys([*original.config_files, *left_alone], False)
    return Request(
        original.root,
        original.name,
        settings,
        libdir=original.libdir,
        version=original.new_version,
        files=FileFilter(pieces(settings.exclude, "./"), decided=untouched),
        grouping=Grouping(parse_groups(settings.group)),
        only=gpus,
        cures=_CURES,
    )


def _warn_of_lost_relocation(
    original: Original, binaries: Collection[str], archive_dir: str, log: WarningLog
) -> None:
    folder = os.path.normpath(archive_dir.lstrip("/"))
    for prefix in original.prefixes:
        has_binaries = any(path.startswith(f"{prefix}/") for path in binaries)
        if has_binaries and not f"{folder}/".startswith(f"{prefix}/"):
            log.warn(
                f"its binaries will find no code if /{shown(prefix)} is relocated, since "
                "--archive-dir lies outside it; leave that option out"
            )


def why_nothing_is_gained(
    original: Original, plans: Sequence[HostPlan], loose_bytes: int
) -> str | None:
    """Say why repacking would gain nothing, or return None. `loose_bytes` is its loose_saving."""
    surveys = [plan.job.plan.survey for plan in plans]
    has_code = any(survey.built for survey in surveys)  # known only where GPUs were chosen
    if has_code and not any(survey.served for survey in surveys):
        return "it has no code for any GPU that is kept"
    if any(survey.fat or survey.unneeded for survey in surveys):
        return None
    if loose_bytes:
        return "it has only loose kernel files, and only --gpu removes any of those"
    has_loose_files = any(map(LooseRules().owner, original.paths))
    if has_code or has_loose_files or any(survey.skipped for survey in surveys):
        return "it has no device code to move"
    return "it has no device code"


def loose_saving(original: Original, settings: Settings) -> int:
    """Return the bytes of loose files that `--gpu` would drop for the GPU that needs the most."""
    request = _request(original, (), settings)
    loose = loose_files_by_set(request)
    sizes: Counter[KernelSet] = Counter()
    for path, kernel_set in loose.sets.items():
        sizes[kernel_set] += os.lstat(path).st_size
    processors = {kernel_set.owner for kernel_set in sizes if is_real_processor(kernel_set.owner)}
    kept = (sum(sizes[opened] for opened in loose.opened_by([name])) for name in processors)
    total = sum(sizes.values())
    return total - max(kept, default=total)
