"""What the dh commands know of the build, and where they leave things for each other."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from kpack_pkg.fs.tree import group_links, list_tree
from kpack_pkg.package_build.hide_from_strip import bring_back
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_files.deb.control import Control

HOST = "host"  # in place of a suffix


class Build(NamedTuple):
    """As Dh_Lib sees it. Paths count from the top of the source package."""

    control: Control
    trees: dict[str, str]  # the packages to act on
    buildable: frozenset[str]  # for this architecture and these profiles
    compat: int
    multiarch: str
    destdir: str
    version: str  # of the source package
    dbgsym_type: str  # Ubuntu calls its debug packages ddeb
    in_sequence: bool  # whether dh runs our later commands too

    def tree(self, package: str) -> str:
        return self.trees.get(package, f"debian/{package}")


def folder(host: str) -> str:
    return f"debian/.debhelper/generated/{host}/kpack"  # dh_prep and dh_clean remove it


def record_file(host: str) -> str:
    return f"{folder(host)}/record.json"


def bridge_link(host: str) -> str:
    return f"debian/{host}.kpack-bridge.debhelper"  # they remove this too


def device_prefix(host: str, declared: bool) -> str:
    return f"debian/{host}-" if declared else f"{folder(host)}/packages/"


def root_of(record: Record, suffix: str) -> str:
    return record.tree if suffix == HOST else device_prefix(record.host, record.declared) + suffix


def debug_trees(host: str) -> tuple[str, str]:
    """Return what goes before and after a suffix, to give the tree of its debug archives."""
    return f"{folder(host)}/debug/", "-dbgsym"


def debug_root_of(record: Record, suffix: str) -> str:
    return suffix.join(debug_trees(record.host))


def dbgsym_root(package: str) -> str:
    """Return where debhelper looks for the files of a declared package's debug package."""
    return f"debian/.debhelper/{package}/dbgsym-root"


def aside_of(record: Record, suffix: str) -> str:
    """Return where that package's code objects wait while dh_strip runs."""
    return f"{folder(record.host)}/aside/{HOST if suffix == HOST else f'for-{suffix}'}"


def bring_all_back(record: Record) -> None:
    for suffix in (HOST, *record.packages.devices):
        bring_back(aside_of(record, suffix), root_of(record, suffix))


def installed_sizes(record: Record) -> dict[str, int]:
    """Return the bytes in the files of the host and of each device package, by name."""
    roots = {record.packages.name(s): root_of(record, s) for s in record.packages.devices}
    sizes = {}
    for name, root in {record.host: record.tree, **roots}.items():
        paths = [path for path in list_tree(root).files if not path.startswith("DEBIAN/")]
        sizes[name] = sum(file.status.st_size for file in group_links(root, paths))
    return sizes


def load_record(host: str) -> Record | None:
    return Record.read(record_file(host)) if os.path.exists(record_file(host)) else None


def load_records(hosts: Iterable[str]) -> list[Record]:
    return list(filter(None, map(load_record, hosts)))
