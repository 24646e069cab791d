"""This machine's AMD GPUs, from the kernel's KFD topology. It needs no ROCm.

There are two questions. `visible_gpus` says what a program would see if it were started here and
now, so it follows the runtime in everything. `processors` says whose code the machine must keep,
so it also counts the GPUs that only this process is kept from.
"""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu import visibility
from kpack_pkg.gpu.table import GPUS

NODES = "/sys/class/kfd/kfd/topology/nodes"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_STRICT = "HSA_DISABLE_GFX12_STRICT"
_REVISION_SHIFT, _REVISION_MASK = 22, 0xF  # within the property "capability"


class Node(NamedTuple):
    node: int  # the kernel's number
    processor: str  # as the runtime will see it
    hardware: str | None  # as the kernel reports it
    ordinal: int  # the number that HIP_VISIBLE_DEVICES has for it


class Sight(NamedTuple):
    """What a program would see."""

    nodes: list[Node]
    obstacle: str | None  # why this user's programs could use no GPU at all


class _Gpu(NamedTuple):
    node: int
    path: str
    values: dict[str, int]
    number: int | None  # the runtime's, which counts only the nodes that it can use
    denial: str | None  # why it cannot use this one

    @property
    def hardware(self) -> str | None:
        version = self.values.get("gfx_target_version", 0)
        return _name(version // 10000, version // 100 % 100, version % 100) if version else None


def visible_gpus(reporter: Reporter, is_hip5: bool = False) -> Sight:
    """Raises if there is none. HIP 5 ignores the override of a single node."""
    every = _read_gpus(reporter)
    usable = [gpu for gpu in every if not gpu.denial]
    if not usable:
        raise KpackError(
            f"found no AMD GPU that this process may use, as {every[0].denial}; "
            "give a container /dev/kfd and /dev/dri"
        )
    for gpu in every:
        if gpu.denial:
            reporter.note(f"{gpu.denial}, so node {gpu.node} is left out")
    in_hsa = _filtered(usable, visibility.HSA_VARIABLE, visibility.hsa_keeps, reporter)
    keeps = visibility.hip5_keeps if is_hip5 else visibility.hip_keeps
    in_hip = _filtered(in_hsa, visibility.hip_variable(os.environ), keeps, reporter)
    seen = {gpu.node: _seen_as(gpu, node_overrides=not is_hip5) for gpu in in_hip}
    for remark in dict.fromkeys(remark for _, remark in seen.values()):
        if remark:
            reporter.note(remark)
    nodes = [Node(gpu.node, seen[gpu.node][0], gpu.hardware, in_hsa.index(gpu)) for gpu in in_hip]
    return Sight(nodes, _obstacle(usable))


def processors(reporter: Reporter) -> list[str]:
    """Those whose code this machine needs, hidden or not. Raises if there is none."""
    # A runtime may or may not read the override of a single node, so each name may be needed.
    seen = [_seen_as(gpu, reads) for gpu in _read_gpus(reporter) for reads in (True, False)]
    for remark in dict.fromkeys(remark for _, remark in seen):
        if remark:
            reporter.warn(f"{remark}; name the processors if that is not what you want")
    return list(dict.fromkeys(processor for processor, _ in seen))


def override_for(processor: str) -> str:
    """The setting that makes every GPU pass for `processor`."""
    major, minor, stepping = processor[3:-2], processor[-2], processor[-1]
    return f"{OVERRIDE}={major}.{int(minor, 16)}.{int(stepping, 16)}"


def _read_gpus(reporter: Reporter) -> list[_Gpu]:
    folder = os.environ.get("KPACK_KFD_TOPOLOGY") or NODES
    with blame(folder):
        names = os.listdir(folder) if os.path.isdir(folder) else []
    found, usable = [], 0
    for node in sorted(int(name) for name in names if name.isascii() and name.isdigit()):
        path = os.path.join(folder, str(node), "properties")
        values = _properties(path)
        if values is None:
            reporter.note(f"{shown(path)} cannot be read, so that node is left out")
            continue
        denial = None
        if values.get("simd_count"):  # or else it is a CPU
            denial = _open_error(_render_device(values), errno.ENOENT, errno.EPERM)
            found.append(_Gpu(node, path, values, None if denial else usable, denial))
        if not denial:
            usable += 1
    if not found and _is_wsl():
        raise KpackError(
            "WSL does not tell us which GPU it has, but 'rocminfo | grep gfx' shows its processor"
        )
    if not found:
        raise KpackError(f"found no AMD GPU in {shown(folder)}")
    return found


def _properties(path: str) -> dict[str, int] | None:
    with blame(path):
        try:
            with open(path, errors="replace") as file:
                text = file.read()
        except (PermissionError, FileNotFoundError):  # this container is denied that GPU
            return None
    pairs = re.findall(r"^(\w+)[ \t]+([0-9]{1,20})\s*$", text, re.MULTILINE)
    return {name: int(value) for name, value in pairs}


def _device(name: str) -> str | None:
    """A topology from elsewhere says nothing of this machine's devices."""
    usual = None if os.environ.get("KPACK_KFD_TOPOLOGY") else "/dev"
    folder = os.environ.get("KPACK_DEVICES") or usual
    return folder and os.path.join(folder, name)


def _render_device(values: dict[str, int]) -> str | None:
    minor = values.get("drm_render_minor")
    return _device(f"dri/renderD{minor}") if minor else None


def _open_error(device: str | None, *causes: int) -> str | None:
    """Open it as the runtime does, and describe the failure if it has one of these causes."""
    if device:
        try:
            os.close(os.open(device, os.O_RDWR))
        except OSError as error:
            if error.errno in causes:
                return f"{shown(device)} cannot be opened ({error.strerror})"
    return None


def _obstacle(usable: Sequence[_Gpu]) -> str | None:
    """The runtime passes over a GPU that a container lacks, but gives up at these."""
    if error := _open_error(_device("kfd"), errno.ENOENT, errno.EPERM):
        return f"{error}, so HIP will find no GPU; give a container that device"
    for device in (_device("kfd"), *(_render_device(gpu.values) for gpu in usable)):
        if error := _open_error(device, errno.EACCES):
            return f"{error}, so HIP will find no GPU; join the group that owns it, often render"
    return None


def _is_wsl() -> bool:
    device = _device("dxg")
    return bool(device and os.path.exists(device)) or "WSL_DISTRO_NAME" in os.environ


def _filtered(
    before: list[_Gpu],
    variable: str | None,
    keeps: Callable[[str, Sequence[int]], list[int]],
    reporter: Reporter,
) -> list[_Gpu]:
    if variable is None or variable not in os.environ:
        return before
    value = os.environ[variable]
    after = [before[at] for at in keeps(value, [gpu.values.get("unique_id", 0) for gpu in before])]
    if not after:
        raise KpackError(f"{variable} is '{shown(value)}', which hides every GPU; unset it")
    if hidden := [f"node {gpu.node} ({gpu.hardware})" for gpu in before if gpu not in after]:
        reporter.note(f"{variable}={shown(value)} hides {', '.join(hidden)}")
    return after


def _seen_as(gpu: _Gpu, node_overrides: bool) -> tuple[str, str | None]:
    """The processor, and a remark if a variable chose it."""
    variables = [OVERRIDE]
    if node_overrides and gpu.number is not None:
        variables.insert(0, f"{OVERRIDE}_{gpu.number}")
    causes = [name for name in variables if name in os.environ][:1]
    processor = _override(causes[0]) if causes else gpu.hardware
    if processor is None:
        raise KpackError(
            f"{shown(gpu.path)}: this kernel is too old to name its GPU; "
            f"set {OVERRIDE}, or name the processor yourself"
        )
    revision = gpu.values.get("capability", 0) >> _REVISION_SHIFT & _REVISION_MASK
    if revision == 0 and os.environ.get(_STRICT) == "0" and f"{processor}-strict" in GPUS:
        processor += "-strict"
        causes.append(_STRICT)
    if processor == gpu.hardware:
        return processor, None
    settings = " with ".join(f"{name}={shown(os.environ[name])}" for name in causes)
    return processor, f"{settings} makes the {gpu.hardware or 'GPU'} count as a {processor}"


def _name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _override(variable: str) -> str:
    """Any other value stops the runtime, even an empty one."""
    text = os.environ[variable]
    match = re.fullmatch(r"\s*([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", text)
    if not (match and int(match[2]) < 16 and int(match[3]) < 16):
        raise KpackError(
            f"{variable} is '{shown(text)}', which is not a version such as 10.3.0; "
            "mend it or unset it"
        )
    return _name(*map(int, match.groups()))
