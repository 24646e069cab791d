"""Work out everything that a run will do. It is pure: the survey is all that it sees."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.device_code.contents import ArchiveContents, plan_archives
from kpack_pkg.device_code.per_processor import ProcessorFiles, place_loose_files, plan_devices
from kpack_pkg.device_code.routing import unknown_processors
from kpack_pkg.device_code.sources import Code
from kpack_pkg.formats.archive import Row
from kpack_pkg.formats.marker import DIGEST_DIGITS, PLACEHOLDER, Marker, split_key
from kpack_pkg.fs.tree import File
from kpack_pkg.gpu.groups import doubts_about_groups
from kpack_pkg.gpu.targets import Target, sort_names
from kpack_pkg.hip.runtime import RuntimeCheck
from kpack_pkg.split.debug_archives import plan_debug_archives, stored_code
from kpack_pkg.split.earlier_run import is_ours
from kpack_pkg.split.examine import FatBinary, SplitBinary
from kpack_pkg.split.request import Request
from kpack_pkg.split.survey import Survey

_UNKNOWN_DIGEST = "0" * DIGEST_DIGITS  # it holds the place until the code has been read


class BinaryChange(NamedTuple):
    """What is to become of one binary. With no marker, it keeps its device code or its marker."""

    file: File
    marker: Marker | None = None
    attach: bool = False


class Plan(NamedTuple):
    request: Request
    survey: Survey
    changes: list[BinaryChange]
    repairs: list[File]
    archives: list[ArchiveContents]  # to be written
    debug_archives: list[ArchiveContents]
    loose: dict[str, str]  # the files that are to move: path -> processor
    destinations: dict[str, str]  # the same, with those that an earlier run moved
    devices: dict[str, ProcessorFiles]
    uses_bridge: bool
    runtime: RuntimeCheck  # about the binaries that will not use it
    warnings: list[str]


def make_plan(request: Request, survey: Survey) -> Plan:
    """Plan the archives, then each processor's files, and last the changes to the binaries."""
    warnings = _collect_warnings(request, survey)
    _refuse_readers(request, survey)

    code = _kept_code(request, survey)
    for binary in survey.fat:
        for index, objects in enumerate(stored_code(request, binary)):
            code[f"{binary.file.path}#{index}"] = objects
    archives = plan_archives(code, request.generics) if survey.fat else []
    debug_archives = plan_debug_archives(survey, archives)
    rows: dict[str, Sequence[Row]]
    if survey.fat:
        rows = {archive.processor: archive.rows for archive in archives}
        with_debug = [archive.processor for archive in debug_archives]
    else:  # the archives of an earlier run stay as they are
        rows = {name: old.archive.rows() for name, old in survey.old_archives.items()}
        rows = {name: its_rows for name, its_rows in rows.items() if its_rows}
        with_debug = list(survey.old_debug_archives)

    all_loose = survey.moved.joined(survey.loose)
    destinations = {}
    if request.sorts_loose_files:
        destinations = place_loose_files(all_loose, rows, request.grouping)
    if survey.fat or survey.loose.owners:
        _refuse_hidden_generics(request, code, destinations)
    devices = plan_devices(rows, all_loose, destinations, request.generics, request.archive_name)
    for name in devices.keys() & with_debug:
        devices[name] = devices[name]._replace(debug_archive=request.debug_name(name))

    attached = _to_attach(request, survey)
    repairs = [binary.file for binary in survey.split if binary.needs_repair] + survey.crashing
    return Plan(
        request=request,
        survey=survey,
        changes=list(_binary_changes(request, survey, attached)),
        repairs=sorted(repairs, key=lambda file: file.path),
        archives=archives,
        debug_archives=debug_archives,
        loose={path: name for path, name in destinations.items() if path in survey.loose.owners},
        destinations=destinations,
        devices=devices,
        uses_bridge=bool(attached) or any(binary.has_bridge for binary in _binaries(survey)),
        runtime=survey.runtime.with_bridge() if attached else survey.runtime,
        warnings=warnings,
    )


def _collect_warnings(request: Request, survey: Survey) -> list[str]:
    warnings = []
    for binary in survey.fat:
        warnings += [f"{shown(binary.file.path)}: {text}" for text in binary.warnings]
    warnings += [*survey.patterns.too_broad, *survey.warnings]
    warnings += doubts_about_groups(request.settings.group)
    return [*warnings, *_check_earlier_binaries(request, survey)]


def _binary_changes(request: Request, survey: Survey, attached: set[str]) -> Iterator[BinaryChange]:
    for fat in survey.fat:
        yield BinaryChange(fat.file, _marker(fat, request, survey), fat.file.path in attached)
    for split in survey.split:
        if split.needs_repair or split.file.path in attached:
            yield BinaryChange(split.file, None, split.file.path in attached)
    yield from map(BinaryChange, survey.crashing)


def _binaries(survey: Survey) -> list[FatBinary | SplitBinary]:
    return [*survey.fat, *survey.split]


def reason_for_bridge(request: Request, runtime: RuntimeCheck) -> str | None:
    """Say why the bridge is attached although nobody asked for it, if it is.

    A package whose runtime cannot be found gets it too, as nobody could add it later. The bridge
    stands aside if that runtime turns out to have its own loader.
    """
    if request.bridge != "auto":
        return None
    is_package = request.libdir is not None
    return runtime.incapable or (runtime.unknown if is_package else None)


def _to_attach(request: Request, survey: Survey) -> set[str]:
    """Return the paths of the binaries that get the bridge in this run."""
    if request.bridge == "yes":
        wanted = _binaries(survey)
    elif reason_for_bridge(request, survey.runtime):
        ours: list[FatBinary | SplitBinary] = [
            *survey.fat,
            *(binary for binary, _ in survey.earlier),
        ]
        wanted = [
            binary for binary in ours if binary.can_attach
        ]  # any other has a runtime built in
    else:
        return set()
    for binary in wanted:
        if isinstance(binary, SplitBinary) and binary.has_excluded_link and not binary.has_bridge:
            raise KpackError(
                f"{shown(binary.file.path)}: it is a hard link to an excluded file, so the bridge "
                "cannot be attached; exclude all of its names, or none"
            )
    return {binary.file.path for binary in wanted if not binary.has_bridge}


def _marker(binary: FatBinary, request: Request, survey: Survey) -> Marker:
    patterns = ["/" + request.archive_name(PLACEHOLDER)]
    if binary.file.path in survey.with_debug:  # the loader takes the first that it finds
        patterns.insert(0, "/" + request.debug_name(PLACEHOLDER))
    # One search path per folder that it has a hard link in: the loader starts from the real path.
    folders = [os.path.dirname(f"/{path}") for path in binary.file.paths]
    paths = [os.path.relpath(pattern, folder) for pattern in patterns for folder in folders]
    if any(map(request.needs_absolute_path, binary.file.paths)):
        paths += patterns
    empty = tuple(index for index, objects in enumerate(binary.code) if not objects)
    processors = sort_names(target.processor for objects in binary.code for target in objects)
    digests = dict.fromkeys(processors, _UNKNOWN_DIGEST)
    return Marker(
        search_paths=tuple(dict.fromkeys(paths)),
        kernel_name=binary.file.path,
        empty_wrappers=empty,
        digests=digests,
        host_package=request.name if request.version else "",
        host_has_archives=bool(request.only),
        left_out=binary.left_out,
    )


def _refuse_hidden_generics(
    request: Request, code: dict[str, Code], destinations: dict[str, str]
) -> None:
    mixes = {frozenset(target.processor for target in objects) for objects in code.values()}
    mixes.update(frozenset([processor]) for processor in destinations.values())
    for processor, generic in unknown_processors(mixes):
        if processor not in request.generics:
            say = partial(request.cures.option.format, "generic")
            raise KpackError(
                f"{processor} is newer than this tool: if it can run {generic} code, its own "
                f"files would hide that; say which it runs, with {say(f'{processor}={generic}')} "
                f"or {say(f'{processor}=none')}"
            )


def _refuse_readers(request: Request, survey: Survey) -> None:
    """Refuse a binary whose bundle another file reads by name, as -fgpu-rdc allows."""
    readers = {
        name: path for path, elf in survey.summaries.items() for name in elf.symbols.imported
    }
    for path in (binary.file.path for binary in survey.fat):
        if names := sorted(survey.summaries[path].symbols.defined & readers.keys()):
            raise KpackError(
                f"{shown(path)}: {shown(readers[names[0]])} reads its device code through the "
                f"symbol {names[0]}, which would break; {request.cures.exclude}"
            )


def _check_earlier_binaries(request: Request, survey: Survey) -> Iterator[str]:
    new_names = {binary.file.path for binary in survey.fat}
    for path, seen in survey.summaries.items():  # excluded ones too
        name = seen.marker.kernel_name if seen.marker else None
        if seen.marker and name in new_names and is_ours(seen.marker, [path], request):
            raise KpackError(
                f"{shown(path)}: it was offloaded as {shown(name or '')}, and would get the code "
                f"of the fat binary that is there now; {request.cures.reinstall}"
            )
    for binary, (faults, absent) in survey.earlier:
        name, path = binary.marker.kernel_name, shown(binary.file.path)
        if faults:
            raise KpackError(f"{path}: {faults[0].text}; {request.cures.reinstall}")
        if absent or not any(name in old.archive.binaries for old in survey.old_archives.values()):
            which = f" for {', '.join(absent)}" if absent else ""
            message = f"{path}: it was offloaded earlier, but its archives{which} are not here"
            if survey.fat:
                raise KpackError(
                    f"{message}, and new ones would replace them; {request.cures.other_place}"
                )
            yield message


def _kept_code(request: Request, survey: Survey) -> dict[str, Code]:
    """Return the old archives' entries, but for binaries that have been built again."""
    rebuilt = {path for binary in survey.fat for path in binary.file.paths}
    rebuilt -= {binary.marker.kernel_name for binary, _ in survey.earlier}
    code: dict[str, Code] = {}
    for processor, old in survey.old_archives.items():
        with blame(old.file.locations[0], request.cures.reinstall):
            for row in old.archive.rows():
                target = Target.parse(row.target)
                if target.processor != processor:
                    raise KpackError(f"it holds code for another processor, {target}")
                if split_key(row.key)[0] not in rebuilt:
                    code.setdefault(row.key, {})[target] = old.source(row)
    return code
