"""Recognise content, and read the kernels of a code object."""

from __future__ import annotations

import string
from typing import Any, NamedTuple

from kpack_pkg.base.errors import FormatError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf import headers
from kpack_pkg.elf.image import Image, string_at
from kpack_pkg.formats import (
    amdgpu_notes,
    amdgpu_target,
    ar,
    archive,
    bundle,
    ccob,
    cuda,
    llvm_offload,
    pe,
    ptx,
)
from kpack_pkg.fs.region import Region
from kpack_pkg.gpu.targets import parse_target
from kpack_pkg.hip.stub import is_stub

CONTAINERS = {
    bundle.MAGIC: "hip-bundle",
    ccob.MAGIC: "hip-bundle",
    cuda.MAGIC: "cuda-fatbin",
    llvm_offload.MAGIC: "llvm-offload",
}
_OTHERS = {
    archive.MAGIC: "kpack-archive",
    ar.MAGIC + b"debian-binary": "unknown",  # a package is read only where it is named
    ar.MAGIC: "static-library",
    b"BC\xc0\xde": "llvm-bitcode",
    b"\xde\xc0\x17\x0b": "llvm-bitcode",
    b"\x03\x02\x23\x07": "spirv",
    b"\x07\x23\x02\x03": "spirv",
}
DECODED = ("amdgpu", "cubin", "ptx")
NAMED_ONLY = ("llvm-bitcode", "spirv")
_CUDA_ENTRY_POINT = 0x10  # in st_other


class Identified(NamedTuple):
    kind: str
    target: str | None = None  # as the content itself states it


def identify(region: Region) -> Identified:
    head = region.peek(64)
    for magic, kind in (*CONTAINERS.items(), *_OTHERS.items()):
        if head.startswith(magic):
            return Identified(kind)
    if headers.is_elf(head):
        machine = int.from_bytes(head[18:20], "little")
        if machine == c.EM_AMDGPU and is_stub(region.size):
            return Identified("stub")
        if machine == c.EM_AMDGPU:
            target = amdgpu_target.payload_target(head)
            return Identified("amdgpu", str(target) if target else None)
        if machine == c.EM_CUDA:
            flags = head[48:52] if head[4] == 2 else head[36:40]
            return Identified("cubin", cuda.cubin_target(head[8], int.from_bytes(flags, "little")))
        return Identified("elf")
    if pe.is_pe(region):
        return Identified("pe")
    if ptx.may_start(head) and (sm := ptx.target(region.peek(ptx.HEAD_SIZE))):
        return Identified("ptx", sm)
    return Identified("unknown")


class Decoded(NamedTuple):
    kernels: list[dict[str, Any]]
    target: str | None
    shortfall: str | None = None  # what could not be read


def decode(region: Region) -> Decoded:
    kind, target = identify(region)
    if kind == "ptx":
        return Decoded([{"name": name} for name in ptx.kernel_names(region.read())], target)
    if kind not in DECODED:
        raise FormatError("it is not the code object that its container announces")
    image = Image.parse(region)
    for section in image.sections:
        image.content(section)
    if kind == "cubin":
        names = [name for name, other in _symbols(image) if other & _CUDA_ENTRY_POINT]
        return Decoded([{"name": name} for name in names], target)
    notes = [
        note
        for section in image.of_type(c.SHT_NOTE)
        for note in amdgpu_notes.metadata_notes(image.table(section))
    ]
    if not notes:
        names = [name[:-3] for name, _ in _symbols(image) if name.endswith(".kd")]
        return Decoded([{"name": name} for name in names], target, "it has no metadata note")
    # The note also names processors that are newer than our table of ELF flags.
    stated = parse_target(str(notes[0].get("amdhsa.target")).partition("--")[2])
    kernels = [kernel for note in notes for kernel in amdgpu_notes.kernels(note)]
    return Decoded(kernels, target or (str(stated) if stated else None))


def _symbols(image: Image) -> list[tuple[str, int]]:
    """List the name and st_other of each defined symbol that is no section's."""
    symbols = {}
    for table in image.of_type(c.SHT_SYMTAB, c.SHT_DYNSYM):
        names = image.table(image.linked(table))
        for batch in image.symbol_batches(table):
            for name, info, other, number, _, _ in batch:
                if number > 0 and info & 15 != c.STT_SECTION:
                    symbols[string_at(names, name)] = other
    return list(symbols.items())


def agreement(label: str | None, payload: str | None) -> str:
    if not (label and payload):
        return "single-source" if label or payload else "unknown"
    stated, actual = parse_target(label), parse_target(payload)
    if (stated or label) == (actual or payload):
        return "consistent"
    if stated and actual:
        return "conflict" if amdgpu_target.contradicts(stated, actual) else "base-only"
    bases = {name.rstrip(string.ascii_lowercase) for name in (label, payload)}
    return "base-only" if label.startswith("sm_") and len(bases) == 1 else "conflict"
