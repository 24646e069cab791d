"""Put all that dh_kpack does to one package into the build's transaction."""

from __future__ import annotations

import os
from typing import NamedTuple

from kpack_pkg.distro import names, shelter
from kpack_pkg.distro.debian import lintian, stanzas, substvars, workspace
from kpack_pkg.distro.debian.relations import Relations
from kpack_pkg.distro.debian.workspace import HOST, Split
from kpack_pkg.fs.transaction import Transaction
from kpack_pkg.hip.bridge import SONAME
from kpack_pkg.ops.offload.engine import Job
from kpack_pkg.targets import sort_names


class Host(NamedTuple):
    split: Split
    job: Job | None = None  # None if it stays fat
    bridge: str | None = None  # the library's path, if it is needed


def stage_host(transaction: Transaction, host: Host, in_sequence: bool) -> None:
    split, job = host.split, host.job
    moving = job.plan.loose if job else {}
    if in_sequence:
        staying = (path for path in shelter.device_files(split.tree) if path not in moving)
        shelter.put_aside(transaction, split.tree, staying, split.shelter(HOST))
    if job:
        split = _stage_job(transaction, split, job, in_sequence)
    if host.bridge:
        _offer_bridge(transaction, split.host, host.bridge)
    _stage_substvars(transaction, split, job)
    transaction.write(workspace.record_file(split.host), split.to_text())


def _stage_job(transaction: Transaction, split: Split, job: Job, in_sequence: bool) -> Split:
    detours, late = {}, {}
    for suffix, device in split.packages.devices.items():
        root, aside = split.root(suffix), split.shelter(suffix)
        is_stripped = split.declared and in_sequence
        kinds = {path: shelter.elf_kind(job.location(path)) for path in device.loose}
        for path, kind in kinds.items():
            if kind == "host":  # dh_strip and dh_shlibdeps see to it while it is in the host
                if path in job.plan.loose:
                    detours[path], late[path] = job.request.tree, suffix
                continue
            is_sheltered = kind == "device" and is_stripped
            if is_sheltered and path in job.plan.loose:
                detours[path] = aside
            elif is_sheltered:
                shelter.put_aside(transaction, root, [path], aside)
            transaction.chmod(os.path.join(aside if is_sheltered else root, path), 0o644)
        if "device" in kinds.values():
            lintian.excuse_code_objects(transaction, root, split.packages.name(suffix))
            if split.declared and not in_sequence:
                job.log.warn(
                    "without `dh --with kpack`, nothing keeps dh_strip from damaging the loose "
                    "code objects in the device packages; keep it off those with -N"
                )
    for suffix in split.packages.suffixes:
        # The last check takes this file for the sign that a package is part of this build.
        if os.path.exists(built := f"{split.root(suffix)}/DEBIAN/control"):
            transaction.remove(built)
    job.stage(transaction, detours)
    return split._replace(late=late)


def _offer_bridge(transaction: Transaction, host: str, library: str) -> None:
    """Show dpkg-shlibdeps the bridge as a package tree, as it may have come from no package."""
    root = f"{workspace.folder(host)}/bridge"
    name, _, version = SONAME.partition(".so.")
    transaction.copy(os.path.realpath(library), f"{root}/usr/lib/{SONAME}")
    transaction.write(f"{root}/DEBIAN/shlibs", f"{name} {version} {names.DEBIAN_BRIDGE}\n")
    transaction.symlink(os.path.relpath(root, "debian"), workspace.bridge_link(host))


def _stage_substvars(transaction: Transaction, split: Split, job: Job | None) -> None:
    earlier = workspace.load_split(split.host)
    stale = earlier.relations if earlier else {}
    unused: Relations = {key: [] for key in stanzas.DEVICE_FIELDS}
    wanted = dict.fromkeys(split.withdrawn, unused)
    wanted.update(split.relations if split.declared else {})
    wanted[split.host] = split.relations.get(split.host, {})
    devices = job.plan.devices if job else {}
    offered = {
        "kpack:Targets": " ".join(sort_names(t for d in devices.values() for t in d.targets)),
        "kpack:Processors": " ".join(devices),
    }
    for name, relations in wanted.items():
        path = substvars.path_of(name)
        text = substvars.edited(
            path, relations, stale.get(name), offered if name == split.host else None
        )
        transaction.write(path, text)
