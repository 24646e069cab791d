"""Read the GPUs that KFD, the kernel's compute driver, lists in sysfs.

The rules are those of libhsakmt, the part of HSA that reads the same files. KFD calls each CPU and
each GPU a node.
"""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu.table import processor_of_device
from kpack_pkg.gpu.targets import processor_of_version

NODES = "/sys/class/kfd/kfd/topology/nodes"
_AQL_DOORBELLS = 2


class Node(NamedTuple):
    """One GPU."""

    number: int  # the kernel's
    hsa_number: int | None  # HSA counts only the nodes that it can open, the CPUs included
    properties: dict[str, int]
    denial: str | None  # why this process may not use it

    @property
    def processor(self) -> str:
        """The processor that HSA takes it for, unless a variable overrides that.

        Up to gfx10, the PCI id counts for more than the version that the kernel states. Kernels
        before late 2021 state none, and some later ones call a gfx90c a gfx902.
        """
        version = self.properties.get("gfx_target_version", 0)
        major, minor, stepping = version // 10000, version // 100 % 100, version % 100
        if major <= 10 and (processor := processor_of_device(self.properties.get("device_id", 0))):
            return processor
        if not version:
            raise KpackError(f"this kernel is too old to name the GPU of node {self.number}")
        return processor_of_version(major, minor, stepping)

    @property
    def unique_id(self) -> int:
        """The number in its UUID, or 0 if it has none."""
        return self.properties.get("unique_id", 0)

    @property
    def revision(self) -> int:
        return self.properties.get("capability", 0) >> 22 & 0xF

    @property
    def has_sramecc(self) -> bool | None:
        capability = self.properties.get("capability")
        return None if capability is None else bool(capability >> 26 & 1)

    @property
    def has_old_doorbells(self) -> bool:
        """Whether its queues are signalled in the way of GPUs before gfx9."""
        capability = self.properties.get("capability")
        return capability is not None and capability >> 12 & 3 != _AQL_DOORBELLS


def read_gpus(reporter: Reporter) -> list[Node]:
    """Return every GPU whose properties can be read, and raise if there is none."""
    folder = os.environ.get("KPACK_KFD_TOPOLOGY") or NODES
    with blame(folder):
        names = os.listdir(folder) if os.path.isdir(folder) else []
    gpus = []
    usable_nodes = 0
    for number in sorted(int(name) for name in names if name.isascii() and name.isdigit()):
        path = os.path.join(folder, str(number), "properties")
        properties = _read_properties(path)
        if properties is None:
            reporter.note(f"{shown(path)} cannot be read, so that node is left out")
            continue
        denial = None
        if properties.get("simd_count"):  # or else it is a CPU
            denial = _try_opening(_render_device(properties), errno.ENOENT, errno.EPERM)
            gpus.append(Node(number, None if denial else usable_nodes, properties, denial))
        if not denial:
            usable_nodes += 1
    if not gpus and _is_wsl():
        raise KpackError(
            "WSL does not tell us which GPU it has, but 'rocminfo | grep gfx' shows its processor"
        )
    if not gpus:
        raise KpackError(f"found no AMD GPU in {shown(folder)}")
    return gpus


def find_missing_permission(gpus: Iterable[Node]) -> str | None:
    """Say why HSA could not start for this user, if it could not.

    HSA passes over a GPU that a container lacks, but gives up at these errors.
    """
    if error := _try_opening(_device("kfd"), errno.ENOENT, errno.EPERM):
        return f"{error}, so HIP will find no GPU; give a container that device"
    for device in [_device("kfd"), *(_render_device(gpu.properties) for gpu in gpus)]:
        if error := _try_opening(device, errno.EACCES):
            return f"{error}, so HIP will find no GPU; join the group that owns it, often render"
    return None


def _read_properties(path: str) -> dict[str, int] | None:
    """Return a node's lines of `NAME NUMBER`, or None if this container is denied the node."""
    with blame(path):
        try:
            with open(path, errors="replace") as file:
                text = file.read()
        except (PermissionError, FileNotFoundError):
            return None
    pairs = re.findall(r"^(\w+)[ \t]+([0-9]{1,20})\s*$", text, re.MULTILINE)
    return {name: int(value) for name, value in pairs}


def _device(name: str) -> str | None:
    """Return a device's path. A topology from elsewhere says nothing of this machine's devices."""
    usual = None if os.environ.get("KPACK_KFD_TOPOLOGY") else "/dev"
    folder = os.environ.get("KPACK_DEVICES") or usual
    return os.path.join(folder, name) if folder else None


def _render_device(properties: dict[str, int]) -> str | None:
    minor = properties.get("drm_render_minor")
    return _device(f"dri/renderD{minor}") if minor else None


def _try_opening(device: str | None, *causes: int) -> str | None:
    """Open a device as HSA does, and describe the failure if it has one of these causes."""
    if device:
        try:
            os.close(os.open(device, os.O_RDWR))
        except OSError as error:
            if error.errno in causes:
                return f"{shown(device)} cannot be opened ({error.strerror})"
    return None


def _is_wsl() -> bool:
    device = _device("dxg")
    return bool(device and os.path.exists(device)) or "WSL_DISTRO_NAME" in os.environ
