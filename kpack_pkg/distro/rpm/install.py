"""%kpack_offload: split one host in the build root, and write what its subpackages need."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from kpack_pkg.distro import guard, names, shelter
from kpack_pkg.distro.packages import PackageSet, found_packages
from kpack_pkg.distro.rpm import render
from kpack_pkg.distro.rpm.approval import approve
from kpack_pkg.distro.rpm.filelists import Lister
from kpack_pkg.distro.rpm.record import Split, load_splits
from kpack_pkg.distro.rpm.spec import Spec
from kpack_pkg.errors import blame
from kpack_pkg.fs.transaction import Transaction, session
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.groups import Grouping, parse_generics
from kpack_pkg.ops.offload.engine import Job
from kpack_pkg.ops.offload.outcome import Outcome
from kpack_pkg.ops.offload.request import Cures, Request, Tuning, archive_place
from kpack_pkg.ops.offload.selection import Selection, globs
from kpack_pkg.reporter import Reporter, WarningLog
from kpack_pkg.store.loose import LooseRules, folders_above, gpu_folders

_RUNTIME_CURE = (
    "add '%global kpack_runtime_requires RELATION' to require a runtime that can, "
    "or '%global kpack_runtime_requires none' to build without that"
)
_CURES = Cures(
    exclude="exclude it with %kpack_offload -x to ship it as it is",
    reinstall="install into an empty build root",
    other_place="install into an empty build root",
    too_large="spread the binaries over more hosts with -n, or pass --compression none",
    generic="%kpack_offload --generic {}",
)


class Choice(NamedTuple):
    include: Sequence[str]
    exclude: Sequence[str]
    loose: LooseRules
    archive_dir: str | None
    generics: Sequence[str]
    shards: Sequence[str]


def restore(spec: Spec) -> None:
    shelter.bring_back(f"{spec.state}/sheltered", spec.macros["buildroot"])


def offload_host(
    spec: Spec, choice: Choice, tuning: Tuning, first: bool, reporter: Reporter
) -> Outcome:
    if first:  # what an earlier build left
        shutil.rmtree(spec.state, ignore_errors=True)
    restore(spec)
    earlier = load_splits(spec.state)
    request = _request(spec, choice, tuning, earlier)
    folders = filter(None, (spec.state, spec.macros["specpartsdir"]))
    outside = [os.path.join(os.path.realpath(folder), "") for folder in folders]
    with session(request.tree, outside, reporter) as transaction:
        with blame(spec.host) if spec.option else nullcontext():
            job = Job(request, WarningLog(reporter))
            for message in job.plan.survey.remarks.idle.values():
                job.log.warn(message)
            packages = found_packages(job.plan, guard.relation_of(spec.runtime))
            declared = approve(spec, packages, job.log)
            guard.check_runtime(job, spec.runtime, _RUNTIME_CURE)
            guard.find_bridge(job, names.RPM_BRIDGE, _RUNTIME_CURE)
        if declared is None:
            relations = render.relations(spec, packages)
            _generate(transaction, spec, packages, relations, job)
        else:
            promised = render.promised(spec, declared)._replace(bridge=False)
            relations = render.relations(spec, promised, declared.takes_undeclared)
        split = Split(packages, spec.version if packages.devices else "", relations["Requires"])
        others = [item for item in earlier if item.packages.host != spec.host]
        _write_file_lists(transaction, spec, split, others, job)
        transaction.write(f"{spec.state}/{spec.host}.json", split.to_text())
        job.stage(transaction, _shelter(transaction, spec, split, job))
    return job.outcome(written=True)


def _request(spec: Spec, choice: Choice, tuning: Tuning, earlier: list[Split]) -> Request:
    root, declared = spec.macros["buildroot"], spec.declaration("packages")
    # Loose files stay in the build root, so each call must respect what earlier ones took.
    decided = {path: item.packages.host == spec.host for item in earlier for path in item.loose}
    grouping = Grouping(declared.groups if declared else spec.groups)
    if declared and declared.takes_undeclared:
        grouping = Grouping(
            {
                n: tuple(p for p in ps if p in declared.processors)
                for n, ps in declared.groups.items()
            },
            set(map(grouping.suffix, declared.processors)),
        )
    archive_dir, absolute_under = archive_place(choice.archive_dir, spec.macros["_libdir"])
    return Request(
        root,
        spec.host,
        tuning,
        archive_dir,
        selection=Selection(globs(choice.exclude, root), globs(choice.include, root), decided),
        loose=choice.loose,
        absolute_under=absolute_under,
        build_root=root,
        bridge=guard.bridge_mode(spec.bridge, spec.runtime),
        generics=parse_generics(choice.generics),
        grouping=grouping,
        shards=choice.shards,
        cures=_CURES,
    ).checked()


def _write_file_lists(
    transaction: Transaction, spec: Spec, split: Split, others: list[Split], job: Job
) -> None:
    root = job.request.tree
    shared = (spec.macros["_libdir"].strip("/"), os.path.dirname(spec.macros["prefix"].strip("/")))
    lister = Lister(root, shared, spec.can_generate)
    for suffix in split.packages.suffixes:
        device = split.packages.devices.get(suffix)
        files = [*device.archives, *device.loose] if device else []
        transaction.write(spec.file_list(suffix), lister.lines(files, lister.folders(files)))
    # Every other %files section leaves out the loose files, and the folders with nothing else.
    loose = dict.fromkeys(path for item in (*others, split) for path in item.loose)
    listing = list_tree(root)
    rest = (path for path in (*listing.files, *listing.symlinks) if path not in loose)
    in_use = {folder for path in rest for folder in folders_above(path)}
    folders = sorted({folder for path in loose for folder in gpu_folders(path)} - in_use)
    transaction.write(f"{spec.state}/others.files", lister.lines(loose, folders, "%exclude "))


def _shelter(transaction: Transaction, spec: Spec, split: Split, job: Job) -> dict[str, str]:
    """Put every device ELF file aside. Return the detours for those that a shard brings."""
    root, aside = job.request.tree, os.path.realpath(f"{spec.state}/sheltered")
    shelter.put_aside(transaction, root, shelter.device_files(root), aside)
    detours = {}
    for path in split.loose:
        kind = shelter.elf_kind(job.location(path))
        if kind == "device" and path in job.plan.survey.imported:
            detours[path] = aside
        if kind != "host":  # rpm strips, and finds the dependencies of, only what is executable
            transaction.chmod(os.path.join(aside if kind else root, path), 0o644)
    return detours


def _generate(
    transaction: Transaction,
    spec: Spec,
    packages: PackageSet,
    relations: render.Relations,
    job: Job,
) -> None:
    """Write a spec part, and what the dependency generators are to print."""
    if packages.devices:
        lines = render.subpackages(spec, packages, generated=True)
        part = f"{spec.macros['specpartsdir']}/kpack-{spec.host}.specpart"
        transaction.write(os.path.realpath(part), "".join(f"{line}\n" for line in lines))
    survey = job.plan.survey
    files = [item.file for item in survey.fat] + [item.file for item, _ in survey.earlier]
    for tag, items in relations.items():
        # Whichever package ends up with a binary needs its code too.
        owners = [f"files/{path}" for file in files for path in file.paths if tag != "Obsoletes"]
        for owner in (f"packages/{spec.host}", *owners):
            path = os.path.realpath(f"{spec.state}/relations/{tag}/{owner}")
            # In brackets, or a filter on library names would take the bridge out.
            lines = (f"({item})" if item.startswith(names.RPM_BRIDGE) else item for item in items)
            transaction.write(path, "".join(f"{line}\n" for line in lines))
