"""A code object without its debug information: stripped, and then checked."""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.strip import without_debug
from kpack_pkg.elf.strip_check import strip_faults
from kpack_pkg.fs.region import Region, collect

_IN_MEMORY = 4 * limits.MIB


class Stripped(NamedTuple):
    region: Region  # the original itself, if nothing was taken out
    kept_whole: str | None = None  # the reason, if we did not understand it


def strip_object(original: Region, spill_folder: str | None = None) -> Stripped:
    try:
        image = Image.parse(original)
        if image.header.e_machine != c.EM_AMDGPU:
            return Stripped(original, "it is not for an AMD GPU")
        pieces = without_debug(image)
    except KpackError as error:
        return Stripped(original, str(error))
    if pieces is None:
        return Stripped(original)
    chunks = chain.from_iterable(piece.chunks() for piece in pieces)
    result = collect(chunks, _IN_MEMORY, spill_folder)
    if fault := next(strip_faults(image, Image.parse(result)), None):
        raise KpackError(f"a stripped code object fails verification ({fault})")
    return Stripped(result)


def kept_whole_note(binary: str, reasons: list[str]) -> str:
    return (
        f"{shown(binary)}: {len(reasons)} of its code objects are kept whole, with any debug "
        f"information ({reasons[0]})"
    )
