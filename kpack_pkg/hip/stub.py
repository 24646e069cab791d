"""The tiny code object that takes the place of one that was pruned away.

If one visible GPU has no entry in a bundle, a runtime fails that bundle for every GPU. A stub is
a valid object with no kernels, so the runtime accepts it. It has nothing to load, so HSA refuses
it, and only a program that uses that very GPU gets an error.
"""

from __future__ import annotations

import struct

from kpack_pkg.elf import constants as c
from kpack_pkg.elf.headers import MAGIC, FileHeader, codec_for
from kpack_pkg.formats.bounded_msgpack import pack

LARGEST_STUB = 1023  # no code object with a kernel is this small
_NAMES = b"\0.shstrtab\0.strtab\0.symtab\0.note\0pruned by kpack-pkg\0"
_OS_HSA, _ABI_V4, _METADATA_NOTE = 64, 2, 32
_CODEC = codec_for(2, 1)


def stub_for(head: bytes) -> bytes:
    """`head` starts the object that goes. The stub names the same target."""
    abi, flags = _ABI_V4, 0
    if head.startswith(MAGIC) and len(head) >= 52:
        abi, flags = max(head[8], _ABI_V4), int.from_bytes(head[48:52], "little")
        if head[8] < _ABI_V4:  # older versions give the features' bits another meaning
            flags &= 0xFF
    metadata = pack({"amdhsa.kernels": [], "amdhsa.version": [1, 1 if abi == _ABI_V4 else 2]})
    note = struct.pack("<III8s", 7, len(metadata), _METADATA_NOTE, b"AMDGPU") + metadata
    note, names = (data.ljust(c.align_up(len(data), 8), b"\0") for data in (note, _NAMES))
    note_size = c.align_up(20 + len(metadata), 4)
    note_at = _CODEC.file_header.size + _CODEC.segment.size
    names_at = note_at + len(note)
    symbols_at = names_at + len(names)
    symbol = bytes(_CODEC.symbol.size)

    def section(name: bytes, kind: int, at: int, size: int, *rest: int) -> bytes:
        link, info, alignment, entry_size = rest or (0, 0, 1, 0)
        return _CODEC.section.pack(
            _NAMES.index(b"\0" + name) + 1, kind, 0, 0, at, size, link, info, alignment, entry_size
        )

    sections = [
        bytes(_CODEC.section.size),
        section(b".shstrtab", c.SHT_STRTAB, names_at, len(names)),
        section(b".strtab", c.SHT_STRTAB, names_at, len(names)),
        section(b".symtab", c.SHT_SYMTAB, symbols_at, len(symbol), 2, 1, 8, len(symbol)),
        section(b".note", c.SHT_NOTE, note_at, note_size, 0, 0, 4, 0),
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
