"""Lintian overrides for a device package, which may have no debian/ file to keep them in."""

from __future__ import annotations

import os
from pathlib import Path

from kpack_pkg.fs.transaction import Transaction

_CODE_OBJECT_TAGS = (
    "binary-from-other-architecture",
    "shared-library-lacks-prerequisites",
    "unstripped-binary-or-object",
)


def override_code_object_tags(transaction: Transaction, root: str, package: str) -> None:
    path = f"{root}/usr/share/lintian/overrides/{package}"
    text = Path(path).read_text("utf-8", "surrogateescape") if os.path.exists(path) else ""
    lines = [f"{package}: {tag}\n" for tag in _CODE_OBJECT_TAGS if tag not in text]
    if lines:
        note = "# These ELF files are GPU code objects, which strip would damage.\n"
        transaction.write(path, (text and text.rstrip("\n") + "\n") + note + "".join(lines))
