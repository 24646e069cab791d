"""What an offloaded binary's marker says, and which targets it finds code for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kpack_pkg.elf.image import Image
from kpack_pkg.elf.wrappers import marker_bytes, stored_wrappers
from kpack_pkg.errors import KpackError, blame
from kpack_pkg.formats.archive import Archive
from kpack_pkg.formats.marker import Marker
from kpack_pkg.offload.locate import candidates, locate
from kpack_pkg.region import open_region
from kpack_pkg.targets import parse_target, sort_names


def describe_marker(image: Image, binary: str, roots: Sequence[str]) -> dict[str, Any]:
    marker = Marker.decode(marker_bytes(image) or b"")
    keys = [marker.key(wrapper.spare) for wrapper in stored_wrappers(image)]
    archives, unreadable = {}, []
    for location in locate(marker, binary, roots):
        try:
            with blame(location.path):
                archives[location] = Archive(open_region(location.path))
        except KpackError as error:  # the loader takes it for a missing one
            unreadable.append(str(error))
    resolves = []
    names = sort_names(name for archive in archives.values() for name in archive.targets)
    for gpu in filter(None, map(parse_target, names)):
        firsts = filter(None, (next(candidates(gpu, key, archives), None) for key in keys))
        found = [(location.path, kernel) for location, kernel in firsts if kernel]
        if found:
            size = sum(dict(kernel[2:] for _, kernel in found).values())
            resolves.append(
                {"target": str(gpu), "archive": found[0][0], "wrappers": len(found), "bytes": size}
            )
    return {
        "kernel_name": marker.kernel_name,
        "kpack_search_paths": marker.search_paths,
        "wrappers": len(keys),
        "resolves": resolves,
        "unreadable_archives": unreadable,
    }
