"""Look into one file and decide what is to become of it."""

from __future__ import annotations

import os
import struct
from typing import NamedTuple

from kpack_pkg.elf import constants as c
from kpack_pkg.elf import rules
from kpack_pkg.elf.check import marker_faults
from kpack_pkg.elf.headers import Section, is_elf
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.rewrite import Rewrite, plan_offload, plan_repair
from kpack_pkg.elf.wrappers import (
    HIPF_MAGIC,
    HIPK_MAGIC,
    Wrapper,
    fatbin_section,
    find_wrappers,
    marker_bytes,
)
from kpack_pkg.errors import FormatError, KpackError, UnsupportedError, blame
from kpack_pkg.formats import ar
from kpack_pkg.formats.bundle import Bundle, Entry, read_bundles
from kpack_pkg.formats.marker import PLACEHOLDER, Marker
from kpack_pkg.offload.request import Request
from kpack_pkg.offload.runtime import RuntimeLink, runtime_link
from kpack_pkg.offload.tree import File
from kpack_pkg.region import Region
from kpack_pkg.targets import Target

_DEVICE_SECTIONS = (c.FATBIN_SECTION, ".nv_fatbin", ".llvm.offloading", "__CLANG_OFFLOAD_BUNDLE__")


class Code(NamedTuple):
    """What one wrapper points at."""

    bundle: Bundle
    entries: dict[Target, Entry]


class Fat(NamedTuple):
    file: File
    rewrite: Rewrite
    marker: Marker
    section: range  # the device code's file offsets
    code: tuple[Code, ...]  # per wrapper
    link: RuntimeLink
    warnings: tuple[str, ...]


class Offloaded(NamedTuple):
    """It arrived that way, from an earlier run or another tool."""

    file: File
    rewrite: Rewrite | None  # its repair
    marker: Marker
    link: RuntimeLink


class Repair(NamedTuple):
    file: File
    rewrite: Rewrite


class Skipped(NamedTuple):
    file: File
    reason: str
    is_warning: bool = False


def survey(file: File, request: Request) -> Fat | Offloaded | Repair | Skipped | None:
    with blame(file.path, request.exclude_cure):
        region = file.open()
        if not is_elf(region.peek(16)):
            return _static_library(file, region)
        image = Image.parse(region)
        if image.is_device_code:
            return Skipped(file, "it is a device code object")
        if not image.is_host_binary:
            held = _holds_device_code(image) and not image.is_debug_file
            return Skipped(file, "it is an object file with device code") if held else None
        if not image.sections:
            _refuse_hidden_wrappers(image)
        wrappers = find_wrappers(image)
        if any(wrapper.magic == HIPK_MAGIC for wrapper in wrappers):
            return _offloaded(file, image, wrappers)
        found = _fat(file, image, wrappers, request) if wrappers else _plain(file, image)
        if not isinstance(found, Fat) and rules.needs_old_kernel_fix(image):
            return _old_kernel_fix(file, image)
        return found


def _holds_device_code(image: Image) -> bool:
    return any(s.name.startswith(_DEVICE_SECTIONS) and s.header.file_size for s in image.sections)


def _static_library(file: File, region: Region) -> Skipped | None:
    if region.peek(len(ar.MAGIC)) != ar.MAGIC:
        return None
    try:
        for _, member in ar.members(region):
            if is_elf(member.peek(16)) and _holds_device_code(Image.parse(member)):
                return Skipped(file, "it is a static library with device code")
    except KpackError:
        pass  # we would not have changed it either way
    return None


def _refuse_hidden_wrappers(image: Image) -> None:
    wrapper = struct.pack(f"{image.codec.order}II", HIPF_MAGIC, 1)
    if image.region.contains(wrapper) and image.region.contains(b"__hipRegisterFatBinary"):
        raise UnsupportedError(
            "it is a HIP fat binary whose section headers were stripped away; "
            "offload it before that step"
        )


def _plain(file: File, image: Image) -> Skipped | None:
    fatbin = image.find(c.FATBIN_SECTION)
    if fatbin and fatbin.header.file_size:
        return Skipped(file, "it has device code, but no wrapper that registers it", True)
    if _holds_device_code(image):
        return Skipped(file, "it holds CUDA or OpenMP device code, which is never offloaded")
    return None


def _old_kernel_fix(file: File, image: Image) -> Repair | Skipped:
    try:
        return Repair(file, plan_repair(image))
    except UnsupportedError as error:  # it is no worse than it came
        return Skipped(file, f"a 4.18 kernel would crash it, and {error}", True)


def _offloaded(file: File, image: Image, wrappers: list[Wrapper]) -> Offloaded:
    for fault in marker_faults(image, wrappers):
        raise FormatError(f"it was offloaded before, but breaks {fault}, so it must be rebuilt")
    marker = Marker.decode(marker_bytes(image) or b"")
    rewrite = plan_repair(image) if rules.layout_faults(image) else None
    return Offloaded(file, rewrite, marker, runtime_link(image))


def _fat(file: File, image: Image, wrappers: list[Wrapper], request: Request) -> Fat | Skipped:
    fatbin = fatbin_section(image)
    if fatbin is None or not fatbin.header.file_size:
        raise UnsupportedError(f"it has wrappers, but no device code in {c.FATBIN_SECTION}")
    bundles = {bundle.offset: bundle for bundle in read_bundles(image.content(fatbin))}
    used = [_bundle_of(wrapper, fatbin, bundles) for wrapper in wrappers]
    warnings = []
    foreign = {
        entry
        for bundle in used
        for entry in bundle.entries
        if entry.size and not entry.is_host and entry.target is None
    }
    for entry in sorted(foreign):
        if not entry.is_spirv:
            return Skipped(file, f"no archive can serve its bundle entry {entry.id!r}", True)
    if foreign and not request.tuning.drop_spirv:
        reason = "it holds SPIR-V, which the runtime never asks an archive for (see --drop-spirv)"
        return Skipped(file, reason, True)
    code = tuple(map(_code, used))
    empty = tuple(index for index, found in enumerate(code) if not found.entries)
    if len(empty) == len(code):
        return Skipped(file, "its bundles hold no code for any AMD GPU", bool(foreign))
    for index in empty:
        if foreign.intersection(code[index].bundle.entries):
            raise UnsupportedError(f"wrapper {index} has only SPIR-V, and would be left no code")
    if foreign:
        warnings.append("its SPIR-V is dropped")
    if orphans := len(bundles) - len({bundle.offset for bundle in used}):
        warnings.append(
            f"{orphans} of its bundles had no wrapper, could never load, and are dropped"
        )
    marker = Marker(_search_paths(file, request), file.path, empty)
    start = fatbin.header.sh_offset
    return Fat(
        file,
        plan_offload(image, marker.encode(), wrappers),
        marker,
        range(start, start + fatbin.header.sh_size),
        code,
        runtime_link(image),
        tuple(warnings),
    )


def _bundle_of(wrapper: Wrapper, fatbin: Section, bundles: dict[int, Bundle]) -> Bundle:
    bundle = bundles.get(wrapper.target - fatbin.header.sh_addr)
    if bundle is None:
        raise FormatError(
            f"the wrapper at {wrapper.address:#x} points at {wrapper.target:#x}, "
            "where no bundle starts"
        )
    return bundle


def _code(bundle: Bundle) -> Code:
    entries: dict[Target, Entry] = {}
    for entry in bundle.entries:
        target = entry.target if entry.size else None
        if target and entries.setdefault(target, entry)[1:] != entry[1:]:
            raise UnsupportedError(f"one of its bundles has two code objects for {target}")
    return Code(bundle, entries)


def _search_paths(file: File, request: Request) -> tuple[str, ...]:
    """One per folder that it has a hard link in: the loader starts from the real path."""
    pattern = "/" + request.archive_name(PLACEHOLDER)
    paths = [os.path.relpath(pattern, os.path.dirname(f"/{path}")) for path in file.paths]
    if request.installed_at_root:
        paths.append(pattern)  # /lib may turn out to be /usr/lib
    return tuple(dict.fromkeys(paths))
