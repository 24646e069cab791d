"""What a binary's marker says, and which targets it finds code for."""

from __future__ import annotations

from typing import Any

from kpack_pkg.base.errors import FormatError
from kpack_pkg.device_code.digests import Inspection, inspect
from kpack_pkg.device_code.loader import Loader
from kpack_pkg.elf.image import Image
from kpack_pkg.formats.marker import Marker
from kpack_pkg.gpu.targets import parse_target, sort_names
from kpack_pkg.hip.binary import classify
from kpack_pkg.hip.bridge import calls_bridge
from kpack_pkg.hip.stub import is_stub
from kpack_pkg.hip.wrappers import marker_bytes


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
        location, rows = reach.code(gpu, keys)
        rows = [row for row in rows if not is_stub(row.size)]
        if location and rows:
            size = sum({row.ordinal: row.size for row in rows}.values())
            resolves.append(
                {"target": str(gpu), "archive": location.path, "wrappers": len(rows), "bytes": size}
            )
    faults, absent = inspect(marker, binary.indexes, reach) if binary.marker else Inspection([], ())
    return {
        "state": binary.state.value,
        "kernel_name": marker.kernel_name,
        "kpack_search_paths": marker.search_paths,
        "wrappers": len(binary.wrappers),
        "resolves": resolves,
        "unreadable_archives": list(reach.unreadable.values()),
        "processors": list(marker.digests),
        "absent": absent,
        "faults": [fault.text for fault in faults if fault.text not in reach.unreadable.values()],
        "bridge": calls_bridge(image),
    }
