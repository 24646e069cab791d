"""The marker, which tells the HIP runtime where a binary's device code went."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import LimitError, UnsupportedError, UsageError
from kpack_pkg.formats.bounded_msgpack import expect, expect_list, pack, unpack_map

PLACEHOLDER = "@GFXARCH@"
DEBUG_ENDING = ".debug"  # of a search path that leads to debug archives
DIGEST_DIGITS = 32


class Marker(NamedTuple):
    search_paths: tuple[str, ...]
    kernel_name: str
    # Our own key, which the loader ignores: without it, a wrapper whose bundle
    # was empty could not be told from one whose code was lost.
    empty_wrappers: tuple[int, ...] = ()
    # Ours too: each processor that it was built for, with the digest of that one's code.
    digests: Mapping[str, str] = {}

    def key(self, wrapper_index: int) -> str:
        return f"{self.kernel_name}#{wrapper_index}"

    def keys(self, wrappers: int) -> list[str]:
        """Those of the wrappers that have code."""
        empty = set(self.empty_wrappers)
        return [self.key(index) for index in range(wrappers) if index not in empty]

    @property
    def ordinary_paths(self) -> list[str]:
        return [path for path in self.search_paths if not path.endswith(DEBUG_ENDING)]

    @property
    def package(self) -> str | None:
        """The name that its archives start with, which in a package build is the host's."""
        names = (path.rpartition("/")[2].partition(f"_{PLACEHOLDER}") for path in self.search_paths)
        return next((name for name, placeholder, _ in names if placeholder), None)

    def encode(self) -> bytes:
        if not self.search_paths:
            raise UsageError("a marker needs at least one search path")
        fields: dict[str, Any] = {
            "kpack_search_paths": list(self.search_paths),
            "kernel_name": self.kernel_name,
        }
        if self.empty_wrappers:
            fields["empty_wrappers"] = list(self.empty_wrappers)
        if self.digests:
            fields["code_digests"] = dict(self.digests)
        try:
            data = pack(fields)
        except UnicodeEncodeError:
            raise UnsupportedError(
                "its path is not valid UTF-8, which the marker requires, so it needs another name"
            ) from None
        if len(data) > limits.MARKER_BYTES:
            raise LimitError(
                f"its marker would have {len(data)} bytes, "
                f"past the loader's limit of {limits.MARKER_BYTES}"
            )
        return data

    @classmethod
    def decode(cls, data: bytes) -> Marker:
        fields = unpack_map(data, "the marker")
        digests = expect(fields.get("code_digests", {}), dict, "the marker's code_digests")
        expect_list([*digests, *digests.values()], str, "one of the marker's code_digests")
        return cls(
            tuple(expect_list(fields.get("kpack_search_paths"), str, "the marker's search path")),
            expect(fields.get("kernel_name"), str, "the marker's kernel_name"),
            tuple(expect_list(fields.get("empty_wrappers", []), int, "the marker's wrapper list")),
            digests,
        )


def split_key(key: str) -> tuple[str, int]:
    """Split an archive's key into binary and wrapper index; -1 where it has no `#n`."""
    name, _, index = key.rpartition("#")
    if name and index.isascii() and index.isdigit() and len(index) <= 10:
        return name, int(index)
    return key, -1
