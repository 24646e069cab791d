"""Find device packages whose code nothing in the set would use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from kpack_pkg.base.errors import shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.device_code.audit import CheckedBinary
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import names_in
from kpack_pkg.package_files.roles import host_of, plain_name


def orphans(
    packages: Sequence[Package], binaries: Sequence[CheckedBinary], reporter: Reporter
) -> Iterator[str]:
    used = {
        location.path
        for binary in binaries
        for location, archive in binary.reach.archives.items()
        if binary.marker.kernel_name in archive.binaries
    }
    used.update(location.path for binary in binaries for location in binary.reach.unreadable)
    known = {package.name for package in packages}
    released = {(package.name, package.version) for package in packages}
    for device in packages:
        host = host_of(device)
        if host is None:
            continue
        pattern = re.compile(rf"(?:.*/)?{re.escape(host)}(_[^_/]+)?_gfx[^/]+\.kpack", re.S)
        archives = list(filter(pattern.fullmatch, device.listing.files))
        unused = [p for p in archives if os.path.abspath(os.path.join(device.root, p)) not in used]
        if not (unused or _is_tied(device, host)):  # others may have such a name too
            continue
        if host not in known:
            yield f"the set has GPU code of {host}, but not that package; name it too"
        elif (host, device.version) not in released:
            reporter.warn(
                f"{device.name} {device.version} is not checked, "
                f"as the set has no {host} of that version"
            )
        elif unused:
            yield (
                f"{device.name} has code for binaries that no package holds, in "
                f"/{shown(unused[0])}; name their package too, or exclude them from the split"
            )


def _is_tied(device: Package, host: str) -> bool:
    mentioned = names_in([*device.stated.requires, *device.stated.conflicts])
    return any(plain_name(i.name) == host and i.version == device.version for i in mentioned)
