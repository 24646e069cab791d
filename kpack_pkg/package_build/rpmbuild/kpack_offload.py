"""%kpack_offload: split one host in the build root, and write what its subpackages need."""

from __future__ import annotations

import os
import shutil
from contextlib import nullcontext
from dataclasses import replace

from kpack_pkg.base.errors import Cures, KpackError, blame
from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.device_code.loose_files import gpu_folders
from kpack_pkg.fs.file_filter import FileFilter, globs
from kpack_pkg.fs.links import folders_above
from kpack_pkg.fs.transaction import Transaction, session
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.gpu.groups import Grouping, parse_groups
from kpack_pkg.package_build import gain, hide_from_strip
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_build.rpmbuild import kpack_packages
from kpack_pkg.package_build.rpmbuild.check_declared import approve
from kpack_pkg.package_build.rpmbuild.manifests import manifest_lines, write_manifests
from kpack_pkg.package_build.rpmbuild.spec import Spec
from kpack_pkg.package_files import names
from kpack_pkg.package_files.rpm.filelists import FileListWriter
from kpack_pkg.settings import ROWS, Settings
from kpack_pkg.split.job import Job
from kpack_pkg.split.outcome import Outcome
from kpack_pkg.split.request import Request
from kpack_pkg.subpackages import rpm
from kpack_pkg.subpackages.package_set import PackageSet, Relations
from kpack_pkg.subpackages.plan import plan_host

_CURES = Cures(
    exclude="exclude it with %kpack_offload -x to ship it as it is",
    reinstall="install into an empty build root",
    other_place="install into an empty build root",
    too_large="spread the binaries over more hosts with -n, or pass --compression none",
    runtime="add '%global kpack_runtime_requires RELATION' to require a runtime that can, "
    "or '%global kpack_runtime_requires none' to build without that",
    option="%kpack_offload --{} {}",
)


def restore(spec: Spec) -> None:
    hide_from_strip.bring_back(f"{spec.state}/aside", spec.macros["buildroot"])


def offload_host(spec: Spec, settings: Settings, first: bool, reporter: Reporter) -> Outcome:
    if first:  # what an earlier build left
        shutil.rmtree(spec.state, ignore_errors=True)
    restore(spec)
    earlier = spec.records()
    request = _request(spec, _following_spec(spec, settings, reporter), earlier)
    folders = filter(None, (spec.state, spec.macros["specpartsdir"]))
    outside = [os.path.join(os.path.realpath(folder), "") for folder in folders]
    with session(os.path.realpath(request.tree), outside, reporter) as transaction:
        with blame(spec.host) if spec.option else nullcontext():
            job, packages, _ = plan_host(request, WarningLog(reporter), names.RPM_BRIDGE)
            for message in job.plan.survey.patterns.unused.values():
                job.log.warn(message)
            declared = approve(spec, packages, job.log)
        if declared is None:
            relations = rpm.render(packages, spec.rpm_host(None))[spec.host]
            _generate(transaction, spec, packages, relations, job)
        else:
            promised = kpack_packages.promised(spec, declared)._replace(bridge=False)
            relations = rpm.render(promised, spec.rpm_host(declared))[spec.host]
        former_call = next((record for record in earlier if record.host == spec.host), None)
        record = Record(
            packages,
            tree=job.request.tree,
            declared=declared is not None,
            version=spec.version if packages.devices else "",
            relations={spec.host: relations},
            removed_bytes=gain.removed_bytes(job, former_call),
        )
        others = [call for call in earlier if call.host != spec.host]
        _write_file_lists(transaction, spec, record, others, job)
        transaction.write(spec.record_file(), record.to_text())
        job.stage(transaction, _put_aside(transaction, spec, record, job))
    write_manifests(spec, are_final=False)
    outcome = job.outcome(written=True)
    _hide_debug_archives(spec)
    return outcome


def _hide_debug_archives(spec: Spec) -> None:
    """find-debuginfo must list them, but would also run dwz on them. It lists a symlink too."""
    root, waiting = spec.macros["buildroot"], f"{spec.state}/aside"
    for record in spec.records():
        for device in record.packages.devices.values():
            hide_from_strip.move_files(root, waiting, device.debug_archives)
            for path in device.debug_archives:
                os.symlink("put-aside-by-kpack", os.path.join(root, path))


def _following_spec(spec: Spec, settings: Settings, reporter: Reporter) -> Settings:
    """Do with device code what rpm will do with host code, unless the packager says otherwise."""
    usual = spec.host_debug
    if settings.device_debug == "split" and usual != "split":
        reporter.note(f"this build makes no debuginfo packages, so device debug is set to {usual}")
    elif settings.device_debug:
        return settings
    return replace(settings, device_debug=usual)


def _request(spec: Spec, settings: Settings, earlier: list[Record]) -> Request:
    root = spec.macros["buildroot"]
    # Loose files stay in the build root, so each call must respect what earlier ones took.
    decided = {path: call.host == spec.host for call in earlier for path in call.packages.loose}
    return Request(
        root,
        spec.host,
        settings,
        version=spec.version,
        libdir=spec.macros["_libdir"].strip("/"),
        files=FileFilter(globs(settings.exclude, root), globs(settings.include, root), decided),
        grouping=_grouping(spec, settings),
        debug_tag=spec.macros["_kpack_debug_tag"],
        build_root=root,
        cures=_CURES,
    )


def _grouping(spec: Spec, settings: Settings) -> Grouping:
    declared = spec.declaration("packages")
    if declared is None:
        return Grouping(parse_groups(settings.group))
    for name in ("group", "undeclared", "runtime_depends"):
        if getattr(settings, name) != getattr(spec.settings, name):
            raise KpackError(
                "the packages are declared before %kpack_offload, so its option comes too late; "
                f"set %{ROWS[name].macro} above %kpack_requires"
            )
    grouping = Grouping(declared.groups)
    if not declared.takes_undeclared:
        return grouping
    groups = {
        name: tuple(member for member in members if member in declared.processors)
        for name, members in declared.groups.items()
    }
    return Grouping(groups, set(map(grouping.suffix, declared.processors)))


def _write_file_lists(
    transaction: Transaction, spec: Spec, record: Record, others: list[Record], job: Job
) -> None:
    root = job.request.tree
    shared = (spec.macros["_libdir"].strip("/"), os.path.dirname(spec.macros["prefix"].strip("/")))
    writer = FileListWriter(root, shared, spec.can_generate)
    for suffix in record.packages.suffixes:
        device = record.packages.devices.get(suffix)
        files = [*device.archives, *device.loose] if device else []
        transaction.write(spec.file_list(suffix), writer.lines(files, writer.folders(files)))
    # Every other %files section leaves out the loose files, and the folders with nothing else.
    loose = dict.fromkeys(path for call in (*others, record) for path in call.packages.loose)
    listing = list_tree(root)
    rest = (path for path in (*listing.files, *listing.symlinks) if path not in loose)
    in_use = {folder for path in rest for folder in folders_above(path)}
    folders = sorted({folder for path in loose for folder in gpu_folders(path)} - in_use)
    excluded = writer.lines(loose, folders, "%exclude ")
    for name, lines in manifest_lines(spec, writer, [*others, record]).items():
        transaction.write(f"{spec.state}/{name}.files", excluded + lines)


def _put_aside(transaction: Transaction, spec: Spec, record: Record, job: Job) -> dict[str, str]:
    """Put every device ELF file aside. Return the same place for those that a shard brings."""
    root, waiting = job.request.tree, os.path.realpath(f"{spec.state}/aside")
    hide_from_strip.put_aside(transaction, root, hide_from_strip.device_files(root), waiting)
    redirects = {}
    for path in record.packages.loose:
        kind = hide_from_strip.elf_kind(job.location(path))
        if kind == "device" and path in job.plan.survey.imported:
            redirects[path] = waiting
        if kind != "host":  # rpm strips, and finds the dependencies of, only what is executable
            transaction.chmod(os.path.join(waiting if kind else root, path), 0o644)
    return redirects


def _generate(
    transaction: Transaction,
    spec: Spec,
    packages: PackageSet,
    relations: Relations,
    job: Job,
) -> None:
    """Write a spec part, and what the dependency generators are to print."""
    if packages.devices:
        lines = kpack_packages.subpackages(spec, packages, declared=None)
        part = f"{spec.macros['specpartsdir']}/kpack-{spec.host}.specpart"
        transaction.write(os.path.realpath(part), "".join(f"{line}\n" for line in lines))
    survey = job.plan.survey
    files = [entry.file for entry in survey.fat] + [entry.file for entry, _ in survey.earlier]
    for tag, texts in relations.items():
        # Whichever package ends up with a binary needs its code too.
        owners = [f"files/{path}" for file in files for path in file.paths if tag != "Obsoletes"]
        for owner in (f"packages/{spec.host}", *owners):
            path = os.path.realpath(f"{spec.state}/relations/{tag}/{owner}")
            # In brackets, or a filter on library names would take the bridge out.
            lines = (
                f"({entry})" if entry.startswith(names.RPM_BRIDGE) else entry for entry in texts
            )
            transaction.write(path, "".join(f"{line}\n" for line in lines))
