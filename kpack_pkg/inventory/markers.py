"""What a binary's marker says, and which targets it finds code for."""

from __future__ import annotations

from typing import Any

from kpack_pkg.elf.image import Image
from kpack_pkg.errors import FormatError
from kpack_pkg.formats.marker import Marker
from kpack_pkg.hip.binary import classify
from kpack_pkg.hip.wrappers import marker_bytes
from kpack_pkg.store.loader import Loader
from kpack_pkg.targets import parse_target, sort_names


def describe_marker(image: Image, path: str, loader: Loader) -> dict[str, Any]:
    binary = classify(image)
    if binary.faults:
        raise FormatError(binary.faults[0])
    marker = binary.marker or Marker.decode(marker_bytes(image) or b"")
    keys = [marker.key(wrapper.spare) for wrapper in binary.wrappers if binary.marker]
    reach = loader.reach(marker, path)
    resolves = []
    names = sort_names(name for archive in reach.archives.values() for name in archive.targets)
    for gpu in filter(None, map(parse_target, names)):
        firsts = filter(None, (next(reach.candidates(gpu, key), None) for key in keys))
        found = [(location.path, kernel) for location, kernel in firsts if kernel]
        if found:
            size = sum({kernel.ordinal: kernel.size for _, kernel in found}.values())
            resolves.append(
                {"target": str(gpu), "archive": found[0][0], "wrappers": len(found), "bytes": size}
            )
    return {
        "state": binary.state.value,
        "kernel_name": marker.kernel_name,
        "kpack_search_paths": marker.search_paths,
        "wrappers": len(binary.wrappers),
        "resolves": resolves,
        "unreadable_archives": list(reach.unreadable.values()),
    }
