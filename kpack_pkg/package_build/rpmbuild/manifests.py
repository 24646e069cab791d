"""Write each host's manifest into the build root, and get it into that host's package."""

from __future__ import annotations

import os
from collections.abc import Sequence

from kpack_pkg.fs.atomic import write_text
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_build.rpmbuild.kpack_packages import promised
from kpack_pkg.package_build.rpmbuild.spec import Spec
from kpack_pkg.package_files.rpm.filelists import FileListWriter
from kpack_pkg.subpackages.manifest import write_manifest
from kpack_pkg.subpackages.package_set import PackageSet


def write_manifests(spec: Spec, are_final: bool) -> None:
    """Write the manifests. They get the files' hashes only once rpm's scripts have run."""
    root = spec.macros["buildroot"]
    for record in spec.records():
        if record.packages.manifest:
            packages = _as_declared(spec._replace(named_host=record.host), record.packages)
            write_manifest(packages, root, (lambda _: root) if are_final else None)
            write_text(f"{spec.state}/has-manifests", "")  # for %kpack_offload


def _as_declared(spec: Spec, built: PackageSet) -> PackageSet:
    """Leave out what declared packages cannot express. check_declared.py has judged that."""
    declared = spec.declaration("packages")
    if declared is None:
        return built
    expected, devices = promised(spec, declared).devices, {}
    for suffix, device in built.devices.items():
        needs = {
            other: why
            for other, why in device.needs.items()
            if suffix == ALL or other in expected[suffix].needs
        }
        declared_here = expected[suffix].held if suffix in expected else ()
        aliases = {name: link for name, link in device.aliases.items() if name in declared_here}
        devices[suffix] = device._replace(needs=needs, aliases=aliases)
    return built._replace(devices=devices)


def manifest_lines(spec: Spec, writer: FileListWriter, records: Sequence[Record]) -> dict[str, str]:
    """Return the lines of each list that the macros add to a %files section, by its name.

    A host takes its own manifest. Every other is excluded, since a glob could take it.
    """
    manifests = {
        record.host: record.packages.manifest for record in records if record.packages.manifest
    }

    def lines(host: str | None) -> str:
        its_own = [path for name, path in manifests.items() if name == host]
        rest = [path for name, path in manifests.items() if name != host]
        foreign_folders = {*map(os.path.dirname, rest)} - {*map(os.path.dirname, its_own)}
        taken = writer.lines(its_own, list(map(os.path.dirname, its_own)))
        return taken + writer.lines(rest, sorted(foreign_folders), "%exclude ")

    hosts = (spec.macros["_kpack_name"], *(record.host for record in records))
    return {"others": lines(None), **{f"hosts/{host}": lines(host) for host in hosts}}
