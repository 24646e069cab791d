"""Read the variables that hide GPUs from a program. bridge/visible.c does the same for HIP's.

Each holds a list of numbers and UUIDs, which ends at the first entry that is not valid. HSA and HIP
differ on what is valid. test_assets/vectors/visible_devices.json has examples.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

HSA_VARIABLE = "ROCR_VISIBLE_DEVICES"
HIP_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
HIP_WITH_UUIDS = (6, 2)
_C_NUMBER = re.compile(r"([+-]?)(?:0X([0-9A-F]+)|(0[0-7]*)|([1-9][0-9]*))")
_QUOTED = re.compile(r' *"(.*)" *', re.DOTALL)


def apply_hsa_list(value: str, unique_ids: Sequence[int]) -> list[int]:
    """Return the positions of the GPUs that HSA's variable leaves, in their new order.

    `unique_ids` has the number in each GPU's UUID, or 0 for a GPU that has none.
    """
    uuids = [f"GPU-{number:016X}" if number else "" for number in unique_ids]
    entries = [entry.strip() for entry in value.upper().removesuffix(",").split(",")]
    kept: list[int] = []
    for entry in entries[: len(uuids)]:
        if not entry:  # HSA fails to start
            return []
        if entry.startswith("G"):  # the start of a UUID will do, if only one starts so
            matches = [position for position, uuid in enumerate(uuids) if uuid.startswith(entry)]
            position = matches[0] if len(matches) == 1 and len(entry) > len("GPU-") else None
        else:
            position = _parse_c_number(entry)
        if position is None or not 0 <= position < len(uuids) or position in kept:
            break
        kept.append(position)
    return kept


def choose_hip_variable(environment: Mapping[str, str], version: tuple[int, int]) -> str | None:
    """Return the name of the variable that this version of HIP heeds, if it heeds any.

    An empty value hides every GPU, except that HIP 5.2 passes over it. All pass over `""`.
    """
    for name in HIP_VARIABLES:
        value = environment.get(name)
        if value == "" and version > (5, 2):
            return name
        if value and _unquote(value):
            return name
    return None


def apply_hip_list(value: str, unique_ids: Sequence[int], version: tuple[int, int]) -> list[int]:
    """Do as `apply_hsa_list` does, for HIP's variables."""
    uuids = [f"GPU-{number:016x}" if number else "GPU-XX" for number in unique_ids]
    kept: list[int] = []
    for entry in _unquote(value).split(","):
        if entry.startswith("GPU-") and version >= HIP_WITH_UUIDS:  # the first UUID that starts so
            matches = [position for position, uuid in enumerate(uuids) if uuid.startswith(entry)]
        else:
            matches = [position for position in range(len(uuids)) if str(position) == entry]
        if not matches:
            break
        if matches[0] not in kept:
            kept.append(matches[0])
    return kept


def _unquote(value: str) -> str:
    match = _QUOTED.fullmatch(value)
    return match[1] if match else value


def _parse_c_number(text: str) -> int | None:
    """Read a number as strtol does: hexadecimal after 0X, and octal after 0."""
    match = _C_NUMBER.fullmatch(text)
    if match is None or len(text) > 20:
        return None
    sign, hexadecimal, octal, decimal = match.groups()
    if hexadecimal:
        return int(sign + hexadecimal, 16)
    return int(sign + octal, 8) if octal else int(sign + decimal)
