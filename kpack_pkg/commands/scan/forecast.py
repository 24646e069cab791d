"""What a package build's split, with its default settings, would save a machine with one GPU."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.commands.scan.report import FileReport
from kpack_pkg.commands.scan.totals import totals
from kpack_pkg.device_code.loose_files import LooseRules
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.gpu.choice import own_processors
from kpack_pkg.gpu.targets import sort_names


class LooseFile(NamedTuple):
    processor: str
    size: int


class Forecast(NamedTuple):
    whole: int  # the size of the files that hold device code, and of the loose files
    shed: dict[str, int]  # by processor


def loose_files(path: str) -> Iterator[tuple[str, LooseFile]]:
    """Yield the loose files, found by their names as in a split. Many hold no code to scan."""
    rules, names = LooseRules(), [path]
    if os.path.isdir(path):
        names = [os.path.join(path, name) for name in list_tree(path).files]
    for name in names:
        if processor := rules.processor(os.path.abspath(name)):
            yield name, LooseFile(processor, os.path.getsize(name))


def forecast(reports: Sequence[FileReport], loose: Mapping[str, LooseFile]) -> Forecast:
    now: Counter[str] = Counter()  # what each processor's files take
    then: Counter[str] = Counter()
    for processor, size in loose.values():
        now[processor] += size
        then[processor] += size
    others = [report for report in reports if report.path not in loose]
    for report in others:
        # A split leaves the code in any other kind of file where it is.
        if report.format not in ("elf", "kpack-archive"):
            continue
        for (target, kind), total in totals([report]).items():
            if kind != "amdgpu" or target == "-":
                continue
            processor, stored = target.split(":")[0], round(total.stored)
            now[processor] += stored
            if report.format == "elf":
                stored = round((total.decoded - (total.debug or 0)) * report.sample.ratio)
            then[processor] += stored
    everything = sum(now.values())
    shed = {
        name: everything - sum(then[needed] for needed in own_processors(name, then))
        for name in sort_names(now)
    }
    whole = sum(report.size for report in others) + sum(file.size for file in loose.values())
    return Forecast(whole, shed)
