"""The copyright file and the changelog that every package must have."""

from __future__ import annotations

import gzip
import os

from kpack_pkg.base import programs
from kpack_pkg.fs.atomic import write_file
from kpack_pkg.fs.region import open_region
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.package_build.debhelper.workspace import Build

FOLDER = "usr/share/doc"


def install(build: Build, package: str, target: str) -> None:
    """Copy those of `package` into `target`, or else take the source package's."""
    source = f"{build.tree(package)}/{FOLDER}/{package}"
    if os.path.islink(source):
        owner = os.path.basename(os.readlink(source))
        source = f"{build.tree(owner)}/{FOLDER}/{owner}"
    os.makedirs(target, exist_ok=True)
    present = sorted(os.listdir(source)) if os.path.isdir(source) else []
    logs = [name for name in present if name.startswith("changelog.Debian")]
    logs = logs or [name for name in present if name in ("changelog", "changelog.gz")]
    files = {name: f"{source}/{name}" for name in logs}
    if not present:  # they belong to a package that this build does not make
        native = "-" not in programs.output("dpkg-parsechangelog", "-SVersion")
        files["changelog" if native else "changelog.Debian"] = "debian/changelog"
    files["copyright"] = f"{source}/copyright" if "copyright" in present else "debian/copyright"
    for name, path in files.items():
        if os.path.isfile(path):
            data = open_region(path).read()
            if name != "copyright" and not name.endswith(".gz"):
                name, data = f"{name}.gz", gzip.compress(data, mtime=0)
            write_file(f"{target}/{name}", [data], 0o644)


def has_own_files(root: str, package: str) -> bool:
    """Say whether the packager gave it more than debhelper gives every package."""
    listing, folder = list_tree(root), f"{FOLDER}/{package}"
    usual = (
        f"{folder}/changelog",
        f"{folder}/copyright",
        f"{folder}/NEWS.Debian",
        "usr/share/bug/",
    )
    usual_control = ("DEBIAN/control", "DEBIAN/md5sums")
    return any(
        not path.startswith(usual) and path not in (folder, *usual_control)
        for path in (*listing.files, *listing.symlinks)
        if path != f"usr/share/lintian/overrides/{package}"
    )
