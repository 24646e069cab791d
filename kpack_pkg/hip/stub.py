"""The tiny code object that takes the place of one that was pruned away.

If one visible GPU has no entry in a bundle, a runtime fails that bundle for every GPU. So a
pruned entry stays, and leads to a stub: a valid object with no kernels.

A runtime opens an object, builds it for the GPU, and has HSA load it. A stub names no processor,
so it fails in the build, and only a program that uses that very GPU gets an error. It must not
get as far as HSA: HIP 7 forgets that a load failed, and its next call aborts for the missing
kernel.
"""

from __future__ import annotations

import struct

from kpack_pkg.elf import constants as c
from kpack_pkg.elf.headers import MAGIC, FileHeader, codec_for
from kpack_pkg.elf.image import Image
from kpack_pkg.formats.bounded_msgpack import pack
from kpack_pkg.fs.region import Region
from kpack_pkg.hip.symbols import REGISTER, find_symbols

STUB_SIZE = 576  # in every release; a compiler's smallest object is several times as large
LARGEST_STUB = 1023
_NAMES = b"\0.shstrtab\0.strtab\0.symtab\0.note\0pruned by kpack-pkg\0"
_OS_HSA, _ABI_V4, _METADATA_NOTE = 64, 2, 32
_ABI_AT, _FLAGS_AT = 8, 48  # in the ELF header
_PROCESSOR_BITS = 0xFF  # of its flags
_CODEC = codec_for(2, 1)


def is_stub(size: int) -> bool:
    """Tell a stub by its size, which a table gives without expanding any code."""
    return size == STUB_SIZE


def may_have_managed_variables(host: Image) -> bool:
    """Return False if the binary's imports show that it registers no `__managed__` variable."""
    imports = {symbol.name for symbol in find_symbols(host, "__hipRegister") if not symbol.section}
    return "__hipRegisterManagedVar" in imports or REGISTER not in imports


def has_managed_variables(bundle: Region) -> bool:
    """Look in an expanded bundle for the symbol that clang gives each `__managed__` variable.

    Such a bundle can hold no stub. When a program ends, HIP 5.7 and 6.3 look those variables up on
    every visible GPU, used or not, and abort if one of them cannot load the bundle.
    """
    return bundle.contains(b".managed\0")


def stub_for(head: bytes) -> bytes:
    """Make a stub for the object that starts with `head`.

    It keeps that object's version and flags, which HIP 6.4 reads to choose among the entries.
    """
    abi, flags = _ABI_V4, 0
    # Before version 4, the flags have another meaning.
    if head.startswith(MAGIC) and len(head) >= _FLAGS_AT + 4 and head[_ABI_AT] >= _ABI_V4:
        abi = head[_ABI_AT]
        flags = struct.unpack_from("<I", head, _FLAGS_AT)[0] & ~_PROCESSOR_BITS
    metadata = pack({"amdhsa.kernels": [], "amdhsa.version": [1, 1 if abi == _ABI_V4 else 2]})
    note = struct.pack("<III8s", 7, len(metadata), _METADATA_NOTE, b"AMDGPU") + metadata
    note_size = c.align_up(len(note), 4)
    note, names = _padded(note), _padded(_NAMES)
    symbol = bytes(_CODEC.symbol.size)
    note_at = _CODEC.file_header.size + _CODEC.segment.size
    names_at = note_at + len(note)
    symbols_at = names_at + len(names)
    sections = [
        bytes(_CODEC.section.size),
        _section(b".shstrtab", c.SHT_STRTAB, names_at, len(names), alignment=1),
        _section(b".strtab", c.SHT_STRTAB, names_at, len(names), alignment=1),
        _section(b".symtab", c.SHT_SYMTAB, symbols_at, len(symbol), alignment=8),
        _section(b".note", c.SHT_NOTE, note_at, note_size, alignment=4),
    ]
    header = FileHeader(
        e_ident=(MAGIC + bytes([2, 1, 1, _OS_HSA, abi])).ljust(16, b"\0"),
        e_type=c.ET_DYN,
        e_machine=c.EM_AMDGPU,
        e_version=1,
        e_entry=0,
        e_phoff=_CODEC.file_header.size,
        e_shoff=symbols_at + len(symbol),  # runtimes take this table's end for the file's
        e_flags=flags,
        e_ehsize=_CODEC.file_header.size,
        e_phentsize=_CODEC.segment.size,
        e_phnum=1,
        e_shentsize=_CODEC.section.size,
        e_shnum=len(sections),
        e_shstrndx=1,
    )
    segment = _CODEC.segment.pack(c.PT_NOTE, c.PF_R, note_at, 0, 0, note_size, note_size, 4)
    return b"".join([_CODEC.file_header.pack(*header), segment, note, names, symbol, *sections])


def _padded(data: bytes) -> bytes:
    return data.ljust(c.align_up(len(data), 8), b"\0")


def _section(name: bytes, kind: int, offset: int, size: int, alignment: int) -> bytes:
    """Pack a section header. The symbol table links to section 2, and has one local symbol."""
    link, info, entry_size = (2, 1, _CODEC.symbol.size) if kind == c.SHT_SYMTAB else (0, 0, 0)
    name_offset = _NAMES.index(b"\0" + name) + 1
    return _CODEC.section.pack(
        name_offset, kind, 0, 0, offset, size, link, info, alignment, entry_size
    )
