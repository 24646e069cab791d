"""The marker, which tells the HIP runtime where a binary's device code went.

docs/formats.md lists its keys. AMD's loader reads the search paths and the kernel name, and
ignores the rest.
"""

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
    # Without this, a wrapper whose bundle was empty could not be told from one whose code was lost.
    empty_wrappers: tuple[int, ...] = ()
    # Each processor that has an archive for this binary, with the digest of its code.
    digests: Mapping[str, str] = {}
    # The package that the binary was split for. It is empty outside a package.
    host_package: str = ""
    # Whether that package holds the archives itself, and so has no device packages.
    host_has_archives: bool = False
    # The targets that the binary was built for, but whose code `repack --gpu` left out.
    left_out: tuple[str, ...] = ()

    def key(self, wrapper_index: int) -> str:
        """Return the name under which archives list one wrapper's code."""
        return f"{self.kernel_name}#{wrapper_index}"

    def keys(self, wrappers: int) -> list[str]:
        """Return the key of each wrapper that has code, for a binary with so many wrappers."""
        empty = set(self.empty_wrappers)
        return [self.key(index) for index in range(wrappers) if index not in empty]

    @property
    def ordinary_paths(self) -> list[str]:
        """The search paths that do not lead to debug archives."""
        return [path for path in self.search_paths if not path.endswith(DEBUG_ENDING)]

    @property
    def package(self) -> str | None:
        """The package that the archives are named after.

        Where the marker states none, they are called NAME_@GFXARCH@.kpack, with no version.
        """
        if self.host_package:
            return self.host_package
        for path in self.search_paths:
            name, placeholder, _ = path.rpartition("/")[2].partition(f"_{PLACEHOLDER}")
            if placeholder:
                return name
        return None

    def encode(self) -> bytes:
        """Return the marker's bytes, which have only those keys of ours that say something."""
        if not self.search_paths:
            raise UsageError("a marker needs at least one search path")
        fields: dict[str, Any] = {
            "kpack_search_paths": list(self.search_paths),
            "kernel_name": self.kernel_name,
        }
        optional = {
            "empty_wrappers": list(self.empty_wrappers),
            "code_digests": dict(self.digests),
            "host_package": self.host_package,
            "host_has_archives": self.host_has_archives,
            "left_out": list(self.left_out),
        }
        fields.update((key, value) for key, value in optional.items() if value)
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
        """Read a marker, and refuse one in which a key that we know has the wrong type."""
        fields = unpack_map(data, "the marker")
        digests = expect(fields.get("code_digests", {}), dict, "the marker's code_digests")
        expect_list([*digests, *digests.values()], str, "one of the marker's code_digests")
        paths = expect_list(fields.get("kpack_search_paths"), str, "the marker's search path")
        empty = expect_list(fields.get("empty_wrappers", []), int, "the marker's wrapper list")
        left_out = expect_list(fields.get("left_out", []), str, "the marker's left_out")
        return cls(
            search_paths=tuple(paths),
            kernel_name=expect(fields.get("kernel_name"), str, "the marker's kernel_name"),
            empty_wrappers=tuple(empty),
            digests=digests,
            host_package=expect(fields.get("host_package", ""), str, "the marker's host_package"),
            host_has_archives=fields.get("host_has_archives") is True,
            left_out=tuple(left_out),
        )


def split_key(key: str) -> tuple[str, int]:
    """Split an archive's key into binary and wrapper index, which is -1 where it has no `#n`."""
    name, _, index = key.rpartition("#")
    if name and index.isascii() and index.isdigit() and len(index) <= 10:
        return name, int(index)
    return key, -1
