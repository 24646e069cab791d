"""Write an .rpm from a header and its files, in the format that every rpm from 4.14 on reads.

rpmbuild cannot be handed a finished header, and no spec can say all that one may hold.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import zstandard

from kpack_pkg.fs.region import CHUNK, open_region
from kpack_pkg.package_files.rpm import tags
from kpack_pkg.package_files.rpm.header import (
    MAIN_REGION,
    SIGNATURE_REGION,
    Header,
    Kind,
    Value,
    header_bytes,
)

_LARGE = 1 << 32


class RpmFile(NamedTuple):
    path: str  # from the root
    facts: dict[int, Any]  # its item of each tag in tags.PER_FILE that the package has
    size: int
    content: str | None = None  # the file to read. Files with one inode there are hard links.


def add_relation(header: Header, kind: str, text: str) -> None:
    """Add a relation at the end of its list, as other tags point at relations by position."""
    name, flags, version = text, 0, ""
    if match := re.fullmatch(r"([^\s(]\S*) ([<=>]+) (\S+)", text):
        name, flags, version = match[1], sum(map(tags.SIGNS.__getitem__, match[2])), match[3]
    if name.startswith("rpmlib("):
        flags |= tags.OF_RPM_ITSELF
    columns = [
        header.get(tag, Value(column_kind, []))
        for tag, column_kind in zip(tags.RELATIONS[kind], (Kind.STRINGS, Kind.INT32, Kind.STRINGS))
    ]
    if (name, flags, version) not in zip(*(column.items for column in columns)):
        for tag, column, value in zip(tags.RELATIONS[kind], columns, (name, flags, version)):
            header[tag] = column._replace(items=[*column.items, value])
    if name.startswith("("):
        add_relation(header, "Requires", "rpmlib(RichDependencies) <= 4.12.0-1")


def write_rpm(path: str, lead: bytes, header: Header, files: Sequence[RpmFile], level: int) -> int:
    """Write the package, and return the size of its files."""
    header = {tag: value for tag, value in header.items() if tag not in tags.OUTDATED}
    files = _numbered(sorted(files, key=lambda file: os.fsencode(file.path)))
    is_large = any(file.size >= _LARGE for file in files)
    total = _describe_files(header, files, is_large)
    with tempfile.TemporaryFile(dir=os.path.dirname(path)) as payload, open(path, "xb") as output:
        raw_size, digest = _write_payload(payload, _cpio(files, is_large), level)
        _describe_payload(header, digest, level)
        main = header_bytes(header, MAIN_REGION)
        signature = header_bytes(_signature(main, payload.tell(), raw_size), SIGNATURE_REGION)
        output.write(lead + signature + bytes(-len(signature) % 8) + main)
        payload.seek(0)
        shutil.copyfileobj(payload, output, CHUNK)
    return total


def _numbered(files: Sequence[RpmFile]) -> list[RpmFile]:
    """Give each file an inode number. rpm knows hard links by their equal numbers."""
    numbers: dict[object, int] = {}
    found = []
    for position, file in enumerate(files, 1):
        inode = os.stat(file.content).st_ino if file.content else file.path
        own = {tags.INODES: numbers.setdefault(inode, position), tags.DEVICES: 1}
        found.append(file._replace(facts={**file.facts, **own}))
    return found


def _describe_files(header: Header, files: Sequence[RpmFile], is_large: bool) -> int:
    for tag in (*tags.PER_FILE, tags.FILE_SIZES, tags.LONG_FILE_SIZES, tags.SIZE, tags.LONG_SIZE):
        header.pop(tag, None)
    for tag, (kind, _) in tags.PER_FILE.items():
        header[tag] = Value(kind, [file.facts[tag] for file in files if tag in file.facts])
    folders: dict[str, int] = {}
    parts = [f"/{file.path}".rpartition("/") for file in files]
    indexes = [folders.setdefault(f"{folder}/", len(folders)) for folder, _, _ in parts]
    header[tags.FOLDER_INDEXES] = Value(Kind.INT32, indexes)
    header[tags.FOLDER_NAMES] = Value(Kind.STRINGS, list(folders))
    header[tags.BASE_NAMES] = Value(Kind.STRINGS, [name for _, _, name in parts])
    sizes = [file.size for file in files]
    if is_large:
        header[tags.LONG_FILE_SIZES] = Value(Kind.INT64, sizes)
        add_relation(header, "Requires", "rpmlib(LargeFiles) <= 4.12.0-1")
    else:
        header[tags.FILE_SIZES] = Value(Kind.INT32, sizes)
    counted = (file for file in files if not file.facts[tags.FLAGS] & tags.GHOST)
    total = sum({file.facts[tags.INODES]: file.size for file in counted}.values())
    header.update(_size(total, tags.SIZE, tags.LONG_SIZE))
    return total


def _describe_payload(header: Header, digest: str, level: int) -> None:
    header[tags.PAYLOAD_FORMAT] = Value(Kind.STRING, ["cpio"])
    header[tags.PAYLOAD_COMPRESSOR] = Value(Kind.STRING, ["zstd"])
    header[tags.PAYLOAD_FLAGS] = Value(Kind.STRING, [str(level)])
    header[tags.PAYLOAD_DIGEST] = Value(Kind.STRINGS, [digest])
    header[tags.PAYLOAD_DIGEST_ALGORITHM] = Value(Kind.INT32, [tags.SHA256])
    for feature in (
        "CompressedFileNames) <= 3.0.4-1",
        "FileDigests) <= 4.6.0-1",
        "PayloadFilesHavePrefix) <= 4.0-1",
        "PayloadIsZstd) <= 5.4.18-1",
    ):
        add_relation(header, "Requires", f"rpmlib({feature}")


def _size(size: int, tag: int, long_tag: int) -> Header:
    return (
        {tag: Value(Kind.INT32, [size])} if size < _LARGE else {long_tag: Value(Kind.INT64, [size])}
    )


def _signature(main: bytes, payload_size: int, raw_size: int) -> Header:
    sha1 = hashlib.sha1(main, usedforsecurity=False)
    return {
        tags.SIGNED_SHA1: Value(Kind.STRING, [sha1.hexdigest()]),
        tags.SIGNED_SHA256: Value(Kind.STRING, [hashlib.sha256(main).hexdigest()]),
        **_size(len(main) + payload_size, tags.SIGNED_SIZE, tags.SIGNED_LONG_SIZE),
        **_size(raw_size, tags.SIGNED_PAYLOAD_SIZE, tags.SIGNED_LONG_PAYLOAD_SIZE),
    }


def _write_payload(file: IO[bytes], chunks: Iterator[bytes], level: int) -> tuple[int, str]:
    """Return its size before compression, and its digest after."""
    stream, digest, size = zstandard.ZstdCompressor(level).compressobj(), hashlib.sha256(), 0

    def write(data: bytes) -> None:
        digest.update(data)
        file.write(data)

    for chunk in chunks:
        size += len(chunk)
        write(stream.compress(chunk))
    write(stream.flush())
    return size, digest.hexdigest()


def _cpio(files: Sequence[RpmFile], is_large: bool) -> Iterator[bytes]:
    """Yield the payload. Of several hard links, the last has the content.

    A large file's size does not fit in cpio's header, so rpm then names every file by its position.
    """
    present = [
        numbered for numbered in enumerate(files) if not numbered[1].facts[tags.FLAGS] & tags.GHOST
    ]
    links = Counter(file.facts[tags.INODES] for _, file in present)
    left = Counter(links)

    def group_of(numbered: tuple[int, RpmFile]) -> int:
        inode: int = numbered[1].facts[tags.INODES]
        return inode if links[inode] > 1 else 0

    present.sort(key=group_of)  # hard links come last, each set of them together
    for position, file in present:
        inode, mode = file.facts[tags.INODES], file.facts[tags.MODES]
        left[inode] -= 1
        size = file.size if (file.content or stat.S_ISLNK(mode)) and not left[inode] else 0
        if is_large:
            yield _padded(b"07070X%08x" % position)
        else:
            device = divmod(file.facts[tags.DEVICE_NUMBERS], 256)
            numbers = inode, mode, 0, 0, links[inode], file.facts[tags.TIMES], size, 0, 0, *device
            yield _cpio_header(f"./{file.path}", numbers)
        if size and file.content:
            yield from open_region(file.content).chunks()
        elif size:
            yield file.facts[tags.LINKS].encode("utf-8", "surrogateescape")
        yield bytes(-size % 4)
    yield _cpio_header("TRAILER!!!", (0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0))


def _cpio_header(name: str, numbers: Sequence[int]) -> bytes:
    text = name.encode("utf-8", "surrogateescape") + b"\0"
    return _padded(b"070701" + b"".join(b"%08x" % n for n in (*numbers, len(text), 0)) + text)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
