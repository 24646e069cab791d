"""Tell package files from others, without importing what reads them."""

from __future__ import annotations

import os

from kpack_pkg.base.errors import FormatError, blame
from kpack_pkg.fs.region import open_region

DEBIAN_ENDINGS = (".deb", ".udeb", ".ddeb")
_MAGICS = {b"!<arch>\ndebian-binary": "deb", b"0.939000\n": "deb", b"\xed\xab\xee\xdb": "rpm"}


def package_kind(path: str) -> str | None:
    """ "deb" or "rpm" by its content, "changes" by its name, or None.

    A failed download must not pass for a file with no device code, so a package's name on
    anything else is an error.
    """
    is_named_so = path.lower().endswith((*DEBIAN_ENDINGS, ".rpm", ".changes"))
    if os.path.isdir(path) or not (is_named_so or os.path.isfile(path)):
        return None
    with blame(path):
        head = open_region(path).peek(max(map(len, _MAGICS)))
        for magic, kind in _MAGICS.items():
            if head.startswith(magic):
                return kind
        if path.lower().endswith(".changes"):
            return "changes"
        if is_named_so:
            fault = "does not start as one" if head else "is empty"
            raise FormatError(f"it is named as a package, but {fault}; fetch or build it again")
    return None


def is_debug_package(name: str) -> bool:
    return name.endswith(("-dbgsym", "-debuginfo", "-debugsource"))
