"""The folder in which `repack` and `prune -d` work, and leave their results."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kpack_pkg.base.errors import blame, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.fs.locks import locked
from kpack_pkg.fs.scratch import scratch_folder
from kpack_pkg.package_files.original import TAG_DIGITS, WrittenPackage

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
                if name.startswith(_WORK_PREFIX):  # we hold the lock, so its run was killed
                    remove_tree(os.path.join(output, name))
        with scratch_folder(output, _WORK_PREFIX) as scratch:
            yield scratch


def remove_tree(folder: str) -> None:
    """Remove a tree of ours, even if some of its folders are read-only."""
    for parent, _, _ in os.walk(folder):
        os.chmod(parent, 0o700)
    shutil.rmtree(folder)


def publish_packages(
    packages: Sequence[WrittenPackage], output: str, inputs: Sequence[str], reporter: Reporter
) -> list[WrittenPackage]:
    """Move finished packages into the output folder, and return them with their new paths.

    Each replaces the file that an earlier run made of the same package with other options.
    Otherwise `apt install out/*` would have two to choose from, and might take the wrong GPU's.
    """
    published = []
    for package in packages:
        place = os.path.join(os.path.abspath(output), os.path.basename(package.path))
        with blame(place):
            os.rename(package.path, place)
        published.append(package._replace(path=place))

    new_names = {os.path.basename(package.path) for package in published}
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
