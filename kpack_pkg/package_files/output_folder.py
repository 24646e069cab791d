"""The folder in which `repack` and `prune -d` work, and leave their results."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kpack_pkg.base.errors import blame, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.fs.locks import locked
from kpack_pkg.fs.scratch import scratch_folder
from kpack_pkg.package_files.original import TAG_DIGITS

_WORK_PREFIX = ".kpack-work-"
# The end of a new package's file name, from its version tag on. Release 0.2 wrote no tag.
_FILE_ENDING = re.compile(
    rf"(?<=kpack1)(?:\.[0-9a-f]{{{TAG_DIGITS}}})?(?=[_.][\w-]+\.(?:deb|rpm)$)"
)


@contextmanager
def working_in(output: str, reporter: Reporter) -> Iterator[str]:
    """Lock the output folder, and yield a scratch folder on the same file system."""
    with locked([], reporter, make=[os.path.abspath(output)]):
        with blame(output):
            for name in os.listdir(output):
                if name.startswith(_WORK_PREFIX):  # we hold the lock, so a killed run left it
                    open_folders(os.path.join(output, name))
                    shutil.rmtree(os.path.join(output, name))
        with scratch_folder(output, _WORK_PREFIX) as scratch:
            try:
                yield scratch
            finally:
                open_folders(scratch)


def open_folders(tree: str) -> dict[str, int]:
    """Make the read-only folders of a copied tree writable. Return their old modes, by path."""
    modes = {}
    for folder, _, _ in os.walk(tree):
        mode = stat.S_IMODE(os.lstat(folder).st_mode)
        if not mode & stat.S_IWUSR:
            modes[folder] = mode
            os.chmod(folder, mode | stat.S_IWUSR)
    return modes


def publish(
    results: Sequence[str], output: str, inputs: Sequence[str], reporter: Reporter
) -> list[str]:
    """Move finished files or trees into the output folder, and return their new paths.

    A package replaces the file that an earlier run made of it with other options. Otherwise
    `apt install out/*` would have two to choose from, and might take the wrong GPU's.
    """
    published = []
    for path in results:
        place = os.path.join(os.path.abspath(output), os.path.basename(path))
        with blame(place):
            os.rename(path, place)
        published.append(place)

    new_names = set(map(os.path.basename, published))
    untagged_names = {_FILE_ENDING.sub("", name) for name in new_names}
    real_inputs = set(map(os.path.realpath, inputs))
    for name in sorted(set(os.listdir(output)) - new_names):
        path = os.path.join(output, name)
        if (
            _FILE_ENDING.sub("", name) in untagged_names
            and os.path.realpath(path) not in real_inputs
        ):
            reporter.note(f"replacing {shown(path)}, which an earlier run made")
            with blame(path):
                os.unlink(path)
    return published
