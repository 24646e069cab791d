"""PTX, which is text and is known by its directives."""

from __future__ import annotations

import re

HEAD_SIZE = 16384  # room for a licence in the opening comment
_STARTS = (b"//", b"/*", b".version")
_NOT_CODE = re.compile(rb'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_PREAMBLE = re.compile(rb"\s*\.version\s+\d+\.\d+\s+\.target\s+(?:\w+\s*,\s*)*?(sm_\d+[a-z]?)\b")
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")


def may_start(head: bytes) -> bool:
    return head.lstrip().startswith(_STARTS) or head.isspace()


def target(head: bytes) -> str | None:
    """Return the target of the PTX module that starts with `head`, or None if it is not one."""
    match = _PREAMBLE.match(_NOT_CODE.sub(b" ", head))
    return match[1].decode() if match else None


def kernel_names(text: bytes) -> list[str]:
    names = _ENTRY.findall(_NOT_CODE.sub(b" ", text))
    return [name.decode() for name in dict.fromkeys(names)]
