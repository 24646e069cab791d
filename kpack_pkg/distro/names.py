"""The names and descriptions of the generated packages, the same in every format."""

from __future__ import annotations

import re
import textwrap

from kpack_pkg.targets import is_processor

ALL = "gfx-all"
ANY = "gfx-any"


def package(host: str, suffix: str) -> str:
    """`suffix` is a processor, ALL or ANY."""
    return f"{host}-{suffix}"


def split_package(name: str) -> tuple[str, str] | None:
    """The host and the suffix, if this is the name of one of a host's generated packages."""
    match = re.fullmatch(r"(.+)-(gfx.+)", name)
    return (match[1], match[2]) if match and (match[2] == ALL or is_processor(match[2])) else None


def summary(host: str, suffix: str) -> str:
    if suffix == ALL:
        return f"GPU code of {host} for all processors"
    return f"GPU code of {host} for {suffix}"


def description(host: str, suffix: str, empty_kind: str = "package") -> list[str]:
    """`empty_kind` is the word that the format's linter wants for a package with no files."""
    if suffix == ALL:
        text = (
            f"This {empty_kind} installs the GPU code of {host} for every AMD processor "
            "that it was built for. A machine needs only the package for its own GPU."
        )
    else:
        text = (
            f"This package holds the code that {host} runs on AMD GPUs of the type {suffix}. "
            "The HIP runtime loads it when it finds such a GPU."
        )
    return textwrap.wrap(text, 72, break_on_hyphens=False, break_long_words=False)
