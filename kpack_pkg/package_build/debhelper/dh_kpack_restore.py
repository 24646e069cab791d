"""dh_kpack_restore: complete the packages once the strip tools have run."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial

from kpack_pkg.base.errors import KpackError
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.package_build import hide_from_strip
from kpack_pkg.package_build.debhelper import dbgsym, docs, stanzas, substvars, workspace
from kpack_pkg.package_build.debhelper.workspace import Build
from kpack_pkg.subpackages.manifest import write_manifest


def require_split(build: Build) -> None:
    for host in stanzas.declared(build.control):
        if host in build.trees and workspace.load_record(host) is None:
            raise KpackError(
                f"dh_kpack has not run on {host}, so its device packages would ship empty; "
                "call it in debian/rules before dh_kpack_restore"
            )


def restore(build: Build) -> None:
    for record in workspace.load_records(build.trees):
        workspace.bring_all_back(record)
        for path, suffix in record.moved_after_strip.items():
            if os.path.lexists(os.path.join(record.tree, path)):
                hide_from_strip.move_files(record.tree, workspace.root_of(record, suffix), [path])
        with suppress(FileNotFoundError):
            os.unlink(workspace.bridge_link(record.host))
        # Without the add-on, other commands may yet change a declared package's files.
        are_final = build.in_sequence or not record.declared
        tree_of = partial(workspace.root_of, record) if are_final else None
        write_manifest(record.packages, record.tree, tree_of)
        if not record.declared:
            continue
        for name in (*map(record.packages.name, record.packages.suffixes), *record.left_out):
            dbgsym.hand_to_debhelper(record, name)
        for suffix in record.packages.suffixes:
            name = record.packages.name(suffix)
            folder = f"{workspace.root_of(record, suffix)}/{docs.FOLDER}/{name}"
            if os.path.islink(folder):  # --link-doc: to depend on the host would be a cycle
                owner = os.path.basename(os.readlink(folder))
                os.unlink(folder)
                docs.install(build, owner, folder)
                path = substvars.path_of(name)
                write_text(path, substvars.without_dependency(path, owner))
