"""Tell hosts and their device packages by their names and relations."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kpack_pkg.gpu.groups import ALL, ANY
from kpack_pkg.gpu.targets import is_processor
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Named, names_in

# The names by which a machine chooses its GPUs, such as kpack-gfx90a or kpack-skip-gfx90a.
OWN_NAME = re.compile(rf"{names.OWN_PREFIX}(?:[a-z]+-)?(gfx[0-9a-z-]+)")


def plain_name(name: str) -> str:
    """Without the architecture that a relation may add, as in foo:amd64 or foo(x86-64)."""
    return re.split("[:(]", name, maxsplit=1)[0]


def host_in(name: str) -> str | None:
    """H, if this is a name such as H-gfx90a, H-gfx110x, H-gfx-all or H-gfx-any."""
    host, _, rest = plain_name(name).rpartition("-gfx")
    suffix = f"gfx{rest}"
    return host if host and (suffix in (ALL, ANY) or is_processor(suffix)) else None


def host_of(package: Package) -> str | None:
    """The host, if this is a device package or H-gfx-all. A group is known by what it provides."""
    for name in (package.name, *(item.name for item in package.stated.provides)):
        host = host_in(name)
        if host and package.name.startswith(f"{host}-") and not package.is_debug:
            return host
    return None


def offers_a_choice(package: Package) -> bool:
    """Whether it has a host's relations, by which a user may take only some GPUs' code."""
    everything = names.package(package.name, ALL)
    return any(plain_name(item.name) == everything for item in names_in(package.stated.requires))


def parts_of(device: Package, host: Package) -> list[Named]:
    """The host's other packages that this one requires."""
    return [
        item
        for item in names_in(device.stated.requires)
        if item.name.startswith(f"{host.name}-") and item.version == host.version
    ]


def selections_known_to(package: Package) -> Iterator[str]:
    """The processors whose selection its relations take notice of."""
    for item in names_in(package.stated.requires):
        match = OWN_NAME.fullmatch(item.name)
        if match and is_processor(match[1]):
            yield match[1]
