"""dh_kpack_builddeb: build the packages that dh does not know of, and discard the empty ones."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.parallel import thread_map
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.fs.region import open_region
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.package_build.debhelper import (
    compression,
    dbgsym,
    docs,
    stanzas,
    substvars,
    workspace,
)
from kpack_pkg.package_build.debhelper.dh_kpack_gencontrol import built_control, complete_control
from kpack_pkg.package_build.debhelper.workspace import Build
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_files.deb.control import Control

_FILES = "debian/files"


def listed_files() -> list[tuple[str, str, str]]:
    """List each line of debian/files, with its package and its file name."""
    lines = open_region(_FILES).read().decode().splitlines() if os.path.exists(_FILES) else []
    return [(line, line.partition("_")[0], line.partition(" ")[0]) for line in lines]


def discard_unwanted(build: Build, reporter: Reporter) -> None:
    """Take back what must not ship. dh cannot drop a package halfway, so it was built, empty."""
    empty = _empty_packages(build)
    reasons = dict.fromkeys(_leftover_packages(build, empty), "an earlier build made")
    reasons.update(dict.fromkeys(empty, "holds no code"))
    lines = listed_files()
    for _, name, file in lines:
        if name in reasons:
            reporter.note(f"discarding {name}, which {reasons[name]}")
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(build.destdir, file))
    kept = [f"{line}\n" for line, name, _ in lines if name not in reasons]
    if len(kept) < len(lines):
        write_text(_FILES, "".join(kept))


def _empty_packages(build: Build) -> list[str]:
    """Name the declared device packages that got no code, and no file from the packager."""
    without_code: list[str] = []
    for record in workspace.load_records(build.trees):
        without_code += record.left_out
    for host, device_stanzas in stanzas.declared(build.control).items():
        if host not in build.trees and workspace.load_record(host) is None:
            without_code += (stanza.get("Package") for stanza in device_stanzas.values())
    built = [name for name in without_code if name in build.trees]
    return [name for name in built if not docs.has_own_files(build.trees[name], name)]


def _leftover_packages(build: Build, empty: Sequence[str]) -> list[str]:
    """Name the packages of ours that debian/files may still list from an earlier build."""
    current: set[str] = set()
    with_debug: set[str] = set()
    for record in workspace.load_records(build.control.packages):
        current.update(map(record.packages.name, record.packages.suffixes))
        for suffix, device in record.packages.devices.items():
            if device.debug_archives:
                with_debug.add(record.packages.name(suffix))

    leftovers = []
    for _, name, file in listed_files():
        is_built_now = name in build.control.packages or name in current
        if not is_built_now and _is_undeclared(os.path.join(build.destdir, file)):
            leftovers.append(name)
    for name in {*current, *empty, *leftovers} - with_debug:
        if not os.path.isdir(workspace.dbgsym_root(name)):  # else it is the work of dh_strip
            leftovers.append(name + dbgsym.SUFFIX)
    return leftovers


def _is_undeclared(path: str) -> bool:
    if not path.endswith(".deb") or "-dbgsym_" in path or not os.path.exists(path):
        return False
    return programs.output("dpkg-deb", "--field", path, "Auto-Built-Package").strip() == "kpack"


def build_packages(
    build: Build, jobs: int, reporter: Reporter, packager_options: Sequence[str] = ()
) -> None:
    """Make the undeclared packages, as dbgsym ones are made.

    `packager_options` are for dpkg-deb, and take the place of our choice of compression.
    """
    commands = []
    for record in workspace.load_records(build.trees):
        for root, target in _prepare_trees(build, record):
            model = _built_file(build, record.host)
            options = packager_options or compression.dpkg_deb_options(record.packages, root, model)
            commands.append(["dpkg-deb", "--root-owner-group", *options, "--build", root, target])
    for said in thread_map(lambda command: programs.output(*command), commands, jobs):
        reporter.note(said.strip().removeprefix("dpkg-deb: "))


def _prepare_trees(build: Build, record: Record) -> Iterator[tuple[str, str]]:
    """Complete each tree that we must pack, and yield it with the place for its package."""
    for suffix in record.packages.suffixes:
        if not record.declared:
            _assemble(build, record, suffix)
            complete_control(
                record, record.packages.name(suffix), workspace.root_of(record, suffix)
            )
            yield workspace.root_of(record, suffix), build.destdir
        device = record.packages.devices.get(suffix)
        if device and device.debug_archives and not record.declared:
            yield _assemble_debug(build, record, suffix)


def _built_file(build: Build, package: str) -> str | None:
    names = (file for _, name, file in listed_files() if name == package)
    return next(filter(os.path.exists, (os.path.join(build.destdir, n) for n in names)), None)


def _write_md5sums(root: str) -> None:
    shutil.rmtree(f"{root}/DEBIAN", ignore_errors=True)
    sums = "".join(_md5_line(root, path) for path in list_tree(root).files)
    write_text(f"{root}/DEBIAN/md5sums", sums, 0o644)
    for folder, _, _ in os.walk(root):
        os.chmod(folder, 0o755)


def _assemble_debug(build: Build, record: Record, suffix: str) -> tuple[str, str]:
    name, root = record.packages.name(suffix), workspace.debug_root_of(record, suffix)
    dbgsym.link_docs(root, name)
    _write_md5sums(root)
    (device,) = Control.read(f"{workspace.root_of(record, suffix)}/DEBIAN/control").stanzas
    fields = dbgsym.fields(device)
    if build.dbgsym_type != "deb":
        fields["Package-Type"] = build.dbgsym_type
    overrides = (f"-D{key}={value}" if value else f"-U{key}" for key, value in fields.items())
    unused = (f"-U{key}" for key in (*stanzas.DEVICE_FIELDS, "Homepage") if key not in fields)
    _generate_control(record, name, root, [*overrides, *unused])
    file = next(file for _, package, file in listed_files() if package == fields["Package"])
    return root, os.path.join(build.destdir, file)


def _assemble(build: Build, record: Record, suffix: str) -> None:
    name, root = record.packages.name(suffix), workspace.root_of(record, suffix)
    docs.install(build, record.host, f"{root}/{docs.FOLDER}/{name}")
    _write_md5sums(root)
    stanza = stanzas.new_stanza(build.control.packages[record.host], suffix)
    stem = f"{workspace.folder(record.host)}/{name}"
    source = "".join(build.control.source.lines)
    write_text(f"{stem}.control", source + "\n" + "\n".join(stanza) + "\n")
    write_text(f"{stem}.substvars", substvars.edited(os.devnull, record.relations[name]))
    # Without that field, dpkg-genchanges warns that the package is not declared.
    _generate_control(record, name, root, ["-DAuto-Built-Package=kpack"])


def _generate_control(record: Record, name: str, root: str, options: list[str]) -> None:
    stem = f"{workspace.folder(record.host)}/{name}"
    if host := built_control(record.tree):
        options = [*options, f"-v{host.get('Version')}"]
    places = f"-c{stem}.control", f"-T{stem}.substvars", f"-P{root}"
    programs.output("dpkg-gencontrol", f"-p{name}", *places, *options)


def _md5_line(root: str, path: str) -> str:
    if "\n" in path:
        raise KpackError(f"{path!r}: dpkg allows no newline in a file name; rename it")
    digest = hashlib.md5(usedforsecurity=False)
    for chunk in open_region(f"{root}/{path}").chunks():
        digest.update(chunk)
    return f"{digest.hexdigest()}  {path}\n"
