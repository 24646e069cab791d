"""Compare what two builders' copies of one binary export. A join keeps only the first copy."""

from __future__ import annotations

from collections.abc import Iterator

from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image
from kpack_pkg.fs.region import sha256
from kpack_pkg.hip.pairing import PER_BUILD, listing


def lost_exports(kept: Image, other: Image) -> Iterator[str]:
    """Yield warnings about what users of `other` would miss in `kept`."""
    ours, theirs = _exports(kept), _exports(other)
    if lost := theirs.keys() - ours.keys():
        yield f"it exports {listing(lost)}, which the tree's own copy lacks, so that is dropped"
    if changed := [name for name in theirs if ours.get(name, theirs[name]) != theirs[name]]:
        yield f"it gives {listing(changed)} another value than the tree's own copy, which is kept"


def _exports(image: Image) -> dict[bytes, object]:
    """Map each exported name to the size of a variable or the bytes of a constant.

    Instructions and pointers depend on the link order, so they cannot be compared.
    """
    exports: dict[bytes, object] = {}
    for table in image.of_type(c.SHT_DYNSYM):
        names = image.table(image.linked(table))
        for at, info, _, number, value, size in image.symbols(table):
            name = names[at : names.find(b"\0", at)]
            is_clangs = name.startswith(b"__hip_") or PER_BUILD.search(name)
            if not 0 < number < len(image.sections) or info >> 4 == c.STB_LOCAL or is_clangs:
                continue
            exports[name] = size if info & 15 == c.STT_OBJECT else None
            is_constant = image.sections[number].name.startswith((".rodata", ".lrodata"))
            offset = image.offset_of(value, size)
            if exports[name] and is_constant and image.header.e_type == c.ET_DYN and offset:
                exports[name] = sha256(image.region.sub(offset, size).chunks())
    return exports
