"""Which GPUs the visible-device variables leave to a program.

HSA applies its variable first, and HIP then counts within what is left. Both take a list of
numbers and UUIDs, and end it at the first entry that is not valid, but they differ on what is.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

HSA_VARIABLE = "ROCR_VISIBLE_DEVICES"
HIP_VARIABLE, CUDA_VARIABLE = "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
_C_NUMBER = re.compile(r"([+-]?)(?:0X([0-9A-F]+)|(0[0-7]*)|([1-9][0-9]*))")


def hip_variable(environment: Mapping[str, str]) -> str | None:
    """The one that HIP reads here, if any. Even an empty value counts, and hides every GPU."""
    return next((name for name in (HIP_VARIABLE, CUDA_VARIABLE) if name in environment), None)


def hsa_keeps(value: str, unique_ids: Sequence[int]) -> list[int]:
    """The positions in `unique_ids` that stay, in their new order. An id of 0 means none."""
    uuids = [f"GPU-{number:016X}" if number else "" for number in unique_ids]
    kept: list[int] = []
    for entry in value.upper().removesuffix(",").split(",")[: len(uuids)]:
        entry = entry.strip()
        if not entry:  # HSA fails to start
            return []
        if entry.startswith("G"):  # the start of a UUID will do, if only one starts so
            matches = [at for at, uuid in enumerate(uuids) if uuid.startswith(entry)]
            position = matches[0] if len(matches) == 1 and len(entry) > len("GPU-") else None
        else:
            position = _c_number(entry)
        if position is None or not 0 <= position < len(uuids) or position in kept:
            break
        kept.append(position)
    return kept


def hip_keeps(value: str, unique_ids: Sequence[int]) -> list[int]:
    """Like `hsa_keeps`, for HIP's variables."""
    uuids = [f"GPU-{number:016x}" if number else "GPU-XX" for number in unique_ids]
    numbers = {str(position): position for position in range(len(uuids))}
    kept: list[int] = []
    for entry in value.split(","):
        if entry.startswith("GPU-"):  # the first UUID that starts so
            position = next((at for at, uuid in enumerate(uuids) if uuid.startswith(entry)), None)
        else:
            position = numbers.get(entry)
        if position is None:
            break
        if position not in kept:
            kept.append(position)
    return kept


def hip5_keeps(value: str, unique_ids: Sequence[int]) -> list[int]:
    """HIP 5 knows no UUIDs, so the first one ends the list."""
    return hip_keeps(value.replace("GPU-", "?"), unique_ids)


def _c_number(text: str) -> int | None:
    """Read it as strtol does: hexadecimal after 0X, and octal after 0."""
    match = _C_NUMBER.fullmatch(text)
    if match is None or len(text) > 20:
        return None
    sign, *forms = match.groups()
    return next(int(sign + digits, base) for digits, base in zip(forms, (16, 8, 10)) if digits)
