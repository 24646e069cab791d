"""Offloading one binary, or a whole tree, from Python."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from kpack_pkg.api.keywords import settings_from, takes_settings
from kpack_pkg.api.surgery import encode_marker, say
from kpack_pkg.base.errors import NotFatBinaryError, StrPath, UsageError, blame, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.elf.image import Image
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs.atomic import replacing
from kpack_pkg.fs.region import open_region
from kpack_pkg.hip.binary import State, classify, holds_bundles
from kpack_pkg.hip.rewrite import plan_offload, plan_repair, write_binary
from kpack_pkg.hip.wrappers import FATBIN_SECTION, MARKER_SECTION, marker_bytes
from kpack_pkg.settings import FrontEnd
from kpack_pkg.split.job import offload
from kpack_pkg.split.outcome import Outcome
from kpack_pkg.split.request import tree_request


def kpack_offload_binary(
    input_path: StrPath,
    output_path: StrPath,
    kpack_search_paths: Sequence[StrPath] | None = None,
    kernel_name: str | None = None,
    verbose: bool = False,
) -> dict[str, int]:
    """Write `input_path` without its device code, which this function does not keep."""
    with blame(input_path):
        image = Image.parse(open_region(input_path))
        if kpack_search_paths is not None:
            if not holds_bundles(image):
                raise NotFatBinaryError(f"no {FATBIN_SECTION} section with device code")
            marker = encode_marker(kpack_search_paths, kernel_name)
        elif (present := marker_bytes(image)) is None:
            raise UsageError(f"no {MARKER_SECTION} section; give kpack_search_paths")
        else:
            Marker.decode(present)
            marker = present
        if not image.is_host_binary:
            raise UsageError("not an executable or a shared library")
        binary = classify(image)
        wrappers = binary.wrappers
        # One that `rewrite_hipfatbin_magic` left half done is damaged, and we finish it.
        if binary.state is State.PLAIN or holds_bundles(image):
            rewrite = plan_offload(image, marker, wrappers)
        else:
            binary.refuse_damage()
            rewrite = plan_repair(image)
        placed = [addresses.start for addresses in rewrite.layout.replaced.values()]
        address = placed[0] if placed else wrappers[0].target
    with replacing(output_path, os.stat(input_path).st_mode) as temporary, blame(input_path):
        write_binary(image, rewrite, temporary)
    before, after = image.region.size, rewrite.layout.size
    say(verbose, f"{shown(input_path)}: {len(wrappers)} wrappers, {before} -> {after} bytes")
    return {
        "original_size": before,
        "new_size": after,
        "removed": before - after,
        "kpack_ref_vaddr": address,
    }


@takes_settings(FrontEnd.OFFLOAD)
def offload_tree(
    tree: StrPath,
    name: str,
    *,
    output_dir: StrPath | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Outcome:
    """Do what `kpack-pkg offload` does, and return its result instead of printing it."""
    output = None if output_dir is None else os.fspath(output_dir)
    request = tree_request(os.fspath(tree), name, settings_from(settings, FrontEnd.OFFLOAD), output)
    try:
        return offload(request, Reporter(), dry_run)
    except OSError:
        with blame(tree):
            raise
