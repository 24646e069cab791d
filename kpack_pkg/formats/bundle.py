"""Clang offload bundles: one code object per target."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from kpack_pkg import limits
from kpack_pkg.errors import FormatError, LimitError
from kpack_pkg.formats import ccob
from kpack_pkg.region import Region
from kpack_pkg.targets import Target

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_HEADER = struct.Struct("<24sQ")
_ENTRY = struct.Struct("<QQQ")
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

    def raw(self, region: Region, spill_folder: str | None = None) -> Region:
        """What the entries' offsets count in. `region` is the one that was walked."""
        stored = region.sub(self.offset, self.size)
        return self.envelope.expand(stored, spill_folder) if self.envelope else stored


def read_entries(chunks: Iterator[bytes]) -> tuple[tuple[Entry, ...], int]:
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


def check_entry(entry: Entry, table_size: int, available: int) -> None:
    if entry.size and not table_size <= entry.offset <= available - entry.size:
        raise FormatError(
            f"truncated or damaged: entry {entry.id!r} claims bytes {entry.offset} to "
            f"{entry.offset + entry.size} of a bundle that has {available} at most"
        )


def read_bundle(region: Region, offset: int) -> Bundle:
    """Read the bundle at `offset`. Of a compressed one, only the table is decompressed."""
    rest = region.sub(offset)
    head = rest.peek(len(MAGIC))
    envelope = ccob.read_envelope(rest) if head.startswith(ccob.MAGIC) else None
    if not envelope and head != MAGIC:
        raise FormatError(f"the bytes at offset {offset:#x} of the device code are not a bundle")
    entries, table_size = read_entries(
        envelope.stream(rest, 4096) if envelope else rest.chunks(4096)
    )
    for entry in entries:
        check_entry(entry, table_size, envelope.raw_size if envelope else rest.size)
    ends = [entry.offset + entry.size for entry in entries if entry.size]
    size = envelope.size if envelope else max(ends, default=table_size)
    return Bundle(offset, size, entries, envelope)


def read_bundles(region: Region) -> list[Bundle]:
    """Walk bundles and their zero padding by size: magic strings also occur in payloads."""
    bundles: list[Bundle] = []
    offset = region.skip_zeros(0)
    while offset < region.size:
        if len(bundles) == limits.BUNDLES:
            raise LimitError(f"the number of bundles is past the limit of {limits.BUNDLES}")
        bundles.append(read_bundle(region, offset))
        offset = region.skip_zeros(offset + bundles[-1].size)
    return bundles
