"""Offloading one binary, or a whole tree, from Python."""

from __future__ import annotations

import os
from collections.abc import Sequence

from kpack_pkg.api.surgery import encode_marker, say
from kpack_pkg.atomic import replacing
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.rewrite import plan_offload, plan_repair
from kpack_pkg.elf.wrappers import fatbin_section, find_wrappers, marker_bytes
from kpack_pkg.errors import FormatError, NotFatBinaryError, StrPath, UsageError, blame, shown
from kpack_pkg.formats.marker import Marker
from kpack_pkg.offload.engine import offload
from kpack_pkg.offload.outcome import Outcome
from kpack_pkg.offload.request import Tuning, tree_request
from kpack_pkg.parallel import cpu_count
from kpack_pkg.region import open_region
from kpack_pkg.reporter import Reporter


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
        fatbin = fatbin_section(image)
        if kpack_search_paths is not None:
            if fatbin is None or not fatbin.header.file_size:
                raise NotFatBinaryError(f"no {c.FATBIN_SECTION} section with device code")
            marker = encode_marker(kpack_search_paths, kernel_name)
        elif (own := marker_bytes(image)) is None:
            raise UsageError(f"no {c.MARKER_SECTION} section; give kpack_search_paths")
        else:
            Marker.decode(own)
            marker = own
        if not image.is_host_binary:
            raise UsageError("not an executable or a shared library")
        wrappers = find_wrappers(image)
        if wrappers and not (fatbin and fatbin.header.file_size):
            rewrite = plan_repair(image)  # offloaded already
            address = rewrite.layout.marker.start or wrappers[0].target
        else:
            for wrapper in wrappers:
                if fatbin and wrapper.target not in fatbin.addresses:
                    raise FormatError(
                        f"the wrapper at {wrapper.address:#x} does not point at the device code"
                    )
            rewrite = plan_offload(image, marker, wrappers)
            address = rewrite.layout.marker.start
    with replacing(output_path, os.stat(input_path).st_mode) as temporary, blame(input_path):
        rewrite.write(image, temporary)
    before, after = image.region.size, rewrite.layout.size
    say(verbose, f"{shown(input_path)}: {len(wrappers)} wrappers, {before} -> {after} bytes")
    return {
        "original_size": before,
        "new_size": after,
        "removed": before - after,
        "kpack_ref_vaddr": address,
    }


def offload_tree(
    tree: StrPath,
    name: str,
    *,
    output_dir: StrPath | None = None,
    archive_dir: StrPath = ".kpack",
    compression: str = "zstd",
    level: int = 9,
    jobs: int | None = None,
    exclude: Sequence[str] = (),
    drop_spirv: bool = False,
    loose_files: bool = True,
    loose_patterns: Sequence[str] = (),
    dry_run: bool = False,
) -> Outcome:
    """Do what `kpack-pkg offload` does, and return its result instead of printing it."""
    if isinstance(exclude, str) or isinstance(loose_patterns, str):
        raise UsageError("exclude and loose_patterns take a list of strings")
    request = tree_request(
        os.fspath(tree),
        name,
        Tuning(compression, level, cpu_count() if jobs is None else jobs, drop_spirv),
        os.fspath(archive_dir),
        None if output_dir is None else os.fspath(output_dir),
        exclude,
        loose_files,
        loose_patterns,
    )
    return offload(request, Reporter(), dry_run)
