"""dh_kpack_builddeb: build the packages that dh does not know of, and discard the empty ones."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress

from kpack_pkg.distro import tools
from kpack_pkg.distro.debian import docs, stanzas, substvars, workspace
from kpack_pkg.distro.debian.control import Control, Stanza
from kpack_pkg.distro.debian.relations import VERSION
from kpack_pkg.distro.debian.workspace import Build
from kpack_pkg.distro.record import Record
from kpack_pkg.errors import KpackError
from kpack_pkg.formats import ar
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.fs.region import open_region
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.groups import ALL
from kpack_pkg.parallel import thread_map
from kpack_pkg.reporter import Reporter

_FILES = "debian/files"
_COMPRESSORS = {
    "data.tar": "none",
    "data.tar.gz": "gzip",
    "data.tar.xz": "xz",
    "data.tar.zst": "zstd",
}


def built_control(tree: str) -> Stanza | None:
    path = f"{tree}/DEBIAN/control"
    return Control.read(path).stanzas[0] if os.path.exists(path) else None


def listed_files() -> list[tuple[str, str, str]]:
    """Each line of debian/files, with its package and its file name."""
    lines = open_region(_FILES).read().decode().splitlines() if os.path.exists(_FILES) else []
    return [(line, line.partition("_")[0], line.partition(" ")[0]) for line in lines]


def discard_unwanted(build: Build, reporter: Reporter) -> None:
    """Take back what must not ship. dh cannot drop a package halfway, so it was built, empty."""
    records = workspace.load_records(build.trees)
    empty = [name for record in records for name in record.left_out]
    for host, own in stanzas.declared(build.control).items():
        if host not in build.trees and workspace.load_record(host) is None:
            empty += (stanza.get("Package") for stanza in own.values())
    unwanted = {
        name: "holds no code"
        for name in empty
        if name in build.trees and not docs.has_own_files(build.trees[name], name)
    }
    others = workspace.load_records(build.control.packages)
    current = {
        record.packages.name(suffix) for record in others for suffix in record.packages.suffixes
    }
    kept = []
    for line, name, file in listed_files():
        path = os.path.join(build.destdir, file)
        if name not in (*build.control.packages, *current) and _is_ours(path):
            unwanted[name] = "an earlier build made"
        if name not in unwanted:
            kept.append(f"{line}\n")
            continue
        reporter.note(f"discarding {name}, which {unwanted[name]}")
        with suppress(FileNotFoundError):
            os.unlink(path)
    if len(kept) < len(listed_files()):
        write_text(_FILES, "".join(kept))


def _is_ours(path: str) -> bool:
    if not path.endswith(".deb") or "-dbgsym_" in path or not os.path.exists(path):
        return False
    return tools.output("dpkg-deb", "--field", path, "Auto-Built-Package").strip() == "kpack"


def build_packages(build: Build, jobs: int, reporter: Reporter) -> None:
    """Make undeclared packages as dbgsym ones are made, and declared ones again if they must."""
    commands = []
    for record in workspace.load_records(build.trees):
        for suffix in record.packages.suffixes:
            if not record.declared:
                _assemble(build, record, suffix)
            if _complete_control(record, suffix) or not record.declared:
                options = ["--root-owner-group", *_compression(build, record.host), "--build"]
                commands.append(
                    ["dpkg-deb", *options, workspace.root_of(record, suffix), build.destdir]
                )
    for said in thread_map(lambda command: tools.output(*command), commands, jobs):
        reporter.note(said.strip().removeprefix("dpkg-deb: "))


def _compression(build: Build, host: str) -> Iterator[str]:
    """The option for the compressor that the host's package was built with."""
    paths = (os.path.join(build.destdir, file) for _, name, file in listed_files() if name == host)
    for path in filter(os.path.exists, paths):
        members = (name for name, _ in ar.members(open_region(path)))
        yield from (f"-Z{_COMPRESSORS[name]}" for name in members if name in _COMPRESSORS)


def _assemble(build: Build, record: Record, suffix: str) -> None:
    name, root = record.packages.name(suffix), workspace.root_of(record, suffix)
    shutil.rmtree(f"{root}/DEBIAN", ignore_errors=True)
    docs.install(build, record.host, f"{root}/{docs.FOLDER}/{name}")
    sums = "".join(_md5_line(root, path) for path in list_tree(root).files)
    write_text(f"{root}/DEBIAN/md5sums", sums, 0o644)
    for folder, _, _ in os.walk(root):
        os.chmod(folder, 0o755)

    stanza = stanzas.new_stanza(build.control.packages[record.host], suffix)
    control, variables = (
        f"{workspace.folder(record.host)}/{name}.{kind}" for kind in ("control", "substvars")
    )
    write_text(control, "".join(build.control.source.lines) + "\n" + "\n".join(stanza) + "\n")
    write_text(variables, substvars.edited(os.devnull, record.relations[name]))
    host = built_control(record.tree)
    tools.output(
        "dpkg-gencontrol",
        f"-p{name}",
        f"-c{control}",
        f"-T{variables}",
        f"-P{root}",
        "-DAuto-Built-Package=kpack",  # or dpkg-genchanges warns that it is not declared
        *([f"-v{host.get('Version')}"] if host else []),
    )


def _complete_control(record: Record, suffix: str) -> bool:
    """Add the fields that its stanza does not name, and say whether there were any."""
    path, host = f"{workspace.root_of(record, suffix)}/DEBIAN/control", built_control(record.tree)
    if host is None or not os.path.exists(path):
        return False
    control = Control.read(path)
    (built,) = control.stanzas
    # H-gfx-all is declared as a metapackage, but holds code when that has no other package.
    extra = record.relations[record.packages.name(ALL)] if suffix == ALL else {}
    wanted = {key: ", ".join(items) for key, items in extra.items() if key != "Depends"}
    wanted.update((key, host.get(key)) for key in stanzas.SOURCE_FIELDS)
    missing = {key: value for key, value in wanted.items() if value and not built.get(key)}
    for key, value in missing.items():
        built.set(key, value.replace(VERSION, host.get("Version")))
    if missing:
        write_text(path, str(control), 0o644)
    return bool(missing)


def _md5_line(root: str, path: str) -> str:
    if "\n" in path:
        raise KpackError(f"{path!r}: dpkg allows no newline in a file name; rename it")
    digest = hashlib.md5(usedforsecurity=False)
    for chunk in open_region(f"{root}/{path}").chunks():
        digest.update(chunk)
    return f"{digest.hexdigest()}  {path}\n"
