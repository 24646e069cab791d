"""dh_kpack_restore and dh_kpack_builddeb: what can only be done late in a build."""

from __future__ import annotations

import gzip
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from kpack_pkg.distro import names
from kpack_pkg.distro.debian import stanzas, workspace
from kpack_pkg.distro.debian.control import CONTROL, Control, Stanza
from kpack_pkg.distro.debian.workspace import Build, Split
from kpack_pkg.errors import KpackError
from kpack_pkg.fs.atomic import write_file, write_text
from kpack_pkg.fs.region import open_region
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.parallel import thread_map
from kpack_pkg.reporter import Reporter

_DOCS = "usr/share/doc"


def _splits(build: Build) -> Iterator[Split]:
    return filter(None, map(workspace.load_split, build.trees))


def restore(build: Build) -> None:
    for split in _splits(build):
        split.unshelter()
        for suffix in split.suffixes if split.declared else ():
            name, root = names.package(split.host, suffix), split.root(suffix)
            docs = f"{root}/{_DOCS}/{name}"
            if os.path.islink(docs):  # --link-doc: to depend on the host would be a cycle
                owner = os.path.basename(os.readlink(docs))
                os.unlink(docs)
                _install_docs(_docs_of(build, owner), docs)
                workspace.drop_dependency(name, owner)


def require_split(build: Build) -> None:
    for host in stanzas.declared(build.control):
        if host in build.trees and workspace.load_split(host) is None:
            raise KpackError(
                f"dh_kpack has not run on {host}, so its device packages would ship empty; "
                "call it in debian/rules before dh_kpack_restore"
            )


def _docs_of(build: Build, package: str, tree: str | None = None) -> str:
    docs = f"{tree or build.trees.get(package, f'debian/{package}')}/{_DOCS}/{package}"
    if os.path.islink(docs):
        owner = os.path.basename(os.readlink(docs))
        return f"{build.trees.get(owner, f'debian/{owner}')}/{_DOCS}/{owner}"
    return docs


def _install_docs(source: str, target: str) -> None:
    """Copy the copyright file and the Debian changelog, or else take the source package's."""
    os.makedirs(target, exist_ok=True)
    present = sorted(os.listdir(source)) if os.path.isdir(source) else []
    logs = [name for name in present if name.startswith("changelog.Debian")]
    logs = logs or [name for name in present if name in ("changelog", "changelog.gz")]
    files = {name: f"{source}/{name}" for name in logs}
    if not present:  # they belong to a package that this build does not make
        native = "-" not in _dpkg("dpkg-parsechangelog", "-SVersion")
        files["changelog" if native else "changelog.Debian"] = "debian/changelog"
    files["copyright"] = f"{source}/copyright" if "copyright" in present else "debian/copyright"
    for name, path in files.items():
        if os.path.isfile(path):
            data = open_region(path).read()
            if name != "copyright" and not name.endswith(".gz"):
                name, data = f"{name}.gz", gzip.compress(data, mtime=0)
            write_file(f"{target}/{name}", [data], 0o644)


def _dpkg(*command: str) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, errors="replace")
    if done.returncode:
        raise KpackError(f"{command[0]} failed with status {done.returncode}")
    return done.stdout.strip()


def _built_control(tree: str) -> Stanza | None:
    path = f"{tree}/DEBIAN/control"
    return Control.read(path).stanzas[0] if os.path.exists(path) else None


def build_undeclared(build: Build, jobs: int, reporter: Reporter) -> None:
    """Make packages that debian/control does not name, the way dbgsym packages are made."""
    roots = [
        _assemble(build, split, suffix)
        for split in _splits(build)
        for suffix in split.suffixes
        if not split.declared
    ]

    def pack(root: str) -> str:
        return _dpkg("dpkg-deb", "--root-owner-group", "--build", root, build.destdir)

    for said in thread_map(pack, roots, jobs):
        reporter.note(said.removeprefix("dpkg-deb: "))


def _assemble(build: Build, split: Split, suffix: str) -> str:
    name, root = names.package(split.host, suffix), split.root(suffix)
    shutil.rmtree(f"{root}/DEBIAN", ignore_errors=True)
    _install_docs(_docs_of(build, split.host, split.tree), f"{root}/{_DOCS}/{name}")
    sums = "".join(_md5_line(root, path) for path in list_tree(root).files)
    write_text(f"{root}/DEBIAN/md5sums", sums, 0o644)
    for folder, _, _ in os.walk(root):
        os.chmod(folder, 0o755)

    stanza = stanzas.new_stanza(build.control.packages[split.host], suffix)
    control, substvars = (
        f"{workspace.folder(split.host)}/{name}.{kind}" for kind in ("control", "substvars")
    )
    write_text(control, "".join(build.control.source.lines) + "\n" + "\n".join(stanza) + "\n")
    write_text(substvars, "")
    workspace.add_relations(substvars, split.relations[name])
    host = _built_control(split.tree)
    _dpkg(
        "dpkg-gencontrol",
        f"-p{name}",
        f"-c{control}",
        f"-T{substvars}",
        f"-P{root}",
        "-DAuto-Built-Package=kpack",  # or dpkg-genchanges warns that it is not declared
        *([f"-v{host.get('Version')}"] if host else []),
    )
    return root


def _md5_line(root: str, path: str) -> str:
    if "\n" in path:
        raise KpackError(f"{path!r}: dpkg allows no newline in a file name; rename it")
    digest = hashlib.md5(usedforsecurity=False)
    for chunk in open_region(f"{root}/{path}").chunks():
        digest.update(chunk)
    return f"{digest.hexdigest()}  {path}\n"


def withdraw_empty(build: Build, reporter: Reporter) -> None:
    """dh has no way to drop a package halfway through, so it was built, empty."""
    unwanted = {name for split in _splits(build) for name in split.withdrawn}
    if not unwanted or not os.path.exists("debian/files"):
        return
    kept = []
    with open("debian/files", encoding="utf-8") as file:
        for line in file:
            name = line.partition("_")[0]
            if name not in unwanted:
                kept.append(line)
                continue
            reporter.note(f"withdrawing {name}, which holds no code")
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(build.destdir, line.split()[0]))
    write_text("debian/files", "".join(kept))


def check_relations(build: Build) -> None:
    """The last word: what dpkg-gencontrol wrote, whatever debian/rules did on the way."""
    for split in _splits(build):
        host = _built_control(split.tree)
        if host is None or not split.processors:
            continue
        trees = {names.package(split.host, s): split.root(s) for s in split.suffixes}
        for name, tree in {split.host: split.tree, **trees}.items():
            if built := _built_control(tree):  # else it was left out with -N
                _require_relations(built, split.relations[name], host.get("Version"))
        if any(os.path.isdir(workspace.shelter(split.host, name)) for name in split.processors):
            raise KpackError(
                f"the device packages of {split.host} lack their loose code objects; "
                "call dh_kpack_restore before dh_gencontrol"
            )


def _require_relations(built: Stanza, relations: stanzas.Relations, version: str) -> None:
    for key in stanzas.ESSENTIAL_FIELDS:
        for item in relations.get(key, ()):
            wanted = item.replace(stanzas.VERSION, version)
            if stanzas.VERSION in item and wanted not in built.get(key):
                raise KpackError(
                    f"{built.get('Package')} was built without '{key}: {wanted}'; name "
                    f"${{misc:{key}}} in {CONTROL}, and give a host and its device packages "
                    "one version"
                )
