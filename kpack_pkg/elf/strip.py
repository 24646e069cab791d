"""Take the debug information out of a linked ELF file, moving nothing that is loaded.

A linker puts the loaded sections first. So the result is the start of the file as it is, up to
the end of what is loaded, then the other sections that stay, and then a new section table. Of
that start, only the header's three fields about the section table change.

The symbol table stays, because HSA finds kernels through it and not through .dynsym. It loses
its local labels and constants, of which newer compilers write about ten for each kernel.

A debug archive is checked by stripping it again, so the result is part of a stored format: see
docs/formats.md before you change a byte of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kpack_pkg.base.errors import UnsupportedError
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.headers import Section
from kpack_pkg.elf.image import Image
from kpack_pkg.fs.region import Region

_DEBUG_PREFIXES = (".debug_", ".zdebug_")
_PLAIN_TYPES = (c.SHT_PROGBITS, c.SHT_NOTE, c.SHT_STRTAB)
_USELESS_LOCALS = (c.STT_NOTYPE, c.STT_SECTION, c.STT_FILE)
_LARGEST_ALIGNMENT = 1 << 12


def is_debug_section(section: Section) -> bool:
    return section.name.startswith(_DEBUG_PREFIXES) and not section.header.is_alloc


def debug_size(image: Image) -> int:
    return sum(s.header.file_size for s in image.sections if is_debug_section(s))


def without_debug(image: Image) -> list[Region] | None:
    """The pieces of the stripped file, or None if there is no debug section.

    Raises UnsupportedError, with the reason, for a file that we do not fully understand.
    """
    if not any(map(is_debug_section, image.sections)):
        return None
    loaded = [section for section in image.sections if section.header.is_alloc]
    end = loaded_end(image)
    _refuse_surprises(image, len(loaded), end)
    kept = [section for section in image.sections if not is_debug_section(section)]
    numbers = {section.number: position for position, section in enumerate(kept)}
    (symbols,) = image.of_type(c.SHT_SYMTAB)
    new_contents, local_count = _new_symbols(image, symbols, numbers)

    pieces = [image.region.sub(image.codec.file_header.size, end - image.codec.file_header.size)]
    headers = [section.header for section in kept[: 1 + len(loaded)]]
    for section in kept[1 + len(loaded) :]:
        content = new_contents.get(section.number) or image.content(section)
        start = c.align_up(end, max(section.header.sh_addralign, 1))
        pieces += [Region.of(bytes(start - end)), content]
        end = start + content.size
        header = section.header._replace(sh_offset=start, sh_size=content.size)
        if section is symbols:
            header = header._replace(sh_link=numbers[header.sh_link], sh_info=local_count)
        headers.append(header)
    table_offset = c.align_up(end, 8)
    table = b"".join(image.codec.section.pack(*header) for header in headers)
    file_header = image.header._replace(
        e_shoff=table_offset, e_shnum=len(headers), e_shstrndx=numbers[image.names_index]
    )
    return [
        Region.of(image.codec.file_header.pack(*file_header)),
        *pieces,
        Region.of(bytes(table_offset - end) + table),
    ]


def loaded_end(image: Image) -> int:
    """The offset up to which a loader may read."""
    header, loaded = image.header, (s.header for s in image.sections if s.header.is_alloc)
    return max(
        image.codec.file_header.size,
        header.e_phoff + header.e_phnum * header.e_phentsize,
        *(segment.p_offset + segment.p_filesz for segment in image.segments),
        *(section.sh_offset + section.file_size for section in loaded if section.file_size),
    )


def _refuse_surprises(image: Image, loaded_count: int, end: int) -> None:
    for reason in _surprises(image, loaded_count, end):
        raise UnsupportedError(reason)


def _surprises(image: Image, loaded_count: int, end: int) -> Iterator[str]:
    header = image.header
    if header.e_type != c.ET_DYN or not image.loads:
        yield "it is not a linked file"
    if not header.e_shnum or header.e_shstrndx >= c.SHN_LORESERVE:
        yield "it has more sections than its header can count"
    if len(image.of_type(c.SHT_SYMTAB)) != 1:
        yield "it does not have one symbol table"
    (symbols,) = image.of_type(c.SHT_SYMTAB)
    for table in (symbols, image.linked(symbols), image.sections[image.names_index]):
        if table.number <= loaded_count or is_debug_section(table):
            yield f"its table {table.name!r} is loaded, or is named as a debug section"
    extents = [(header.e_shoff, header.e_shnum * header.e_shentsize)]
    for section in image.sections[1:]:
        own = section.header
        if own.is_alloc != (section.number <= loaded_count):
            yield f"the loaded sections do not all come before {section.name!r}"
        if own.is_alloc:
            info = own.sh_info if own.sh_type in (c.SHT_REL, c.SHT_RELA) else 0
            if max(own.sh_link, info) > loaded_count:
                yield f"{section.name!r} refers to a section that is not loaded"
            continue
        if section is not symbols and (
            own.sh_type not in _PLAIN_TYPES or own.sh_link or own.sh_info
        ):
            yield f"{section.name!r} may refer to symbols or sections by their numbers"
        if own.sh_addralign > _LARGEST_ALIGNMENT:
            yield f"{section.name!r} asks for an alignment of {own.sh_addralign}"
        extents.append((own.sh_offset, own.sh_size))
    for table in image.of_type(c.SHT_DYNSYM):
        if any(number > loaded_count for _, _, _, number, _, _ in image.symbols(table)):
            yield "a dynamic symbol lies in a section that is not loaded"
    # What lies between the known parts would be lost, so it must be padding.
    for start, size in [*sorted(extent for extent in extents if extent[1]), (image.region.size, 0)]:
        if start < end:
            yield "its sections overlap, or run past its end"
        if image.region.sub(end, start - end).skip_zeros(0) < start - end:
            yield "it has bytes that belong to no section"
        end = start + size


def _new_symbols(
    image: Image, table: Section, numbers: Mapping[int, int]
) -> tuple[dict[int, Region], int]:
    """The new symbol table and its names, by old section number, and how many are local."""
    strings = image.linked(table)
    old_names = image.table(strings)
    keeps_names = strings.number == image.names_index  # the sections' names are in there too
    pack = image.codec.pack_symbol
    records, names, local_count = bytearray(), bytearray(1), 0
    for position, (name, info, other, number, value, size) in enumerate(image.symbols(table)):
        is_local, is_gone = info >> 4 == c.STB_LOCAL, number > 0 and number not in numbers
        if position and is_local and (is_gone or info & 15 in _USELESS_LOCALS):
            continue
        if is_gone or is_local != (position < table.header.sh_info):
            raise UnsupportedError("a global symbol is in a debug section, or among the local ones")
        if name and not keeps_names:
            stop = old_names.find(b"\0", name) + 1
            name, text = len(names), old_names[name:stop]
            names += text
            if not stop or len(names) > 4 * len(old_names):  # names can share their ends
                raise UnsupportedError("its symbols' names are damaged, or mostly shared")
        records += pack(name, info, other, numbers[number] if number > 0 else -number, value, size)
        local_count += is_local
    contents = {table.number: Region.of(records)}
    if not keeps_names:
        contents[strings.number] = Region.of(names)
    return contents, local_count
