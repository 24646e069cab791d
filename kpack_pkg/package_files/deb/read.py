"""Read built Debian packages, and the .changes files that list them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from debian.deb822 import Changes

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError, blame, shown
from kpack_pkg.fs.region import open_region, sha256
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.package_files.deb.control import Control, fields_of
from kpack_pkg.package_files.deb.relations import parse_relations
from kpack_pkg.package_files.detect import DEBIAN_ENDINGS, is_debug_package
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import PackageRelations, Term, names_in


def package_of(fields: Mapping[str, str]) -> Package:
    """Describe the package that has this control stanza."""

    def terms(*keys: str) -> list[Term]:
        return [term for key in keys for term in parse_relations(fields.get(key, ""))]

    return Package(
        kind="deb",
        name=fields.get("Package", ""),
        version=fields.get("Version", ""),
        architecture=fields.get("Architecture", ""),
        relations=PackageRelations(
            requires=terms("Pre-Depends", "Depends"),
            conflicts=terms("Conflicts", "Breaks"),
            provides=list(names_in(terms("Provides"))),
            replaces=list(names_in(terms("Replaces"))),
        ),
        summary=fields.get("Description", "").partition("\n")[0],
        multi_arch=fields.get("Multi-Arch", ""),
    )


def package_in(tree: str) -> Package:
    """Describe the package that dpkg-deb would make of this tree."""
    (control,) = Control.read(f"{tree}/DEBIAN/control").stanzas
    listing = list_tree(tree, skip=(os.path.join(tree, "DEBIAN/"),))
    return replace(package_of(control.fields), root=tree, listing=listing)


def read_deb(path: str, root: str) -> tuple[Package, list[str]]:
    """Return the package, with no files yet, and the command that prints those as a tar file."""
    from kpack_pkg.package_files.extract import tar_from

    path, text = os.path.abspath(path), b""
    # Not `dpkg-deb --field`, which makes a folder of its own in TMPDIR.
    with tar_from(["dpkg-deb", "--ctrl-tarfile", path], path, scratch=root) as tar:
        for member in tar:
            if os.path.normpath(member.name) == "control" and member.isfile():
                if member.size > limits.TEXT_BYTES:
                    raise LimitError(f"its control file is past the limit of {limits.TEXT_BYTES}")
                content = tar.extractfile(member)
                text = content.read() if content else b""
    fields = fields_of(text.decode("utf-8", "replace").split("\n"))
    if not fields.get("Package"):
        raise FormatError("damaged: its control file names no package; fetch or build it again")
    return replace(package_of(fields), root=root), ["dpkg-deb", "--fsys-tarfile", path]


def listed_in(path: str, with_debug: bool = False) -> list[str]:
    """List the packages of a .changes file, and check each against it.

    Debug packages are often kept elsewhere, so even `with_debug` takes only those that are here.
    """
    with blame(path):
        changes = Changes(open_region(path).read().decode("utf-8-sig", "replace").splitlines())
        rows = changes.get("Checksums-Sha256")
        if not rows:
            raise FormatError("it lists no files in Checksums-Sha256")
        packages = []
        for row in rows if isinstance(rows, list) else [rows]:
            name = row.get("name", "")
            if "/" in name or "\0" in name or not name:
                raise FormatError(f"'{shown(name)}' is not the name of a file beside it")
            file = os.path.join(os.path.dirname(path), name)
            is_debug = is_debug_package(name.partition("_")[0])
            is_passed_over = is_debug and not (with_debug and os.path.exists(file))
            if name.endswith(DEBIAN_ENDINGS) and not is_passed_over:
                packages.append(file)
                with blame(name):
                    if sha256(open_region(file).chunks()).hex() != row["sha256"]:
                        raise FormatError("it does not match its checksum; fetch it again")
        if not packages:
            raise FormatError("it lists no binary package")
    return packages
