"""%kpack_offload: split one host in the build root, and write what its subpackages need."""

from __future__ import annotations

import glob
import json
import os
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.distro import guard, names, shelter
from kpack_pkg.distro.rpm.filelists import Lister
from kpack_pkg.distro.rpm.spec import Declaration, Spec, relations, subpackages
from kpack_pkg.errors import KpackError, shown
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.ops.offload.engine import prepare, run
from kpack_pkg.ops.offload.outcome import Outcome
from kpack_pkg.ops.offload.plan import Plan
from kpack_pkg.ops.offload.request import Cures, Request, Tuning
from kpack_pkg.reporter import Reporter
from kpack_pkg.store.loose import LooseRules, glob_matcher, own_folders
from kpack_pkg.targets import sort_names

_RUNTIME_CURE = (
    "add '%global kpack_runtime_requires RELATION' to require a runtime that can, "
    "or '%global kpack_runtime_requires none' to build without that"
)


class Split(NamedTuple):
    """What %kpack_offload did with a host. Paths are within the build root."""

    host: str
    version: str
    requires: list[str]
    binaries: list[str]
    archives: dict[str, str]  # path -> processor
    loose: dict[str, str]


def load_splits(state: str) -> list[Split]:
    splits = []
    for path in sorted(glob.glob(f"{glob.escape(state)}/*.json")):
        with open(path, encoding="utf-8") as file:
            splits.append(Split(**json.load(file)))
    return splits


def restore(spec: Spec) -> None:
    shelter.bring_back(f"{spec.state}/sheltered", spec.macros["buildroot"])


class Choice(NamedTuple):
    include: Sequence[str]
    exclude: Sequence[str]
    loose: LooseRules


def offload_host(
    spec: Spec, choice: Choice, tuning: Tuning, first: bool, reporter: Reporter
) -> Outcome:
    root = spec.macros["buildroot"]
    if first:  # what an earlier build left
        shutil.rmtree(spec.state, ignore_errors=True)
    restore(spec)
    earlier = load_splits(spec.state)
    taken = {path for split in earlier if split.host != spec.host for path in split.loose}
    again = {path for split in earlier if split.host == spec.host for path in split.loose}
    include, exclude = (
        glob_matcher([pattern.removeprefix(root) for pattern in patterns])
        for patterns in (choice.include or ["*"], choice.exclude)
    )
    request = Request(
        root,
        spec.host,
        tuning,
        spec.archive_dir,
        selects=lambda path: (
            path in again
            or (path not in taken and bool(include.match(path)) and not exclude.match(path))
        ),
        loose=choice.loose,
        installed_at_root=True,
        build_root=root,
        cures=Cures(
            exclude="exclude it with %kpack_offload -x to ship it as it is",
            other_place="clean the build tree, and build again",
            too_large="spread the binaries over more packages, or use --compression none",
        ),
    )
    with prepare(request, reporter) as job:
        declared = _approve(spec, job.plan)
        guard.check_runtime(job, spec.runtime, _RUNTIME_CURE)
        lister = Lister(root, os.path.dirname(spec.archive_dir), spec.can_generate)
        lister.lines(
            job.plan.survey.loose, ()
        )  # a name that rpm cannot take must fail before any change
        outcome = run(job)
    known = [path for split in earlier if split.host == spec.host for path in split.binaries]
    if job.plan.devices:
        _describe(spec, job.plan, known, lister, generated=declared is None)
    loose = {path: name for split in load_splits(spec.state) for path, name in split.loose.items()}
    folders = sorted({folder for item in loose.items() for folder in own_folders(*item)})
    write_text(f"{spec.state}/others.files", lister.lines(loose, folders, "%exclude "))
    objects = shelter.settle_loose_files(root, list(loose))
    shelter.move_files(root, f"{spec.state}/sheltered", objects)
    return outcome


def _approve(spec: Spec, plan: Plan) -> Declaration | None:
    """Raise unless the spec's subpackages match the code. None means that we generate them."""
    declared, devices, option = spec.declaration("packages"), plan.devices, spec.option
    if declared is None:
        if devices and not spec.can_generate:
            raise KpackError(
                "before 4.19, rpm cannot add subpackages during a build; add these lines:\n"
                f"  %global kpack_arches {';'.join(devices)}\n"
                f"  %{{?kpack_requires{_call('kpack_requires', option)}}}"
                f"  (in the preamble of {spec.host})\n"
                f"  %{{?kpack_packages{_call('kpack_packages', option)}}}"
                "  (after its %description)"
            )
        return None
    for processor, device in devices.items():
        if processor not in declared.processors:
            raise KpackError(
                f"{shown(device.first_user)} has code for {processor}, but the spec declares no "
                f"{names.package(spec.host, processor)}; write: %global kpack_arches "
                f"{';'.join(sort_names([*declared.processors, *devices]))}"
            )
        if device.needs and not declared.with_generic:
            raise KpackError(
                f"part of the code for {processor} is in {names.package(spec.host, device.needs)}; "
                f"write %kpack_packages{option} -g, so that its package requires that one"
            )
    for processor in declared.processors:
        if processor not in devices:
            raise KpackError(
                f"the spec declares {names.package(spec.host, processor)}, but {spec.host} has no "
                f"code for it, so it would ship empty; take {processor} out of %kpack_arches, "
                "or check the globs of %kpack_offload"
            )
    if spec.declaration("requires") is None:
        raise KpackError(
            f"{spec.host} would install without any GPU code; "
            f"add %{{?kpack_requires{_call('kpack_requires', option)}}} to its preamble"
        )
    return declared


def _call(macro: str, option: str) -> str:
    """Older rpm drops the arguments of %{?macro -n host}, so they need the long form."""
    return f":%{macro}{option}" if option else ""


def _describe(spec: Spec, plan: Plan, known: list[str], lister: Lister, generated: bool) -> None:
    devices, processors = plan.devices, list(plan.devices)
    for processor, device in devices.items():
        files = list(filter(None, (device.archive, *device.loose)))
        write_text(spec.file_list(processor), lister.lines(files, lister.folders(files)))
    archives = {device.archive: name for name, device in devices.items() if device.archive}
    write_text(spec.file_list(names.ALL), lister.lines((), ()))
    found = relations(spec, processors)
    binaries = sorted({*known, *plan.binaries})
    split = Split(spec.host, spec.version, found["Requires"], binaries, archives, plan.survey.loose)
    write_text(f"{spec.state}/{spec.host}.json", json.dumps(split._asdict()))
    if not generated:
        return
    paired = [processor for processor, device in devices.items() if device.needs]
    lines = subpackages(spec, processors, paired, generated=True)
    write_text(f"{spec.macros['specpartsdir']}/kpack-{spec.host}.specpart", "\n".join(lines) + "\n")
    for tag, items in found.items():
        # Whichever package ends up with a binary needs its code too.
        owners = [f"files/{path}" for path in binaries if tag != "Obsoletes"]
        for owner in (f"packages/{spec.host}", *owners):
            write_text(f"{spec.state}/relations/{tag}/{owner}", "".join(f"{i}\n" for i in items))
