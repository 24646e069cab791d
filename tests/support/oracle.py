"""A second reading of the formats and rules, which shares no code with kpack_pkg."""

import io
import itertools
import os
import re
import struct
import zlib
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Optional

import msgpack
import zstandard
from elftools.elf.elffile import ELFFile

# From LLVM's GCNProcessors.td, but for gfx1250-strict, whose generic is that in ROCr's isa.cpp.
GENERIC = {
    **dict.fromkeys(["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"], "gfx9-generic"),
    **dict.fromkeys(["gfx942", "gfx950"], "gfx9-4-generic"),
    **{f"gfx{number}": "gfx10-1-generic" for number in range(1010, 1014)},
    **{f"gfx{number}": "gfx10-3-generic" for number in range(1030, 1037)},
    **{f"gfx{number}": "gfx11-generic" for number in (*range(1100, 1104), *range(1150, 1155))},
    **{f"gfx{number}": "gfx11-7-generic" for number in range(1170, 1173)},
    **dict.fromkeys(["gfx1200", "gfx1201"], "gfx12-generic"),
    **dict.fromkeys(["gfx1250", "gfx1250-strict", "gfx1251"], "gfx12-5-generic"),
    "gfx1310": "gfx13-generic",
}
GPUS = [
    ":".join(filter(None, parts))
    for parts in itertools.product(
        [f"gfx{n}" for n in (803, 900, 906, 908, "90a", 942, 950, 1030, 1100, 1101, 1200, 1399)],
        ["", "sramecc+", "sramecc-"],
        ["", "xnack+", "xnack-"],
    )
]


@cache
def accepted(gpu):
    processor, *features = gpu.split(":")
    subsets = [features, features[:1], features[1:], []]
    names = [processor, *([GENERIC[processor]] if processor in GENERIC else [])]
    return list(dict.fromkeys(":".join([name, *s]) for name in names for s in subsets))


def best(objects, gpu):
    return next((objects[name] for name in accepted(gpu) if name in objects), None)


class Elf:
    def __init__(self, path):
        self.data = Path(path).read_bytes()
        self.file = ELFFile(io.BytesIO(self.data))
        self.sections = list(self.file.iter_sections())[1:]
        self.named = {section.name: section for section in self.sections}
        self.segments = [segment.header for segment in self.file.iter_segments()]
        self.loads = [segment for segment in self.segments if segment.p_type == "PT_LOAD"]

    def at(self, address):
        """The file's bytes from `address` to the end of its segment."""
        for load in self.loads:
            if load.p_vaddr <= address < load.p_vaddr + load.p_filesz:
                start = load.p_offset + address - load.p_vaddr
                return self.data[start : load.p_offset + load.p_filesz]
        raise AssertionError(f"{address:#x} is not mapped from the file")


class Wrapper(NamedTuple):
    offset: int
    magic: bytes
    index: int
    record: Optional[int]
    sees: bytes


def wrappers(path):
    elf = Elf(path)
    relocated = {}
    for table in elf.sections:
        if table["sh_type"] == "SHT_RELA" and table["sh_flags"] & 2:
            for number, entry in enumerate(table.iter_relocations()):
                value = entry["r_addend"]
                if entry["r_info_sym"]:
                    symbols = elf.file.get_section(table["sh_link"])
                    value += symbols.get_symbol(entry["r_info_sym"])["st_value"]
                relocated[entry["r_offset"]] = value, table["sh_offset"] + 24 * number
    section = elf.named[".hipFatBinSegment"]
    found = []
    for match in re.finditer(b"(FPIH|HIPK)\x01\0\0\0(.{16})", section.data(), re.S):
        stored, index = struct.unpack("<QQ", match[2])
        target, record = relocated.get(section["sh_addr"] + match.start() + 8, (stored, None))
        offset = section["sh_offset"] + match.start()
        found.append(Wrapper(offset, match[1], index, record, elf.at(target)))
    return found


def unbundle(data):
    if data.startswith(b"CCOB"):
        version, method = struct.unpack_from("<HH", data, 4)
        codec = zstandard.ZstdDecompressor() if method else zlib
        data = codec.decompressobj().decompress(data[{1: 20, 2: 24, 3: 32}[version] :])
    assert data.startswith(b"__CLANG_OFFLOAD_BUNDLE__")
    objects, at = {}, 32
    for _ in range(struct.unpack_from("<Q", data, 24)[0]):
        offset, size, length = struct.unpack_from("<QQQ", data, at)
        name = data[at + 24 :][:length].decode()
        at += 24 + length
        if size and "gfx" in name:
            processor, *features = name[name.index("gfx") :].split(":")
            objects[":".join([processor, *sorted(features)])] = data[offset:][:size]
    return objects


def fat_code(path):
    """Per wrapper: target -> code object."""
    return [unbundle(wrapper.sees) for wrapper in wrappers(path)]


def read_marker(wrapper):
    unpacker = msgpack.Unpacker()
    unpacker.feed(wrapper.sees[: 1 << 16])
    return unpacker.unpack()


class Archive:
    def __init__(self, path):
        self.data = Path(path).read_bytes()
        magic, version, offset = struct.unpack_from("<4sIQ", self.data)
        assert (magic, version, self.data[16:64]) == (b"KPAK", 1, bytes(48))
        self.table = msgpack.unpackb(self.data[offset:])
        self.frames = []
        if self.table["compression_scheme"] == "zstd-per-kernel":
            area = io.BytesIO(self.data[self.table["zstd_offset"] :][: self.table["zstd_size"]])
            for _ in range(struct.unpack("<I", area.read(4))[0]):
                self.frames.append(area.read(struct.unpack("<I", area.read(4))[0]))
            assert not area.read()

    def get(self, key, target):
        entry = self.table["toc"].get(key, {}).get(target)
        if entry is None:
            return None
        assert entry["type"] == "hsaco"
        if self.frames:
            data = zstandard.decompress(self.frames[entry["ordinal"]], entry["original_size"])
        else:
            blob = self.table["blobs"][entry["ordinal"]]
            data = self.data[blob["offset"] :][: blob["size"]]
        assert len(data) == entry["original_size"]
        return data


class Loader:
    """The loader that never falls through, on `roots` installed over each other."""

    def __init__(self, *roots):
        self.roots = roots
        self.open = lru_cache(maxsize=None)(self._open)

    def _open(self, path):
        files = (Path(root, path.lstrip("/")) for root in self.roots)
        return next((Archive(file) for file in files if file.is_file()), None)

    def load(self, binary, marker, index, gpu):
        paths = [
            os.path.normpath(os.path.join("/", os.path.dirname(binary), search))
            for search in marker["kpack_search_paths"]
        ]
        names = accepted(gpu)
        archives = [self.open(path.replace("@GFXARCH@", n, 1)) for path in paths for n in names]
        for name in names:
            for archive in filter(None, archives):
                if name in archive.table["gfx_arches"]:
                    return archive.get(f"{marker['kernel_name']}#{index}", name)
        return None


def assert_same_code(fat, binary, *roots, gpus=GPUS):
    """`binary`, a path in the first root, gives each wrapper and GPU what `fat` did."""
    expected = fat_code(fat)
    found = wrappers(Path(roots[0], binary))
    assert [(w.magic, w.index) for w in found] == [(b"HIPK", i) for i in range(len(expected))]
    loader, hits = Loader(*roots), 0
    for wrapper, objects in zip(found, expected):
        marker = read_marker(wrapper)
        for gpu in gpus:
            same = loader.load(binary, marker, wrapper.index, gpu) == best(objects, gpu)
            assert same, f"wrapper {wrapper.index} of {binary} gets the wrong code on {gpu}"
            hits += best(objects, gpu) is not None
    assert hits


def assert_sound(path):
    """Rules 1 to 3."""
    elf = Elf(path)
    flags = [bool(section["sh_flags"] & 2) for section in elf.sections]
    assert flags == sorted(flags, reverse=True)
    stored = [s for s in elf.sections if s["sh_type"] != "SHT_NOBITS" and s["sh_size"]]
    flags = [bool(s["sh_flags"] & 2) for s in sorted(stored, key=lambda s: s["sh_offset"])]
    assert flags == sorted(flags, reverse=True)
    offset, size = elf.file["e_phoff"], elf.file["e_phnum"] * elf.file["e_phentsize"]
    table = elf.loads[0].p_vaddr - elf.loads[0].p_offset + offset
    assert elf.at(table)[:size] == elf.data[offset:][:size]
    assert all(s.p_vaddr == table for s in elf.segments if s.p_type == "PT_PHDR")
    page = min(load.p_align for load in elf.loads)
    for low, high in zip(elf.loads, elf.loads[1:]):
        assert (low.p_vaddr + low.p_memsz - 1) // page < high.p_vaddr // page
    for load in elf.loads:
        assert load.p_offset % load.p_align == load.p_vaddr % load.p_align
        assert load.p_flags & 2 or load.p_memsz == load.p_filesz
        assert load.p_flags & 3 != 3


def assert_rewritten(fat, path):
    """All six rules."""
    assert_sound(path)
    old, new = Elf(fat), Elf(path)
    assert set(old.named) - set(new.named) == {".hip_fatbin"}
    for name, section in new.named.items():
        if section["sh_type"] in ("SHT_PROGBITS", "SHT_NOBITS", "SHT_INIT_ARRAY") and (
            name not in (".interp", ".rocm_kpack_ref")
        ):
            assert section["sh_addr"] == old.named[name]["sh_addr"], name
            assert section["sh_size"] == old.named[name]["sh_size"], name
            if section["sh_type"] != "SHT_NOBITS" and name != ".hipFatBinSegment":
                assert section.data() == old.named[name].data(), name
    was, now = (elf.named[".note.gnu.build-id"] for elf in (old, new))
    assert now.data() == was.data() and (now["sh_offset"] < 4096 or was["sh_offset"] >= 4096)
    marker = new.named[".rocm_kpack_ref"].data()
    assert set(msgpack.unpackb(marker)) >= {"kpack_search_paths", "kernel_name"}
    assert all(wrapper.sees.startswith(marker) for wrapper in wrappers(path))
    align = max(load.p_align for load in old.loads)
    shed = len(old.data) - len(new.data)
    assert shed >= old.named[".hip_fatbin"]["sh_size"] - 1.5 * align - len(marker)
