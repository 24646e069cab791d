"""Keep xz off the packages that hold only compressed archives, where it gains next to nothing.

dh_builddeb gives every package the same options, and an add-on may not change those. So the
add-on puts a folder first on PATH, and we write a small dpkg-deb there, which calls the real one.
It adds QUICK for our packages, unless the packager chose a compression, and notes that choice
for the packages that we build ourselves. If it is never called, the build is only slower.
"""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator

from kpack_pkg.formats import ar
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.fs.region import open_region
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.package_build.debhelper import workspace
from kpack_pkg.package_build.debhelper.workspace import Build
from kpack_pkg.package_build.record import Record

QUICK = ["-Zgzip", "-z1"]  # every dpkg and every archive takes it
_FOLDER = "debian/.debhelper/kpack-bin"  # Sequence/kpack.pm names it too
_COMPRESSORS = {"": "none", ".gz": "gzip", ".xz": "xz", ".zst": "zstd"}
_OTHER_BYTES = 1 << 18  # what a package may have beside its archives, such as its changelog
_SCRIPT = """\
#!/bin/sh
# dh_kpack_restore wrote this. kpack_pkg/package_build/debhelper/compression.py says why.
chosen= before= tree=
for word; do
    case $before in
        -Z | -z | -S) chosen="$chosen$word" ;;
        --compression | --compression-level) chosen="$chosen=$word" ;;
        --build | -b) tree=$word ;;
    esac
    case $word in -Z* | -z* | -S* | --compression*) chosen="$chosen $word" ;; esac
    before=$word
done
case $tree in
{cases}esac
exec {real} "$@"
"""
_QUICK_CASE = """\
    {tree}) [ -n "$chosen${{DPKG_DEB_COMPRESSOR_TYPE-}}" ] || set -- {quick} "$@" ;;
"""
_HOST_CASE = """\
    {tree}) printf '%s\\n' "$chosen" >{notes} ;;
"""


def is_compressed(record: Record, root: str) -> bool:
    """Whether this tree of the host's has next to nothing but zstd archives."""
    if not record.packages.is_compressed or not os.path.isdir(root):
        return False
    ours = {
        path
        for device in record.packages.devices.values()
        for path in (*device.archives, *device.debug_archives)
    }
    files = list_tree(root).files
    others = (os.path.getsize(f"{root}/{path}") for path in files if path not in ours)
    loose = set(record.packages.loose)
    return bool(ours & {*files}) and loose.isdisjoint(files) and sum(others) <= _OTHER_BYTES


def offer_dpkg_deb(build: Build) -> None:
    cases = []
    for record in workspace.load_records(build.control.packages):
        if not record.packages.devices:
            continue
        notes = shlex.quote(os.path.abspath(_notes(record.host)))
        cases.append(_HOST_CASE.format(tree=shlex.quote(record.tree), notes=notes))
        cases += (
            _QUICK_CASE.format(tree=shlex.quote(tree), quick=shlex.join(QUICK))
            for tree in _trees_for_debhelper(record)
            if is_compressed(record, tree)
        )
    shutil.rmtree(_FOLDER, ignore_errors=True)
    if cases and (real := shutil.which("dpkg-deb")):
        text = _SCRIPT.format(cases="".join(cases), real=shlex.quote(real))
        write_text(f"{_FOLDER}/dpkg-deb", text, 0o755)


def _trees_for_debhelper(record: Record) -> Iterator[str]:
    if record.declared:
        for suffix in record.packages.devices:
            yield workspace.root_of(record, suffix)
            yield workspace.dbgsym_root(record.packages.name(suffix))


def options_for(record: Record, root: str, host_file: str | None) -> list[str]:
    """For a package that we build. `host_file` is the host's .deb, if that has been built."""
    chosen = []
    if os.path.exists(_notes(record.host)):
        chosen = open_region(_notes(record.host)).read().decode().split()
    elif host_file:  # by some other way than through our dpkg-deb
        members = {name for name, _ in ar.members(open_region(host_file))}
        chosen = [f"-Z{name}" for end, name in _COMPRESSORS.items() if f"data.tar{end}" in members]
    if chosen or os.environ.get("DPKG_DEB_COMPRESSOR_TYPE"):
        return chosen
    return QUICK if is_compressed(record, root) else []


def _notes(host: str) -> str:
    return f"{workspace.folder(host)}/compression"
