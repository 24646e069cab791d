"""MessagePack from files that we do not trust."""

from __future__ import annotations

from typing import Any, TypeVar

import msgpack

from kpack_pkg.errors import FormatError

T = TypeVar("T")


def unpack_map(data: bytes, what: str) -> dict[str, Any]:
    """Decode the map that starts `data`. Like the loader, ignore what follows it."""
    try:
        try:
            value = msgpack.unpackb(data, raw=False)
        except msgpack.ExtraData as extra:
            value = extra.unpacked
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException):
        raise FormatError(f"damaged: {what} is not valid MessagePack") from None
    return expect(value, dict, what)


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind) or (kind is int and (type(value) is bool or value < 0)):  # type: ignore[operator]
        raise FormatError(f"damaged: {what} is missing or has the wrong type")
    return value


def expect_list(value: object, kind: type[T], what: str) -> list[T]:
    return [expect(item, kind, what) for item in expect(value, list, what)]


def pack(value: dict[str, Any]) -> bytes:
    return bytes(msgpack.packb(value, use_bin_type=True))
