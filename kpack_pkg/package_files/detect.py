"""Tell packages, wheels and other archives from plain files, without importing their readers."""

from __future__ import annotations

import os
from collections.abc import Iterable

from kpack_pkg.base.errors import FormatError, UnsupportedError, blame, shown
from kpack_pkg.fs.region import open_region

DEBIAN_ENDINGS = (".deb", ".udeb", ".ddeb")
_PACKAGE_ENDINGS = (*DEBIAN_ENDINGS, ".rpm", ".whl", ".changes")
_MAGICS = {b"!<arch>\ndebian-binary": "deb", b"0.939000\n": "deb", b"\xed\xab\xee\xdb": "rpm"}
_ZIP_MAGIC = b"PK\x03\x04"

# What we cannot look into: the offset of its magic bytes, those bytes, and its name in messages.
_OTHER_ARCHIVES = (
    (257, b"ustar", "a tar archive"),
    (0, _ZIP_MAGIC, "a zip archive"),
    (0, b"\x1f\x8b", "compressed with gzip"),
    (0, b"\xfd7zXZ\0", "compressed with xz"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4"),
    (4, b"1AY&SY", "compressed with bzip2"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (0, b"07070", "a cpio archive"),
    (0, b"hsqs", "a squashfs image"),
    (32, b"SIF_MAGIC", "an Apptainer image"),
)
_ARCHIVE_ENDINGS = (
    *(*DEBIAN_ENDINGS, ".rpm", ".whl", ".conda", ".zip", ".7z", ".sif", ".squashfs"),
    *(".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.zst", ".tar.bz2"),
)


def package_kind(path: str) -> str | None:
    """Return "deb" or "rpm" by a file's content, "wheel" or "changes" by its name, or None.

    A failed download must not pass for a file with no device code, so a package's name on
    anything else is an error.
    """
    name = path.lower()
    has_package_name = name.endswith(_PACKAGE_ENDINGS)
    if os.path.isdir(path) or not (has_package_name or os.path.isfile(path)):
        return None
    with blame(path):
        head = open_region(path).peek(max(map(len, _MAGICS)))
        for magic, kind in _MAGICS.items():
            if head.startswith(magic):
                return kind
        if name.endswith(".changes"):
            return "changes"
        if name.endswith(".whl") and head.startswith(_ZIP_MAGIC):
            return "wheel"
        if has_package_name:
            fault = "does not start as one" if head else "is empty"
            raise FormatError(f"it is named as a package, but {fault}; fetch or build it again")
    return None


def refuse_other_archive(path: str) -> None:
    """Raise for an archive that we cannot open, which must not pass for one with no device code."""
    if not os.path.isfile(path):
        return
    with blame(path):
        head = open_region(path).peek(512)
        for offset, magic, description in _OTHER_ARCHIVES:
            if head.startswith(magic, offset):
                raise UnsupportedError(
                    f"it is {description}, and was not opened; unpack it, and name what it holds"
                )


def describe_unopened(paths: Iterable[str]) -> str | None:
    """Say which of the files that a walk passed over are archives, going by their names."""
    archives = [path for path in paths if path.endswith(_ARCHIVE_ENDINGS)]
    if not archives:
        return None
    others = f", nor {len(archives) - 1} more like it" if archives[1:] else ""
    return (
        f"{shown(archives[0])} was not opened{others}; "
        "name a wheel or a package itself, and unpack any other archive"
    )


def is_debug_package(name: str) -> bool:
    return name.endswith(("-dbgsym", "-debuginfo", "-debugsource"))
