"""A second reading of a file's headers, so that a fault of our own codec cannot hide itself."""

from __future__ import annotations

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from kpack_pkg.base.errors import FormatError
from kpack_pkg.elf.headers import FileHeader, SectionHeader, Segment
from kpack_pkg.elf.image import Image
from kpack_pkg.fs.region import Region


@lru_cache(maxsize=4)
def _structs(elf_class: int, byte_order: int) -> Any:
    from elftools.elf.structs import ELFStructs  # slow to import

    structs = ELFStructs(little_endian=byte_order == 1, elfclass=32 * elf_class)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs


def reread(region: Region) -> Image:
    """Parse the headers with pyelftools."""
    from elftools.construct import ConstructError
    from elftools.elf import enums

    ident = region.read(0, 16, "the ELF header")
    structs = _structs(ident[4], ident[5])
    numbers: dict[str, Any] = {
        **enums.ENUM_E_TYPE,
        **enums.ENUM_E_MACHINE,
        **enums.ENUM_E_VERSION,
        **enums.ENUM_P_TYPE_BASE,
        **enums.ENUM_SH_TYPE_BASE,
    }

    def parse(layout: Any, fields: Sequence[str], offset: int, count: int) -> list[list[Any]]:
        stream = io.BytesIO(region.read(offset, count * layout.sizeof(), "a header table"))
        try:
            records = [layout.parse_stream(stream) for _ in range(count)]
        except ConstructError as error:
            raise FormatError(f"pyelftools cannot read its headers ({error})") from None
        values = [[record[field] for field in fields] for record in records]
        return [[numbers[v] if isinstance(v, str) else v for v in row] for row in values]

    def sections(count: int) -> list[SectionHeader]:
        rows = parse(structs.Elf_Shdr, SectionHeader._fields, header.e_shoff, count)
        return list(map(SectionHeader._make, rows))

    fields = [name for name in FileHeader._fields if name != "e_ident"]
    (values,) = parse(structs.Elf_Ehdr, fields, 0, 1)
    header = FileHeader(ident, *values)
    segments = parse(structs.Elf_Phdr, Segment._fields, header.e_phoff, header.e_phnum)
    count = header.e_shnum or sections(1)[0].sh_size
    return Image(region, header, list(map(Segment._make, segments)), sections(count))
