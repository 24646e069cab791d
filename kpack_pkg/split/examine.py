"""Look into one file, and say what it is."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple, Union

from kpack_pkg.base.errors import KpackError, UnsupportedError, blame
from kpack_pkg.device_code.sources import Code, bundled_code
from kpack_pkg.elf import rules
from kpack_pkg.elf.headers import is_elf
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.libraries import Links, links_of
from kpack_pkg.formats import ar
from kpack_pkg.formats.marker import Marker
from kpack_pkg.fs.region import Region, open_region
from kpack_pkg.fs.tree import File
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.hip.binary import Binary, State, classify, holds_bundles
from kpack_pkg.hip.bridge import calls_bridge, can_attach
from kpack_pkg.hip.fat import foreign_entries, pruned_targets, read_fat_code
from kpack_pkg.hip.rewrite import plan_repair
from kpack_pkg.hip.symbols import BundleSymbols, bundle_symbols
from kpack_pkg.hip.wrappers import FATBIN_SECTION, HIPF_MAGIC, Wrapper
from kpack_pkg.split.request import Request

_DEVICE_SECTIONS = (FATBIN_SECTION, ".nv_fatbin", ".llvm.offloading", "__CLANG_OFFLOAD_BUNDLE__")


class FatBinary(NamedTuple):
    file: File
    code: tuple[Code, ...]  # per wrapper
    links: Links
    has_bridge: bool
    can_attach: bool
    warnings: tuple[str, ...]
    left_out: tuple[str, ...] = ()  # the targets that `Request.only` has taken out of `code`


class SplitBinary(NamedTuple):
    """It arrived that way, from an earlier run or another tool."""

    file: File
    marker: Marker
    indexes: tuple[int, ...]
    links: Links
    has_bridge: bool
    can_attach: bool
    needs_repair: bool
    has_excluded_link: bool = False  # by a hard link that is excluded


class OldKernelCrash(NamedTuple):
    """An executable that a 4.18 kernel would crash, and that we can mend."""

    file: File


class Skipped(NamedTuple):
    file: File
    reason: str
    is_warning: bool = False


HipBinary = Union[FatBinary, SplitBinary]
ExaminedFile = Union[FatBinary, SplitBinary, OldKernelCrash, Skipped]


class ElfSummary(NamedTuple):
    """What a run must know of every ELF file, even of one that it leaves alone."""

    is_device_code: bool = False
    is_host_binary: bool = False
    is_hip: bool = False
    marker: Marker | None = None
    symbols: BundleSymbols = BundleSymbols()


def summarise(path: str) -> ElfSummary | None:
    """Summarise an ELF file. This never fails, as a file may be excluded for being damaged."""
    try:
        region = open_region(path)
        if not is_elf(region.peek(16)):
            return None
        image = Image.parse(region)
        return _summary_of(image, classify(image))
    except (KpackError, OSError):
        return None


def _summary_of(image: Image, binary: Binary) -> ElfSummary:
    if not image.is_host_binary:
        return ElfSummary(image.is_device_code)
    return ElfSummary(
        is_device_code=False,
        is_host_binary=True,
        is_hip=bool(binary.wrappers),
        marker=binary.marker,
        symbols=bundle_symbols(image),
    )


def examine(file: File, request: Request) -> tuple[ExaminedFile | None, ElfSummary | None]:
    """Say what a file is, and summarise it if it is an ELF file."""
    with blame(file.path, request.cures.exclude):
        region = file.open()
        if not is_elf(region.peek(16)):
            return _static_library(file, region), None
        image = Image.parse(region)
        binary = classify(image)
        return _elf(file, image, binary, request), _summary_of(image, binary)


def _elf(file: File, image: Image, binary: Binary, request: Request) -> ExaminedFile | None:
    if image.is_device_code:
        return Skipped(file, "it is a device code object")
    if not image.is_host_binary:
        held = _holds_device_code(image) and not image.is_debug_file
        return Skipped(file, "it is an object file with device code") if held else None
    if not image.sections:
        _refuse_hidden_wrappers(image)
    binary.refuse_damage()
    if binary.marker:
        faulty = bool(rules.layout_faults(image))
        return SplitBinary(file, binary.marker, binary.indexes, *_linking(image), faulty)
    examined = (
        _fat(file, image, binary.wrappers, request.settings.drop_spirv)
        if binary.state is State.FAT
        else _plain(file, image)
    )
    if not isinstance(examined, FatBinary) and rules.needs_old_kernel_fix(image):
        return _old_kernel_fix(file, image)
    return examined


def _linking(image: Image) -> tuple[Links, bool, bool]:
    return links_of(image), calls_bridge(image), can_attach(image)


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
    if holds_bundles(image):
        return Skipped(file, "it has device code, but no wrapper that registers it", True)
    if _holds_device_code(image):
        return Skipped(file, "it holds CUDA or OpenMP device code, which is never offloaded")
    return None


def _old_kernel_fix(file: File, image: Image) -> OldKernelCrash | Skipped:
    try:
        plan_repair(image)
    except UnsupportedError as error:  # it is no worse than it came
        return Skipped(file, f"a 4.18 kernel would crash it, and {error}", True)
    return OldKernelCrash(file)


def _fat(
    file: File, image: Image, wrappers: Sequence[Wrapper], drop_spirv: bool
) -> FatBinary | Skipped:
    fat = read_fat_code(image, wrappers)
    foreign = [foreign_entries(bundle) for bundle in fat.bundles]
    if unknown := sorted(
        entry.id for entries in foreign for entry in entries if not entry.is_spirv
    ):
        return Skipped(file, f"no archive can serve its bundle entry {unknown[0]!r}", True)
    if any(foreign) and not drop_spirv:
        reason = "it holds SPIR-V, which the runtime never asks an archive for (see --drop-spirv)"
        return Skipped(file, reason, True)
    code = bundled_code(file, fat)
    if not any(code):
        return Skipped(file, "its bundles hold no code for any AMD GPU", any(foreign))
    for index, objects in enumerate(code):
        if foreign[index] and not objects:
            raise UnsupportedError(f"wrapper {index} has only SPIR-V, and would be left no code")
    warnings = ["its SPIR-V is dropped"] if any(foreign) else []
    if pruned := pruned_targets(fat.bundles):
        # An archive with the remains would pass for all of that GPU's code.
        if partly := sort_names(target for objects in code for target in pruned & objects.keys()):
            reason = f"it was pruned, and has only a part of its code for {', '.join(partly)}"
            return Skipped(file, reason, True)
        warnings.append(f"it was pruned, so it has no code for {', '.join(sort_names(pruned))}")
    if fat.unused:
        warnings.append(
            f"{fat.unused} of its bundles had no wrapper, could never load, and are dropped"
        )
    return FatBinary(file, code, *_linking(image), tuple(warnings))
