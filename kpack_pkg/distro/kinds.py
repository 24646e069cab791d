"""Tell package files from others, without importing what reads them."""

from __future__ import annotations

import os

from kpack_pkg.errors import blame
from kpack_pkg.fs.region import open_region

_MAGICS = {b"!<arch>\ndebian-binary": "deb", b"\xed\xab\xee\xdb": "rpm"}


def package_kind(path: str) -> str | None:
    """ "deb" or "rpm" by its content, "changes" by its name, or None."""
    if not os.path.isfile(path):
        return None
    with blame(path):
        head = open_region(path).peek(max(map(len, _MAGICS)))
    found = (kind for magic, kind in _MAGICS.items() if head.startswith(magic))
    return next(found, "changes" if path.endswith(".changes") else None)
