"""Patterns that match nothing, or everything, and so were probably mistyped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.device_code.loose_files import named_in
from kpack_pkg.fs.file_filter import glob_matcher
from kpack_pkg.split.examine import ElfSummary
from kpack_pkg.split.request import Request


class PatternReport(NamedTuple):
    """What the patterns matched in one tree. dh_kpack warns only of those that no package used."""

    unused: dict[tuple[str, str], str]  # (kind, text) -> warning
    used: set[tuple[str, str]]
    too_broad: list[str]


def report_on_patterns(
    request: Request, files: Sequence[str], summaries: Mapping[str, ElfSummary]
) -> PatternReport:
    report = PatternReport({}, set(), [])
    selection, rules = request.files, request.loose

    def note(kind: str, text: str, fault: str | None) -> None:
        if fault:
            report.unused[kind, text] = f"the {kind} '{text}' {fault}"
        else:
            report.used.add((kind, text))

    for kind, patterns in (("exclude", selection.excludes), ("include", selection.includes)):
        for text, matches in patterns:
            note(kind, text, None if any(map(matches, files)) else "matches no file")
    if selection.excludes:
        code = [p for p in files if (p in summaries and summaries[p].is_hip) or rules.owner(p)]
        report.too_broad.extend(
            f"the exclude '{text}' matches every file with device code, so nothing is split"
            for text, matches in selection.excludes
            if code and all(map(matches, code))
        )
    for text in rules.patterns:
        matched = list(filter(glob_matcher([text]).match, files))
        fault = "moves nothing: no path that it matches names one processor"
        if not any(map(named_in, matched)):
            note("loose pattern", text, fault if matched else "matches no file")
            continue
        note("loose pattern", text, None)
        if len(matched) == len(files) and not all(map(named_in, matched)):
            report.too_broad.append(f"the loose pattern '{text}' matches every file")
    return report
