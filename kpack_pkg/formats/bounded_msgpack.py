"""MessagePack from files that we do not trust.

One byte of it can become a Python object of sixty, so nothing large is decoded in one piece.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

import msgpack

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError

T = TypeVar("T")


@contextmanager
def _decoding(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException):
        raise FormatError(f"damaged: {what} is not valid MessagePack of the right type") from None


def unpack_map(data: bytes, what: str) -> dict[str, Any]:
    """Decode the map that starts `data`. Like the loader, ignore what follows it."""
    containers = count()

    def counted(value: T) -> T:
        if next(containers) == limits.PACKED_ITEMS:
            raise LimitError(f"{what} is past the limit of {limits.PACKED_ITEMS} items")
        return value

    with _decoding(what):
        try:
            value = msgpack.unpackb(data, raw=False, object_hook=counted, list_hook=counted)
        except msgpack.ExtraData as extra:
            value = extra.unpacked
    return expect(value, dict, what)


def unpack_small(data: memoryview, what: str) -> Any:
    """Decode one value that `pieces` or `pairs` cut out."""
    if len(data) > limits.PACKED_VALUE_BYTES:
        raise LimitError(f"{what} is past the limit of {limits.PACKED_VALUE_BYTES} bytes")
    with _decoding(what):
        return msgpack.unpackb(data, raw=False)


def pieces(data: memoryview, what: str, is_map: bool = False) -> Iterator[memoryview]:
    """Cut the array or map that starts `data` into its items, still encoded."""
    unpacker = msgpack.Unpacker(io.BytesIO(data), max_buffer_size=len(data) + 1)
    with _decoding(what):
        size = unpacker.read_map_header() if is_map else unpacker.read_array_header()
        if size > limits.PACKED_ITEMS:
            raise LimitError(f"{what} has {size} items, past the limit of {limits.PACKED_ITEMS}")
        for _ in range(size * (1 + is_map)):
            start = unpacker.tell()
            unpacker.skip()
            yield data[start : unpacker.tell()]


def pairs(data: memoryview, what: str) -> Iterator[tuple[Any, memoryview]]:
    """Yield each key of a map, with its value still encoded."""
    items = pieces(data, what, is_map=True)
    return ((unpack_small(key, f"a key of {what}"), value) for key, value in zip(items, items))


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind) or (kind is int and (type(value) is bool or value < 0)):  # type: ignore[operator]
        raise FormatError(f"damaged: {what} is missing or has the wrong type")
    return value


def expect_list(value: object, kind: type[T], what: str) -> list[T]:
    return [expect(item, kind, what) for item in expect(value, list, what)]


def pack(value: dict[str, Any]) -> bytes:
    return bytes(msgpack.packb(value, use_bin_type=True))
