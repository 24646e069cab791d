"""dh_kpack: decide which hosts to split, refuse what would ship broken, and do it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from kpack_pkg.distro import guard, names, shelter
from kpack_pkg.distro.debian import stanzas, workspace
from kpack_pkg.distro.debian.control import CONTROL, Stanza
from kpack_pkg.distro.debian.lintian import excuse_code_objects
from kpack_pkg.distro.debian.settings import Settings
from kpack_pkg.distro.debian.workspace import Build, Split
from kpack_pkg.errors import KpackError, shown
from kpack_pkg.ops.offload.engine import Job, prepare, run
from kpack_pkg.ops.offload.outcome import Outcome
from kpack_pkg.ops.offload.request import Cures, Request, Tuning, not_containing
from kpack_pkg.reporter import Reporter
from kpack_pkg.store.loose import LooseRules
from kpack_pkg.targets import processors_among, sort_names

_RUNTIME_CURE = (
    "pass dh_kpack --runtime-depends=RELATION to depend on a runtime that can, "
    "or --runtime-depends=none to build without that"
)


class Options(NamedTuple):
    settings: Mapping[str, Settings]  # per package
    jobs: int
    dry_run: bool
    in_sequence: bool  # dh_kpack_restore will run


class _Host(NamedTuple):
    split: Split
    job: Job


def split_packages(build: Build, options: Options, reporter: Reporter) -> dict[str, Outcome]:
    declared = stanzas.declared(build.control)
    generated = {stanza.get("Package") for own in declared.values() for stanza in own.values()}
    selected = [name for name in build.trees if name not in generated]
    if _disabled(build):
        reporter.note("nokpack is set, so the packages stay fat")
        for name in selected if not options.dry_run else ():
            unwanted = [names.package(name, suffix) for suffix in declared.get(name, ())]
            _record(Split(name, build.trees[name], [], True, {}, unwanted), ())
        return {}
    with ExitStack() as locks:
        hosts = []
        for name in selected:
            if not os.path.isdir(build.trees[name]) and name not in declared:
                continue
            request = _request(build, options, name, name in declared)
            if declared and name not in declared:
                _note_left_fat(request, reporter)
                continue
            if not options.dry_run and (earlier := workspace.load_split(name)):
                earlier.unshelter()  # a second run must see what the first put aside
            job = locks.enter_context(prepare(request, reporter, options.dry_run))
            hosts.append(_Host(_approve(build, options, name, declared.get(name), job), job))
        # Only now that every host has passed does anything change.
        if options.dry_run:
            outcomes = {host.split.host: host.job.outcome(False) for host in hosts}
        else:
            outcomes = {host.split.host: _carry_out(host, options) for host in hosts}
    commands = [
        stanzas.declare_command(split.host, split.processors)
        for split, _ in hosts
        if split.processors and not split.declared
    ]
    if commands:
        reporter.note(
            "the device packages are made during this build; an official archive needs them "
            f"declared in {CONTROL}, so run: {'; '.join(commands)}"
        )
    return outcomes


def _disabled(build: Build) -> bool:
    words = os.environ.get("DEB_BUILD_OPTIONS", "") + " " + os.environ.get("DEB_BUILD_PROFILES", "")
    switches = {"nokpack", f"pkg.{build.control.source.get('Source')}.nokpack"}
    return not switches.isdisjoint(words.replace(",", " ").split())


def _request(build: Build, options: Options, host: str, declared: bool) -> Request:
    settings, tree = options.settings[host], build.trees[host]
    return Request(
        tree,
        host,
        Tuning(settings.compression, settings.level, options.jobs, settings.drop_spirv),
        f"usr/lib/{build.multiarch}/kpack",
        workspace.device_prefix(host, declared),
        not_containing(settings.exclude, os.path.join(tree, "")),
        LooseRules(settings.loose_pattern, settings.loose_files),
        installed_at_root=True,
        cures=Cures(
            exclude="exclude it with dh_kpack -X to ship it as it is",
            other_place="clean the build tree, and build again",
            too_large="spread the binaries over more packages, or use --compression none",
        ),
    )


def _note_left_fat(request: Request, reporter: Reporter) -> None:
    try:
        with prepare(request, Reporter(), dry_run=True) as job:
            processors = list(job.plan.devices)
    except KpackError as error:  # we were not going to touch this package
        reporter.note(f"{request.name} is left as it is, and could not be inspected: {error}")
        return
    if processors:
        reporter.note(
            f"{request.name} stays fat, as {CONTROL} declares no device packages for it; "
            f"to split it, run: {stanzas.declare_command(request.name, processors)}"
        )


def _approve(
    build: Build, options: Options, host: str, own: dict[str, Stanza] | None, job: Job
) -> Split:
    settings, devices = options.settings[host], job.plan.devices
    withdrawn = list(_check_declared(build, settings, host, own, job)) if own else []
    found = {}
    if devices:
        runtime = guard.relation_of(settings.runtime_depends)
        found = stanzas.relations(host, list(devices.values()), runtime)
        _check_substvars(build, found, job)
        guard.check_runtime(job, settings.runtime_depends, _RUNTIME_CURE)
    return Split(host, build.trees[host], list(devices), bool(own), found, withdrawn)


def _check_declared(
    build: Build, settings: Settings, host: str, own: dict[str, Stanza], job: Job
) -> Iterator[str]:
    """Raise unless packages and code match. Yield the packages that are to be left out."""
    devices = job.plan.devices
    built = [suffix for suffix in own if names.package(host, suffix) in build.buildable]
    for suffix in [*devices, names.ALL] if devices else ():
        if suffix not in built:
            user = devices.get(suffix) or next(iter(devices.values()))
            raise KpackError(
                f"{shown(user.first_user)} has code for {user.processor}, but {CONTROL} declares "
                f"no {names.package(host, suffix)}{' for this build' * (suffix in own)}; "
                f"run: {stanzas.declare_command(host, [*own, *devices])}"
            )
    for suffix in sort_names(built):
        name = names.package(host, suffix)
        if suffix in devices or (suffix == names.ALL and devices):
            continue
        passed_over = name not in build.trees and names.package(host, names.ALL) in build.trees
        if not settings.skip_empty and not passed_over:  # with -N
            if suffix == names.ALL and processors_among(built):
                continue  # a processor's package makes the clearer message
            cure = f"run: {stanzas.declare_command(host, devices)}" if devices else "remove it"
            raise KpackError(
                f"{CONTROL} declares {name}, but {host} has no code for it, so it would ship "
                f"empty; pass dh_kpack --skip-empty to leave it out of this build, or {cure}"
            )
        job.log.note(f"{name} gets no code, and is left out of this build")
        yield name


def _check_substvars(build: Build, relations: dict[str, stanzas.Relations], job: Job) -> None:
    if build.compat >= 14:  # which applies them whether they are named or not
        return
    packages = build.control.packages
    for name in filter(packages.__contains__, relations):
        used = [key for key, items in relations[name].items() if items]
        for key in stanzas.missing_substvars(packages[name], used):
            cure = f"add ${{misc:{key}}} to its {key} field in {CONTROL}"
            if key not in stanzas.ESSENTIAL_FIELDS:
                job.log.warn(
                    f"{name} could lose its files in a downgrade to the fat package; {cure}"
                )
                continue
            raise KpackError(f"{name} would ship without the {key} that the split needs; {cure}")


def _carry_out(host: _Host, options: Options) -> Outcome:
    split, job = host
    outcome = run(job)
    for processor, device in job.plan.devices.items():
        root = split.root(processor)
        objects = shelter.settle_loose_files(root, device.loose)
        if objects:
            excuse_code_objects(root, names.package(split.host, processor))
        if split.declared and options.in_sequence:
            shelter.move_files(root, workspace.shelter(split.host, processor), objects)
        elif split.declared and objects:
            job.log.warn(
                "without `dh --with kpack`, nothing keeps dh_strip from damaging the loose "
                "code objects in the device packages; keep it off those with -N"
            )
    _record(split, sort_names(t for device in job.plan.devices.values() for t in device.targets))
    return outcome


def _record(split: Split, targets: tuple[str, ...]) -> None:
    for name, relations in split.relations.items():
        if split.declared or name == split.host:
            workspace.add_relations(workspace.substvars_file(name), relations)
    for name in split.withdrawn:
        empty = dict.fromkeys(stanzas.DEVICE_FIELDS, ())
        workspace.add_relations(workspace.substvars_file(name), empty)
    workspace.offer_targets(split.host, targets)
    split.save()
