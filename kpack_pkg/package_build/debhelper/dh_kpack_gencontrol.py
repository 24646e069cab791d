"""dh_kpack_gencontrol: add the fields that a package's stanza has no substvar for.

A host's stanza seldom names ${misc:Replaces}, and H-gfx-all is declared as a metapackage although
it may come to hold code. Both need more fields when loose files move to them.
"""

from __future__ import annotations

import os

from kpack_pkg.fs.atomic import write_text
from kpack_pkg.package_build.debhelper import stanzas, workspace
from kpack_pkg.package_build.debhelper.workspace import Build
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_files.deb.control import Control, Stanza
from kpack_pkg.subpackages.debian import VERSION


def built_control(tree: str) -> Stanza | None:
    """Return what dpkg-gencontrol has written into a package's tree, if it has run."""
    path = f"{tree}/DEBIAN/control"
    return Control.read(path).stanzas[0] if os.path.exists(path) else None


def complete_controls(build: Build) -> None:
    for record in workspace.load_records(build.trees):
        complete_control(record, record.host, record.tree)
        if record.declared:
            for suffix in record.packages.suffixes:
                name = record.packages.name(suffix)
                complete_control(record, name, workspace.root_of(record, suffix))


def complete_control(record: Record, name: str, tree: str) -> None:
    """Give one package our relations, and the fields of its host that name other sources."""
    host, built = built_control(record.tree), built_control(tree)
    if host is None or built is None:
        return
    before = list(built.lines)
    for key, relations in record.relations.get(name, {}).items():
        if key != "Depends":  # dh_kpack has seen to it that the stanza names that substvar
            present = built.get(key).split(", ")
            ours = [text.replace(VERSION, host.get("Version")) for text in relations]
            built.set(key, ", ".join(filter(None, dict.fromkeys([*present, *ours]))))
    for key in stanzas.SOURCE_FIELDS:
        built.set(key, built.get(key) or host.get(key))
    if built.lines != before:
        write_text(f"{tree}/DEBIAN/control", "".join(built.lines), 0o644)
