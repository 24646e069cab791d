"""This machine's AMD GPUs, from the kernel's KFD topology. It needs no ROCm."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from kpack_pkg.errors import KpackError, blame, shown
from kpack_pkg.reporter import Reporter

NODES = "/sys/class/kfd/kfd/topology/nodes"
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class Node(NamedTuple):
    node: int
    processor: str  # as the runtime will see it
    hardware: str | None  # as the kernel reports it


def gpu_nodes(reporter: Reporter) -> list[Node]:
    """Raises if there is none."""
    folder = os.environ.get("KPACK_KFD_TOPOLOGY") or NODES
    with blame(folder):
        names = os.listdir(folder) if os.path.isdir(folder) else []
    nodes = []
    for number in sorted(int(name) for name in names if name.isascii() and name.isdigit()):
        path = os.path.join(folder, str(number), "properties")
        with blame(path):
            try:
                with open(path, errors="replace") as file:
                    values = dict(
                        re.findall(r"^(\w+)[ \t]+([0-9]+)\s*$", file.read(), re.MULTILINE)
                    )
            except (PermissionError, FileNotFoundError):  # this container is denied that GPU
                reporter.note(f"{shown(path)} cannot be read, so that node is left out")
                continue
        if not int(values.get("simd_count", 0)):  # a CPU
            continue
        version = int(values.get("gfx_target_version", 0))
        hardware = _name(version // 10000, version // 100 % 100, version % 100) if version else None
        processor = _override(f"{_OVERRIDE}_{number}") or _override(_OVERRIDE) or hardware
        if processor is None:
            raise KpackError(
                f"{shown(path)}: this kernel is too old to name its GPU; "
                f"set {_OVERRIDE}, or name the processor yourself"
            )
        nodes.append(Node(number, processor, hardware))
    if not nodes:
        raise KpackError(f"found no AMD GPU in {shown(folder)}")
    return nodes


def processors(reporter: Reporter) -> list[str]:
    return list(dict.fromkeys(node.processor for node in gpu_nodes(reporter)))


def _name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _override(variable: str) -> str | None:
    text = os.environ.get(variable, "").strip()
    match = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", text)
    if text and not (match and int(match[2]) < 16 and int(match[3]) < 16):
        raise KpackError(f"{variable} is '{shown(text)}', which is not a version such as 10.3.0")
    return _name(*map(int, match.groups())) if match else None
