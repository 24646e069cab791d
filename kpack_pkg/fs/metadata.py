"""Carry a file's owner, mode, extended attributes and times over to its replacement."""

from __future__ import annotations

import errno
import os
import stat


def _attributes(path: str) -> dict[str, bytes]:
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(path, name, follow_symlinks=False) for name in names}


def copy_metadata(
    source: str, status: os.stat_result, target: str, with_owner: bool = True
) -> None:
    """Copy a file's owner, attributes, mode and times. `status` is from before it was read.

    The order matters: chown clears set-id bits and capabilities, and a read-only
    file takes no attributes.
    """
    now = os.lstat(target)
    if with_owner and (now.st_uid, now.st_gid) != (status.st_uid, status.st_gid):
        os.chown(target, status.st_uid, status.st_gid, follow_symlinks=False)
    wanted, present = _attributes(source), _attributes(target)
    for name in present.keys() - wanted.keys():
        if not name.startswith("security."):  # an ACL that the folder handed down
            os.removexattr(target, name, follow_symlinks=False)
    for name in sorted(wanted, reverse=True):  # an ACL sets the mode, so user.* goes first
        if present.get(name) != wanted[name]:
            os.setxattr(target, name, wanted[name], follow_symlinks=False)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
