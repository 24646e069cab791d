"""Write bundles and archives byte by byte, and damage binaries as other tools do."""

import hashlib
import random
import struct
import zlib
from pathlib import Path

import msgpack
import zstandard
from elftools.elf.elffile import ELFFile

from tests.support import oracle

PHDR, SHDR = struct.Struct("<IIQQQQQQ"), struct.Struct("<IIQQQQIIQQ")


def payload(seed, size=3000):
    return random.Random(str(seed)).randbytes(size)


def bundle(entries, align=8):
    """`entries` maps a target, or a whole entry id, to its bytes."""
    ids = {
        name if not name.startswith("gfx") else f"hipv4-amdgcn-amd-amdhsa--{name}": data
        for name, data in entries.items()
    }
    table_size = 32 + sum(24 + len(name) for name in ids)
    table, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids)), b""
    for name, data in ids.items():
        body += bytes(-(table_size + len(body)) % align)
        table += struct.pack("<QQQ", table_size + len(body), len(data), len(name)) + name.encode()
        body += data
    return table + body


def sample(seed, *targets, size=3000):
    targets = targets or ("gfx90a", "gfx1100")
    return bundle({target: payload((seed, target), size) for target in targets})


def ccob(raw, version=3, method="zstd", digest=None, raw_size=None):
    stream = zlib.compress(raw) if method == "zlib" else zstandard.compress(raw)
    size = len(raw) if raw_size is None else raw_size
    sizes = {
        1: lambda: struct.pack("<I", size),
        2: lambda: struct.pack("<II", 24 + len(stream), size),
        3: lambda: struct.pack("<QQ", 32 + len(stream), size),
    }[version]()
    digest = digest or hashlib.md5(raw).digest()[:8]
    return b"CCOB" + struct.pack("<HH", version, method == "zstd") + sizes + digest + stream


def concatenate(bundles, align=16):
    """Return the section's bytes and each bundle's offset."""
    data, offsets = b"", []
    for item in bundles:
        data += bytes(-len(data) % align)
        offsets.append(len(data))
        data += item
    return data, offsets


def archive(toc, scheme="zstd-per-kernel"):
    """An archive as another tool might write it: no checksums, and keys of its own."""
    blobs = [data for row in toc.values() for data in row.values()]
    ordinals = iter(range(len(blobs)))
    table = {
        "format_version": 1,
        "group_name": "other",
        "gfx_arch_family": "gfx110X",
        "gfx_arches": sorted({target for row in toc.values() for target in row}),
        "compression_scheme": scheme,
        "made_by": "another tool",
        "toc": {
            key: {
                target: {"type": "hsaco", "ordinal": next(ordinals), "original_size": len(data)}
                for target, data in row.items()
            }
            for key, row in toc.items()
        },
    }
    if scheme == "none":
        body, offsets = concatenate(blobs, 1)
        table["blobs"] = [{"offset": 64 + o, "size": len(b)} for o, b in zip(offsets, blobs)]
    else:
        frames = map(zstandard.ZstdCompressor(write_content_size=False).compress, blobs)
        body = struct.pack("<I", len(blobs))
        body += b"".join(struct.pack("<I", len(frame)) + frame for frame in frames)
        table.update(zstd_offset=64, zstd_size=len(body))
    header = b"KPAK" + struct.pack("<IQ", 1, 64 + len(body))
    return header.ljust(64, b"\0") + body + msgpack.packb(table)


def edit_toc(path, edit):
    data = Path(path).read_bytes()
    (offset,) = struct.unpack_from("<Q", data, 8)
    table = msgpack.unpackb(data[offset:])
    edit(table)
    Path(path).write_bytes(data[:offset] + msgpack.packb(table))


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset):
    overwrite(path, offset, bytes([Path(path).read_bytes()[offset] ^ 0xFF]))


class Tamperer:
    """Edits an x86-64 binary the usual way: by appending segments to it."""

    def __init__(self, path):
        self.path = Path(path)
        self.data = bytearray(self.path.read_bytes())
        with open(path, "rb") as file:
            elf = ELFFile(file)
            self.names = [section.name for section in elf.iter_sections()]
            header = elf.header
        self.names_index = header.e_shstrndx
        self.segments = self._table(PHDR, header.e_phoff, header.e_phnum)
        self.sections = self._table(SHDR, header.e_shoff, header.e_shnum)

    def _table(self, layout, offset, count):
        return [list(row) for row in layout.iter_unpack(self.data[offset:][: count * layout.size])]

    def _append_load(self, content):
        self.data += bytes(-len(self.data) % 4096)
        last = max(i for i, row in enumerate(self.segments) if row[0] == 1)
        end = self.segments[last][3] + self.segments[last][6]
        offset, address = len(self.data), (end + 0x100FFF) & ~0xFFF
        row = [1, 4, offset, address, address, len(content), len(content), 4096]
        self.segments.insert(last + 1, row)
        self.data += content
        return offset, address

    def append_section(self, name, content):
        """Add an ALLOC section behind the debug sections."""
        offset, address = self._append_load(content)
        names = self.sections[self.names_index]
        table = self.data[names[4] :][: names[5]] + name.encode() + b"\0"
        self.sections.append([names[5], 1, 2, address, offset, len(content), 0, 0, 1, 0])
        names[4:6] = len(self.data), len(table)
        self.data += table
        return address

    def split_like_others(self, kernel_name, search_paths):
        """Leave the device code's pages as a read-only segment with no bytes behind it."""
        marker = msgpack.packb({"kpack_search_paths": search_paths, "kernel_name": kernel_name})
        address = self.append_section(".rocm_kpack_ref", marker)
        for index, wrapper in enumerate(oracle.wrappers(self.path)):
            struct.pack_into("<4sIQQ", self.data, wrapper.offset, b"HIPK", 1, address, index)
            if wrapper.record:
                struct.pack_into("<QQ", self.data, wrapper.record + 8, 8, address)
        fatbin = self.sections[self.names.index(".hip_fatbin")]
        fatbin[1] = 8
        start, stop = fatbin[3], (fatbin[3] + fatbin[5]) & ~0xFFF
        load = next(r for r in self.segments if r[0] == 1 and r[3] <= start < r[3] + r[6])
        offset, low, high = load[2] - load[3], load[3], load[3] + load[6]
        thirds = [(low, start, start - low), (start, stop, 0), (stop, high, high - stop)]
        at = self.segments.index(load)
        self.segments[at : at + 1] = [
            [1, load[1], offset + a, a, a, stored, b - a, 4096] for a, b, stored in thirds if b > a
        ]
        return self

    def save(self):
        """Write it, with the program header table at the end of the file."""
        self.data += bytes(-len(self.data) % 8)
        section_table = len(self.data)
        self.data += b"".join(SHDR.pack(*row) for row in self.sections)
        size = (len(self.segments) + 1) * PHDR.size
        offset, address = self._append_load(bytes(size))
        for row in self.segments:
            if row[0] == 6:
                row[2:7] = offset, address, address, size, size
        self.data[offset:] = b"".join(PHDR.pack(*row) for row in self.segments)
        struct.pack_into("<QQ", self.data, 32, offset, section_table)
        struct.pack_into("<HHH", self.data, 56, len(self.segments), 64, len(self.sections))
        self.path.write_bytes(self.data)
