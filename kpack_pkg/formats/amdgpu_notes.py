"""The kernels that an AMDGPU code object describes in its metadata note."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from kpack_pkg.base.errors import FormatError
from kpack_pkg.formats.bounded_msgpack import expect, expect_list, unpack_map
from kpack_pkg.formats.notes import read_notes

_METADATA = (b"AMDGPU\0", 32)
_NUMBERS = {
    "sgpr_count": ".sgpr_count",
    "vgpr_count": ".vgpr_count",
    "agpr_count": ".agpr_count",
    "lds_bytes": ".group_segment_fixed_size",
    "scratch_bytes": ".private_segment_fixed_size",
    "kernarg_bytes": ".kernarg_segment_size",
    "wavefront_size": ".wavefront_size",
}
_ARGUMENT = {"name": str, "offset": int, "size": int, "value_kind": str, "address_space": str}
_ARGUMENT_KEYS = [f".{name}" for name in _ARGUMENT]


def metadata_notes(section: bytes) -> Iterator[dict[str, Any]]:
    for note in read_notes(section):
        if (note.owner, note.kind) == _METADATA:
            yield unpack_map(note.content, "the metadata note")


def kernels(metadata: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for fields in expect_list(metadata.get("amdhsa.kernels", []), dict, "the kernel list"):
        kernel: dict[str, Any] = {"name": expect(fields.get(".name"), str, "a kernel's name")}
        for name, key in _NUMBERS.items():
            kernel[name] = expect(fields[key], int, key) if key in fields else None
        try:
            rows = tuple(
                tuple(map(argument.get, _ARGUMENT_KEYS)) for argument in fields.get(".args", ())
            )
            kernel["arguments"] = _arguments(rows)
        except (TypeError, AttributeError):
            raise FormatError("damaged: a kernel's arguments have the wrong type") from None
        yield kernel


@lru_cache(maxsize=1 << 14)
def _arguments(rows: tuple[tuple[object, ...], ...]) -> list[dict[str, object]]:
    """Describe a kernel's arguments. This is cached, as templates repeat a few signatures."""
    return [
        {
            name: expect(value, kind, f"an argument's {name}")
            for (name, kind), value in zip(_ARGUMENT.items(), row)
            if value is not None
        }
        for row in rows
    ]
