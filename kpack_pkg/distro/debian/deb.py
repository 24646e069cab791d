"""Read built Debian packages, and the .changes files that list them."""

from __future__ import annotations

import os
from collections.abc import Mapping

from debian.deb822 import Changes

from kpack_pkg.distro import names, tools
from kpack_pkg.distro.debian.control import fields_of
from kpack_pkg.distro.debian.relations import parse
from kpack_pkg.distro.package import Package, Wanted
from kpack_pkg.errors import FormatError, blame, shown
from kpack_pkg.fs.region import open_region, sha256
from kpack_pkg.fs.tree import Listing


def package_of(fields: Mapping[str, str], root: str, listing: Listing) -> Package:
    def wanted(*keys: str) -> list[list[Wanted]]:
        return [
            [Wanted(item.name, item.version if item.operator == "=" else None) for item in choices]
            for key in keys
            for choices in parse(fields.get(key, ""))
        ]

    requires, skip = wanted("Depends", "Pre-Depends"), names.skip("")
    return Package(
        name=fields.get("Package", ""),
        version=fields.get("Version", ""),
        requires=requires,
        provides={item for choices in wanted("Provides") for item in choices},
        root=root,
        listing=listing,
        exact_form="Depends: HOST (= ${binary:Version})",
        bridge_cure="add ${misc:Depends} to its Depends",
        architecture=fields.get("Architecture", ""),
        choices={
            item.name.removeprefix(skip): default.name
            for default, *others in requires
            for item in others
            if item.name.startswith(skip)
        },
    )


def read_deb(path: str, root: str) -> tuple[Package, list[str]]:
    """The package, with no files yet, and the command that prints those as a tar file."""
    path = os.path.abspath(path)
    fields = fields_of(tools.output("dpkg-deb", "--field", path).split("\n"))
    return package_of(fields, root, Listing([], [], [])), ["dpkg-deb", "--fsys-tarfile", path]


def listed_in(path: str) -> list[str]:
    """The packages of a .changes file, each checked against it. Debug symbols are left out."""
    with blame(path):
        changes = Changes(open_region(path).read().decode("utf-8-sig", "replace").splitlines())
        rows = changes.get("Checksums-Sha256")
        if not rows:
            raise FormatError("it lists no files in Checksums-Sha256")
        found = []
        for row in rows if isinstance(rows, list) else [rows]:
            name = row.get("name", "")
            if "/" in name or not name:
                raise FormatError(f"'{shown(name)}' is not the name of a file beside it")
            if name.endswith((".deb", ".udeb")) and "-dbgsym_" not in name:
                found.append(os.path.join(os.path.dirname(path), name))
                with blame(name):
                    if sha256(open_region(found[-1]).chunks()).hex() != row["sha256"]:
                        raise FormatError("it does not match its checksum")
        if not found:
            raise FormatError("it lists no binary package")
    return found
