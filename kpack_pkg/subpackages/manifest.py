"""Write the manifest of a host that gives loose files away."""

from __future__ import annotations

import json
import os
from typing import Callable

from kpack_pkg.device_code.loose_files import gpu_folders
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.fs.links import folders_above
from kpack_pkg.package_files.manifest import ENDING, FOLDER, SCHEMA, ManifestEntry
from kpack_pkg.package_files.package import content_of
from kpack_pkg.subpackages.package_set import PackageSet


def manifest_path(packages: PackageSet, archive_dir: str) -> str:
    """Return the manifest's path within the host, or nothing if no loose file moves.

    The manifest lies beside the archives' folder and not in it, since many specs `%exclude` that.
    """
    if not packages.loose:
        return ""
    first = packages.loose[0]
    has_archives = any(device.archives for device in packages.devices.values())
    if not (has_archives or first.startswith("usr/")):  # stay within its private prefix
        parent = next((f for f in folders_above(first) if f not in gpu_folders(first)), "")
    elif archive_dir.count("/") < 2:  # beside opt/foo is no place of the package's
        parent = archive_dir
    else:
        parent = os.path.dirname(archive_dir)
    return os.path.normpath(os.path.join(parent, FOLDER, packages.host + ENDING))


def write_manifest(packages: PackageSet, tree: str, tree_of: Callable[[str], str] | None) -> None:
    """Put the manifest into the host's `tree`, if it needs one.

    `tree_of` gives each device package's tree by its suffix. Pass None if the files may still
    change: their contents are then left out.
    """
    if not packages.manifest:
        return

    def content(suffix: str, path: str) -> str | None:
        if tree_of and os.path.lexists(os.path.join(tree_of(suffix), path)):
            return content_of(tree_of(suffix), path)
        return None

    entries = {
        suffix: ManifestEntry(
            processors=device.held,
            needs=sorted(device.needs),
            files={path: content(suffix, path) for path in device.loose},
        )._asdict()
        for suffix, device in packages.devices.items()
    }
    fields = {"schema": SCHEMA, "host": packages.host, "packages": entries}
    place = os.path.join(tree, packages.manifest)
    new_folders = [folder for folder in folders_above(packages.manifest) if not _has(tree, folder)]
    write_text(place, json.dumps(fields, indent=1, sort_keys=True) + "\n", 0o644)
    for folder in new_folders:  # whatever the umask
        os.chmod(os.path.join(tree, folder), 0o755)


def _has(tree: str, path: str) -> bool:
    return os.path.exists(os.path.join(tree, path))
