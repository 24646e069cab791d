"""Put all that dh_kpack does to one package into the build's transaction."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from debian.substvars import Substvars

from kpack_pkg.fs.transaction import Transaction
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.package_build import gain, hide_from_strip
from kpack_pkg.package_build.debhelper import lintian, stanzas, substvars, workspace
from kpack_pkg.package_build.debhelper.workspace import HOST, Build
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_files import names
from kpack_pkg.package_files.deb.control import Control, Stanza
from kpack_pkg.split.job import Job
from kpack_pkg.subpackages.package_set import Relations


class PlannedHost(NamedTuple):
    record: Record
    job: Job | None = None  # None if it stays fat
    bridge: str | None = None  # the library's path, if it is needed


def stage_host(transaction: Transaction, host: PlannedHost, build: Build) -> None:
    record, job, in_sequence = host.record, host.job, build.in_sequence
    moving = job.plan.loose if job else {}
    if in_sequence:
        staying = (path for path in hide_from_strip.device_files(record.tree) if path not in moving)
        hide_from_strip.put_aside(
            transaction, record.tree, staying, workspace.aside_of(record, HOST)
        )
    if job:
        record = _stage_job(transaction, record, job, in_sequence)
    if host.bridge:
        _offer_bridge(transaction, record.host, host.bridge)
    _stage_substvars(transaction, build.control, record, job)
    transaction.write(workspace.record_file(record.host), record.to_text())


def _stage_job(transaction: Transaction, record: Record, job: Job, in_sequence: bool) -> Record:
    redirects, moved_after_strip = {}, {}
    for suffix, device in record.packages.devices.items():
        root, waiting = workspace.root_of(record, suffix), workspace.aside_of(record, suffix)
        is_stripped = record.declared and in_sequence
        kinds = {path: hide_from_strip.elf_kind(job.location(path)) for path in device.loose}
        for path, kind in kinds.items():
            if kind == "host":  # dh_strip and dh_shlibdeps see to it while it is in the host
                if path in job.plan.loose:
                    redirects[path], moved_after_strip[path] = job.request.tree, suffix
                continue
            waits = kind == "device" and is_stripped
            if waits and path in job.plan.loose:
                redirects[path] = waiting
            elif waits:
                hide_from_strip.put_aside(transaction, root, [path], waiting)
            transaction.chmod(os.path.join(waiting if waits else root, path), 0o644)
        if "device" in kinds.values():
            lintian.override_code_object_tags(transaction, root, record.packages.name(suffix))
            if record.declared and not in_sequence:
                job.log.warn(
                    "without `dh --with kpack`, nothing keeps dh_strip from damaging the loose "
                    "code objects in the device packages; keep it off those with -N"
                )
    for suffix in record.packages.suffixes:
        # The last check takes this file for the sign that a package is part of this build.
        if os.path.exists(built := f"{workspace.root_of(record, suffix)}/DEBIAN/control"):
            transaction.remove(built)
    removed = gain.removed_bytes(job, workspace.load_record(record.host))
    job.stage(transaction, redirects)
    return record._replace(moved_after_strip=moved_after_strip, removed_bytes=removed)


def _offer_bridge(transaction: Transaction, host: str, library: str) -> None:
    """Show dpkg-shlibdeps the bridge as a package tree, as it may have come from no package."""
    root = f"{workspace.folder(host)}/bridge"
    name, _, version = SONAME.partition(".so.")
    transaction.copy(os.path.realpath(library), f"{root}/usr/lib/{SONAME}")
    transaction.write(f"{root}/DEBIAN/shlibs", f"{name} {version} {names.DEBIAN_BRIDGE}\n")
    transaction.symlink(os.path.relpath(root, "debian"), workspace.bridge_link(host))


def _stage_substvars(
    transaction: Transaction, control: Control, record: Record, job: Job | None
) -> None:
    earlier = workspace.load_record(record.host)
    stale = earlier.relations if earlier else {}
    unused: Relations = {key: [] for key in stanzas.DEVICE_FIELDS}
    wanted = dict.fromkeys(record.left_out, unused)
    wanted.update(record.relations if record.declared else {})
    wanted[record.host] = record.relations.get(record.host, {})
    devices = job.plan.devices if job else {}
    offered = {
        "kpack:Targets": " ".join(sort_names(t for d in devices.values() for t in d.targets)),
        "kpack:Processors": " ".join(devices),
    }
    for name, relations in wanted.items():
        path = substvars.path_of(name)
        optional = (
            offered if name == record.host else _inherited_substvars(path, control.packages[name])
        )
        transaction.write(path, substvars.edited(path, relations, stale.get(name), optional))


def _inherited_substvars(path: str, stanza: Stanza) -> dict[str, str]:
    """Define what a device stanza's Built-Using names, as the rules may do so only for the host.

    dpkg-gencontrol then does not warn, and dh_kpack_builddeb fills the empty field.
    """
    fields = " ".join(map(stanza.get, stanzas.SOURCE_FIELDS))
    defined = Substvars.load_from_path(path, missing_ok=True)
    # dpkg's own variables are there for every package.
    names = re.findall(r"\$\{(?!binary:|source:|dpkg:|vendor:|[SF]:)(\w+:[\w:-]+)\}", fields)
    return {name: "" for name in names if name not in defined}
