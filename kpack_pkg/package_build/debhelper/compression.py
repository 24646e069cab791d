"""Choose dpkg-deb's compression for the packages that we build ourselves.

xz gains next to nothing on archives that zstd has compressed, and would take most of the build's
time. So a package that holds only such archives gets a quick compression.
"""

from __future__ import annotations

import os

from kpack_pkg.formats import ar
from kpack_pkg.fs.region import open_region
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.subpackages.package_set import PackageSet

_COMPRESSORS = {
    "data.tar": "none",
    "data.tar.gz": "gzip",
    "data.tar.xz": "xz",
    "data.tar.zst": "zstd",
}
_OTHER_BYTES = 1 << 18  # what a package may have beside its archives, such as its changelog


def dpkg_deb_options(packages: PackageSet, root: str, model: str | None) -> list[str]:
    """Return the options with which to pack the tree `root`.

    `model` is a .deb that dh_builddeb made, which shows the compressor that the packager chose.
    """
    compressor = _compressor_of(model) if model else None
    is_chosen_by_builder = bool(os.environ.get("DPKG_DEB_COMPRESSOR_TYPE"))
    if is_chosen_by_builder or compressor == "none" or not _holds_only_archives(packages, root):
        return [f"-Z{compressor}"] if compressor else []
    return ["-Zzstd" if compressor == "zstd" else "-Zgzip", "-z1"]  # every dpkg reads gzip


def _compressor_of(deb: str) -> str | None:
    for name, _ in ar.members(open_region(deb)):
        if name in _COMPRESSORS:
            return _COMPRESSORS[name]
    return None


def _holds_only_archives(packages: PackageSet, root: str) -> bool:
    """Say whether this tree has next to nothing but zstd archives."""
    archives = {
        path
        for device in packages.devices.values()
        for path in (*device.archives, *device.debug_archives)
    }
    files = set(list_tree(root).files)
    if not packages.is_compressed or not files & archives or files & set(packages.loose):
        return False
    return sum(os.path.getsize(f"{root}/{path}") for path in files - archives) <= _OTHER_BYTES
