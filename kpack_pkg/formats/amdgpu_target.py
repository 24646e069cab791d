"""The target that an AMDGPU code object states in its ELF header."""

from __future__ import annotations

import struct

from kpack_pkg.gpu.choice import own_processors
from kpack_pkg.gpu.table import BY_FLAG, GPUS, chip_of, is_generic
from kpack_pkg.gpu.targets import Target

HEAD_SIZE = 52
_HEAD = struct.Struct("<4sBBxBB9xH28xI")
_EM_AMDGPU, _OSABI_HSA = 224, 64


def payload_target(head: bytes) -> Target | None:
    """Return the target of the code object that starts with `head`, if we know its processor."""
    if len(head) < HEAD_SIZE:
        return None
    magic, elf_class, order, os_abi, abi_version, machine, flags = _HEAD.unpack_from(head)
    processor = BY_FLAG.get(flags & 0xFF)
    if (magic, elf_class, order, machine) != (b"\x7fELF", 2, 1, _EM_AMDGPU) or not processor:
        return None
    if os_abi != _OSABI_HSA or abi_version < 2:  # before version 4, "off" and "any" look alike
        return Target(processor)
    settings = (("sramecc", flags >> 10 & 3), ("xnack", flags >> 8 & 3))
    return Target(processor, tuple(name + "-+"[bits - 2] for name, bits in settings if bits >= 2))


def contradicts(label: Target | None, payload: Target | None) -> bool:
    """Say whether an object's own target rules out the one that its container gives it."""
    if label is None or payload is None or label == payload:
        return False
    features = {*label.features, *payload.features}
    both_ways = len({feature[:-1] for feature in features}) < len(features)
    if chip_of(label.processor) not in GPUS and is_generic(payload.processor):
        return both_ways  # we cannot know which generic it runs
    return both_ways or not own_processors(label.processor, [payload.processor])
