"""Tell the user how to install the packages that `repack` or `prune -d` made."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import PurePath

from kpack_pkg.base.errors import shown

# The version of a new package may sort below that of an earlier one, made with other options.
_INSTALL = {".deb": "apt install --allow-downgrades", ".rpm": "dnf install"}


def print_install_commands(paths: Sequence[str], folder: str) -> None:
    """Print a command for each format. `folder` is the output folder, as the user typed it."""
    if not any(path.endswith(tuple(_INSTALL)) for path in paths):
        return
    print("The new packages are unsigned. To install them, run:")
    for ending, command in _INSTALL.items():
        names = [os.path.basename(path) for path in paths if path.endswith(ending)]
        if names:
            files = [os.path.join(".", PurePath(folder, name)) for name in names]
            print(f"  {command} {shown(shlex.join(files))}")
