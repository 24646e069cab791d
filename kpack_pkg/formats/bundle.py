"""Clang offload bundles: one code object per target."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Callable, NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError
from kpack_pkg.formats import ccob
from kpack_pkg.fs.region import Region
from kpack_pkg.gpu.targets import Target

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_HEADER = struct.Struct("<24sQ")
_ENTRY = struct.Struct("<QQQ")
_TABLE_STEP = 4096
# The triple's fourth field may be empty, named or missing.
_HIP_ID = re.compile(r"(?:hip|hipv4|hcc)-amdgcn-amd-amdhsa-(?:[a-z]*-)?(gfx.*)", re.DOTALL)


class Entry(NamedTuple):
    id: str
    offset: int  # from the start of the raw bundle
    size: int

    @property
    def is_host(self) -> bool:
        return self.id.startswith("host-")

    @property
    def is_spirv(self) -> bool:
        return "spirv" in self.id

    @property
    def target(self) -> Target | None:
        """The AMD GPU that HIP would run this entry on, if any."""
        match = _HIP_ID.fullmatch(self.id)
        return Target.parse(match[1]) if match else None


class Bundle(NamedTuple):
    offset: int
    size: int  # as stored
    entries: tuple[Entry, ...]
    envelope: ccob.Envelope | None
    table_size: int

    @property
    def memory_to_expand(self) -> int:
        return self.envelope.memory_to_expand if self.envelope else 0

    def raw(self, region: Region, spill_folder: str | None = None) -> Region:
        """Return the bytes that the entries' offsets count in. The bundle lies in `region`."""
        stored = region.sub(self.offset, self.size)
        return self.envelope.expand(stored, spill_folder) if self.envelope else stored

    def stored_size(self, entries: Iterable[Entry]) -> int:
        """Estimate what these entries take in the file. A compressed bundle is shared out."""
        size = sum(size for _, size in {(entry.offset, entry.size) for entry in entries})
        return size * self.size // max(self.envelope.raw_size, 1) if self.envelope else size


def _read_entries(chunks: Iterator[bytes]) -> tuple[tuple[Entry, ...], int]:
    """Read a bundle's table from a stream. Returns the entries and the table's size."""
    buffer = bytearray()
    at = 0

    def take(size: int) -> bytes:
        nonlocal at
        while len(buffer) < at + size:
            chunk = next(chunks, None)
            if chunk is None:
                raise FormatError("truncated: a bundle ends inside its table of entries")
            buffer.extend(chunk)
        at += size
        return bytes(buffer[at - size : at])

    magic, count = _HEADER.unpack(take(_HEADER.size))
    if magic.startswith(ccob.MAGIC):
        raise LimitError("a compressed bundle is nested in another, past the limit of one level")
    if magic != MAGIC:
        raise FormatError("damaged: a bundle does not start with its magic string")
    if count > limits.BUNDLE_ENTRIES:
        raise LimitError(f"a bundle has {count} entries, past the limit of {limits.BUNDLE_ENTRIES}")
    entries = []
    for _ in range(count):
        offset, size, id_size = _ENTRY.unpack(take(_ENTRY.size))
        if id_size > limits.ENTRY_ID_BYTES:
            raise LimitError(
                f"a bundle entry's id has {id_size} bytes, "
                f"past the limit of {limits.ENTRY_ID_BYTES}"
            )
        entries.append(Entry(take(id_size).decode("ascii", "backslashreplace"), offset, size))
    return tuple(entries), at


def bundle_pieces(
    entries: Sequence[tuple[str, Region]], alignment: int, unaligned_up_to: int
) -> list[Region]:
    """Lay out a bundle with these ids and contents, in this order. No region is stored twice.

    Small contents are not worth a page each, and get the alignment that ELF itself needs.
    """
    ids = [name.encode("ascii") for name, _ in entries]
    end = _HEADER.size + sum(_ENTRY.size + len(name) for name in ids)
    table, pieces = _HEADER.pack(MAGIC, len(entries)), []
    offsets: dict[Region, int] = {}
    for name, (_, content) in zip(ids, entries):
        if content not in offsets:
            padding = -end % (alignment if content.size > unaligned_up_to else min(alignment, 8))
            pieces += [Region.of(bytes(padding)), content]
            offsets[content], end = end + padding, end + padding + content.size
        table += _ENTRY.pack(offsets[content], content.size, len(name)) + name
    return [Region.of(table), *pieces]


def check_entry(entry: Entry, table_size: int, available: int) -> None:
    if entry.size and not table_size <= entry.offset <= available - entry.size:
        raise FormatError(
            f"truncated or damaged: entry {entry.id!r} claims bytes {entry.offset} to "
            f"{entry.offset + entry.size} of a bundle that has {available} at most"
        )


def envelope_of(region: Region) -> ccob.Envelope | None:
    """Return the header of the compressed bundle that starts `region`, if one does."""
    return ccob.read_envelope(region) if region.peek(len(ccob.MAGIC)) == ccob.MAGIC else None


def read_table(rest: Region, offset: int, envelope: ccob.Envelope | None) -> Bundle:
    """Read the bundle that starts `rest`. Its entries are not checked, and not decompressed."""
    chunks = envelope.stream(rest, _TABLE_STEP) if envelope else rest.chunks(_TABLE_STEP)
    entries, table_size = _read_entries(chunks)
    ends = (e.offset + e.size for e in entries if e.size and e.offset + e.size <= rest.size)
    size = envelope.size if envelope else max([table_size, *ends])
    return Bundle(
        offset=offset, size=size, entries=entries, envelope=envelope, table_size=table_size
    )


def walk(region: Region, read: Callable[[int, Region], int]) -> None:
    """Call `read` with the offset and the bytes from each container on. It returns that one's size.

    Go by sizes and zero padding: magic strings also occur in payloads.
    """
    offset = region.skip_zeros(0)
    while offset < region.size:
        offset = region.skip_zeros(offset + read(offset, region.sub(offset)))


def read_bundles(region: Region) -> list[Bundle]:
    """Read every bundle of `region`, which must hold nothing else."""
    bundles: list[Bundle] = []

    def read(offset: int, rest: Region) -> int:
        if len(bundles) == limits.BUNDLES:
            raise LimitError(f"the number of bundles is past the limit of {limits.BUNDLES}")
        if not rest.peek(len(MAGIC)).startswith((MAGIC, ccob.MAGIC)):
            raise FormatError(
                f"the bytes at offset {offset:#x} of the device code are not a bundle"
            )
        envelope = envelope_of(rest)
        bundle = read_table(rest, offset, envelope)
        for entry in bundle.entries:
            check_entry(entry, bundle.table_size, envelope.raw_size if envelope else rest.size)
        bundles.append(bundle)
        return bundle.size

    walk(region, read)
    return bundles
