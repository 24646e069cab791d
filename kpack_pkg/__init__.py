"""Split HIP fat binaries into a host binary and one archive per GPU processor.

The names in `__all__` are the whole public interface: see docs/python-api.md.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

__version__ = "0.3.0"

__all__ = [
    "HIPF_MAGIC",
    "HIPK_MAGIC",
    "WRAPPER_SIZE",
    "ElfSurgery",
    "KpackError",
    "NotFatBinaryError",
    "PackedKernelArchive",
    "add_kpack_ref_section",
    "kpack_offload_binary",
    "offload_tree",
    "prune_paths",
    "read_kpack_ref_marker",
    "repack_packages",
    "rewrite_hipfatbin_magic",
    "verify_no_fatbin_relocations",
]

if TYPE_CHECKING:
    from kpack_pkg.api import (
        HIPF_MAGIC,
        HIPK_MAGIC,
        WRAPPER_SIZE,
        ElfSurgery,
        KpackError,
        NotFatBinaryError,
        PackedKernelArchive,
        add_kpack_ref_section,
        kpack_offload_binary,
        offload_tree,
        prune_paths,
        read_kpack_ref_marker,
        repack_packages,
        rewrite_hipfatbin_magic,
        verify_no_fatbin_relocations,
    )
else:

    def __getattr__(name: str) -> object:
        # On demand, or every command would pay for importing the whole engine.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kpack_pkg import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
