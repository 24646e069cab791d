"""The debug package of each device package, by debhelper's conventions."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection

from kpack_pkg.formats.marker import DEBUG_ENDING
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.package_build.debhelper import docs, workspace
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_files.deb.control import Stanza

SUFFIX = "-dbgsym"


def device_debug(setting: str | None, build_options: Collection[str]) -> str:
    """Combine the setting with DEB_BUILD_OPTIONS, which has the last word, as with dh_strip."""
    if "nostrip" in build_options:
        return "keep"
    if setting in (None, "split") and {"noautodbgsym", "noddebs"} & {*build_options}:
        return "drop"
    return setting or "split"


def fields(device: Stanza) -> dict[str, str]:
    """Return the control fields of the debug package for this built device package."""
    name, version = device.get("Package"), device.get("Version")
    component = device.get("Section").rpartition("/")[0]
    return {
        "Package": name + SUFFIX,
        "Auto-Built-Package": "debug-symbols",
        "Depends": f"{name} (= {version})",
        "Section": "debug" if component in ("", "main") else f"{component}/debug",
        "Priority": "optional",
        "Multi-Arch": "same" if device.get("Multi-Arch") == "same" else "",
        "Description": f"debug symbols for {name}",
    }


def link_docs(root: str, package: str) -> None:
    folder = f"{root}/{docs.FOLDER}"
    os.makedirs(folder, exist_ok=True)
    if not os.path.lexists(f"{folder}/{package}{SUFFIX}"):
        os.symlink(package, f"{folder}/{package}{SUFFIX}")
    for path, _, _ in os.walk(root):
        os.chmod(path, 0o755)


def hand_to_debhelper(record: Record, package: str) -> None:
    """Put a declared package's debug archives where dh_gencontrol and dh_builddeb look.

    Unlike our own, that folder outlives dh_prep, so an earlier build's archives may be there.
    """
    root = workspace.dbgsym_root(package)
    if os.path.isdir(root):
        files = [path for path in list_tree(root).files if not path.startswith("DEBIAN/")]
        stale = [path for path in files if ".kpack" in path and path.endswith(DEBUG_ENDING)]
        for path in stale:
            os.unlink(f"{root}/{path}")
        if stale == files:
            shutil.rmtree(root)
    suffix = package.removeprefix(f"{record.host}-")
    device = record.packages.devices.get(suffix)
    if device and device.debug_archives:
        for path in device.debug_archives:
            os.makedirs(os.path.dirname(f"{root}/{path}"), exist_ok=True)
            os.link(f"{workspace.debug_root_of(record, suffix)}/{path}", f"{root}/{path}")
        link_docs(root, package)
