"""The names and descriptions of the generated packages, the same in every format."""

from __future__ import annotations

import re
import textwrap

from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.targets import REAL_PROCESSOR, is_processor

SELECTION = "kpack-gfx-selection"  # the package by which a machine chooses its GPUs
SKIP_PREFIX = "kpack-skip-"
DEBIAN_BRIDGE, RPM_BRIDGE = "libhipkpack1", "libhipkpack"
BRIDGE_VERSION = "0.3.0"  # the oldest bridge that serves all that we write


def package(host: str, suffix: str) -> str:
    """Name one of a host's packages. `suffix` is a processor, a group, ALL or ANY."""
    return f"{host}-{suffix}"


def skip(processor: str) -> str:
    """Return what a selection provides for a processor that the machine does not want."""
    return f"{SKIP_PREFIX}{processor}"


def sibling(processor: str) -> str:
    """Return what a selection provides, in place of `skip`, for a sibling of a chosen GPU."""
    return f"kpack-sibling-{processor}"


def debug_packages(name: str) -> tuple[str, str]:
    """Return what Debian and RPM call the debug package of a package."""
    return f"{name}-dbgsym", f"{name}-debuginfo"


def split_package(name: str) -> tuple[str, str] | None:
    """Return the host and the suffix, if this names a processor's package or H-gfx-all."""
    match = re.fullmatch(rf"(.+)-({REAL_PROCESSOR}|{ALL})", name)
    return (match[1], match[2]) if match else None


def summary(host: str, suffix: str) -> str:
    if suffix == ALL:
        return f"GPU code of {host} for all processors"
    return f"GPU code of {host} for {suffix}"


def description(host: str, suffix: str, empty_kind: str = "package") -> list[str]:
    """Describe a package. `empty_kind` is the linter's word for one with no files."""
    if suffix == ALL:
        text = (
            f"This {empty_kind} installs the GPU code of {host} for every AMD processor "
            "that it was built for. A machine needs only the package for its own GPU."
        )
    else:
        kind = "type" if is_processor(suffix) and not suffix.endswith("x") else "group"
        text = (
            f"This package holds the code that {host} runs on AMD GPUs of the {kind} {suffix}. "
            "The HIP runtime loads it when it finds such a GPU."
        )
    return textwrap.wrap(text, 72, break_on_hyphens=False, break_long_words=False)
