"""The target that an AMDGPU code object states in its ELF header."""

from __future__ import annotations

import struct

from kpack_pkg.targets import GENERIC_OF, Target

HEAD_SIZE = 52
_HEAD = struct.Struct("<4sBBxBB9xH28xI")
_EM_AMDGPU, _OSABI_HSA = 224, 64

# EF_AMDGPU_MACH: the processors from each first number on; a dash marks a gap.
_RUNS = {
    0x20: "600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906",
    0x30: "908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a",
    0x40: "940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 - 1201 950",
    0x51: "9-generic 10-1-generic 10-3-generic 11-generic 1152 - 1154 1153 12-generic 1251",
    0x5B: "12-5-generic 1172 1170 1171 9-4-generic - - 11-7-generic 13-generic",
}
PROCESSORS = {
    number: f"gfx{name}"
    for first, names in _RUNS.items()
    for number, name in enumerate(names.split(), first)
    if name != "-"
}


def payload_target(head: bytes) -> Target | None:
    """None unless `head` starts a code object for a processor that we know."""
    if len(head) < HEAD_SIZE:
        return None
    magic, elf_class, order, os_abi, abi_version, machine, flags = _HEAD.unpack_from(head)
    processor = PROCESSORS.get(flags & 0xFF)
    if (magic, elf_class, order, machine) != (b"\x7fELF", 2, 1, _EM_AMDGPU) or not processor:
        return None
    if os_abi != _OSABI_HSA or abi_version < 2:  # before version 4, "off" and "any" look alike
        return Target(processor)
    settings = (("sramecc", flags >> 10 & 3), ("xnack", flags >> 8 & 3))
    return Target(processor, tuple(name + "-+"[bits - 2] for name, bits in settings if bits >= 2))


def contradicts(label: Target | None, payload: Target | None) -> bool:
    """Whether an object's own target rules out the one that its container gives it."""
    if label is None or payload is None or label == payload:
        return False
    base = label.processor.removesuffix("-strict")
    features = {*label.features, *payload.features}
    both_ways = len({feature[:-1] for feature in features}) < len(features)
    return both_ways or payload.processor not in (base, GENERIC_OF.get(base))
