"""Work out everything that a run will do. It is pure: the survey is all that it sees."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from kpack_pkg.errors import FormatError, KpackError, blame, shown
from kpack_pkg.formats.marker import PLACEHOLDER, Marker, split_key
from kpack_pkg.fs.tree import File
from kpack_pkg.ops.offload.devices import Device, plan_devices
from kpack_pkg.ops.offload.examine import Fat
from kpack_pkg.ops.offload.request import Request
from kpack_pkg.ops.offload.survey import Survey
from kpack_pkg.store.contents import Contents, plan_archives
from kpack_pkg.store.routing import unplaced_processors
from kpack_pkg.store.sources import Code, InArchive
from kpack_pkg.targets import Target


class Change(NamedTuple):
    """What is to become of one binary. With no marker, it is only repaired."""

    file: File
    marker: Marker | None = None


class Plan(NamedTuple):
    request: Request
    survey: Survey
    changes: list[Change]
    archives: list[Contents]  # to be written
    devices: dict[str, Device]
    warnings: list[str]

    @property
    def binaries(self) -> list[str]:
        """Every path that will hold a binary whose code is in this plan's archives."""
        files = [item.file for item in self.survey.fat] + [i.file for i in self.survey.earlier]
        return sorted(path for file in files for path in file.paths)


def make_plan(request: Request, survey: Survey) -> Plan:
    warnings = [f"{shown(item.file.path)}: {text}" for item in survey.fat for text in item.warnings]
    warnings += _check_earlier_binaries(request, survey)
    changes = [Change(item.file, _marker(item, request)) for item in survey.fat]
    changes += map(Change, survey.repairs)
    archives = []
    if survey.fat:
        code = _kept_code(request, survey)
        for item in survey.fat:
            code.update((f"{item.file.path}#{index}", row) for index, row in enumerate(item.code))
        archives = plan_archives(code)
        warnings += [
            f"{processor} is newer than this tool: if it can run {generic} code, its archive "
            f"hides that from it; build every source file for {processor}"
            for processor, generic in unplaced_processors(list(code.values()))
        ]
    devices = plan_devices(request, survey, archives)
    return Plan(request, survey, changes, archives, devices, warnings)


def _marker(binary: Fat, request: Request) -> Marker:
    # One search path per folder that it has a hard link in: the loader starts from the real path.
    pattern = "/" + request.archive_name(PLACEHOLDER)
    paths = [os.path.relpath(pattern, os.path.dirname(f"/{path}")) for path in binary.file.paths]
    if request.installed_at_root:
        paths.append(pattern)  # /lib may turn out to be /usr/lib
    empty = tuple(index for index, objects in enumerate(binary.code) if not objects)
    return Marker(tuple(dict.fromkeys(paths)), binary.file.path, empty)


def _check_earlier_binaries(request: Request, survey: Survey) -> Iterator[str]:
    held = {split_key(key)[0] for old in survey.old_archives.values() for key in old.archive.toc}
    new_names = {binary.file.path for binary in survey.fat}
    for binary in survey.earlier:
        name, path = binary.marker.kernel_name, shown(binary.file.path)
        if name in new_names:
            raise KpackError(
                f"{path}: it was offloaded as {shown(name)}, and would get the code of the "
                f"fat binary that is there now; {request.cures.reinstall}"
            )
        if name not in held:
            message = f"{path}: it was offloaded earlier, but its archives are not here"
            if survey.fat:
                raise KpackError(
                    f"{message}, and new ones would replace them; {request.cures.other_place}"
                )
            yield message


def _kept_code(request: Request, survey: Survey) -> dict[str, Code]:
    """The old archives' entries, but for binaries that have been built again."""
    rebuilt = {path for binary in survey.fat for path in binary.file.paths}
    rebuilt -= {binary.marker.kernel_name for binary in survey.earlier}
    code: dict[str, Code] = {}
    for processor, old in survey.old_archives.items():
        with blame(old.file.locations[0], request.cures.reinstall):
            for row in old.archive.rows():
                target = Target.parse(row.target)
                if target.processor != processor:
                    raise KpackError(f"it holds code for another processor, {target}")
                if row.ordinal >= len(old.blobs):
                    raise FormatError(f"damaged: it has no object {row.ordinal}")
                if split_key(row.key)[0] not in rebuilt:
                    code.setdefault(row.key, {})[target] = InArchive(
                        old.file, old.archive.compression, old.blobs[row.ordinal], row.size
                    )
    return code
