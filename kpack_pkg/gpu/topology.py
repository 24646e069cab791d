"""This machine's GPUs, as HSA and HIP name and count them. It needs no ROCm.

`visible_gpus` says what a program would see if it were started here and now. `processors` says
whose code the machine must keep, so it also counts the GPUs that only this process is kept from.

A GPU passes four filters on its way to a program, and each counts within what the last has left.
With a runtime that knows no gfx1153:

    the kernel lists                     gfx90a  gfx1153  gfx1030  gfx1100
    a container denies the gfx90a                0        1        2
    ROCR_VISIBLE_DEVICES=0,2                     0                 1
    HSA leaves out what it does not know                           0
    HIP_VISIBLE_DEVICES=0                                          0

Last, HIP leaves out a GPU that HSA knows but it does not. So only the numbers that
ROCR_VISIBLE_DEVICES takes are the same for every runtime, and advice must use those.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu import kfd, visibility
from kpack_pkg.gpu.table import GPUS
from kpack_pkg.gpu.targets import Target, processor_of_version

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
STRICT = "HSA_DISABLE_GFX12_STRICT"
_VERSION = re.compile(r"\.".join([r"\s*\+?0*([0-9]{1,2})"] * 3), re.ASCII)  # as sscanf reads it


class Runtime(NamedTuple):
    """How one HIP runtime and its HSA find GPUs. The defaults are for one that knows them all."""

    version: tuple[int, int] = (99, 0)  # HIP's
    hsa_processors: frozenset[str] | None = None  # those that it knows
    hip_processors: frozenset[str] | None = None
    reads_node_override: bool = True  # HSA_OVERRIDE_GFX_VERSION_<node>
    takes_old_doorbells: bool = True
    fails_on_old_doorbells: bool = False  # for every GPU, even if that one is hidden


NEWEST = Runtime()


class Gpu(NamedTuple):
    node: int  # the kernel's number
    position: int  # the number that ROCR_VISIBLE_DEVICES has for it
    hardware: str  # its processor, were there no override
    target: Target  # its processor as the runtime sees it, and the features that we can tell

    @property
    def processor(self) -> str:
        return self.target.processor


class VisibleGpus(NamedTuple):
    gpus: list[Gpu]  # in the program's order
    unknown_to_hsa: list[Gpu]  # these are left out, although no variable hides them
    unknown_to_hip: list[Gpu]  # so are these, but HIP 5.7 aborts on them


def visible_gpus(reporter: Reporter, runtime: Runtime = NEWEST) -> VisibleGpus:
    """List the GPUs that a program would see with this runtime.

    Raise if the machine has none, or if something keeps them all from the runtime.
    """
    nodes = _usable_nodes(reporter)
    gpus = [_identify(node, position, runtime, reporter) for position, node in enumerate(nodes)]
    too_old = [gpu for gpu, node in zip(gpus, nodes) if node.has_old_doorbells]
    if too_old and runtime.fails_on_old_doorbells:
        raise KpackError(f"HSA does not start beside the old {_describe(too_old)}, hidden or not")

    if (value := os.environ.get(visibility.HSA_VARIABLE)) is not None:
        kept = visibility.apply_hsa_list(value, [node.unique_id for node in nodes])
        gpus = _keep(gpus, kept, visibility.HSA_VARIABLE, reporter)

    unknown_to_hsa = _unknown(gpus, runtime.hsa_processors)
    if not runtime.takes_old_doorbells:
        unknown_to_hsa += [gpu for gpu in gpus if gpu in too_old and gpu not in unknown_to_hsa]
    gpus = [gpu for gpu in gpus if gpu not in unknown_to_hsa]

    if gpus and (variable := visibility.choose_hip_variable(os.environ, runtime.version)):
        if "GPU-" in os.environ[variable] and runtime.version < visibility.HIP_WITH_UUIDS:
            reporter.warn(f"HIP before 6.2 takes no UUID in {variable}")
        unique_ids = [nodes[gpu.position].unique_id for gpu in gpus]
        kept = visibility.apply_hip_list(os.environ[variable], unique_ids, runtime.version)
        gpus = _keep(gpus, kept, variable, reporter)

    unknown_to_hip = _unknown(gpus, runtime.hip_processors)
    gpus = [gpu for gpu in gpus if gpu not in unknown_to_hip]
    return VisibleGpus(gpus, unknown_to_hsa, unknown_to_hip)


def processors(reporter: Reporter) -> list[str]:
    """List the processors whose code this machine needs, hidden or not. Raise if there is none."""
    names = []
    for node in kfd.read_gpus(reporter):
        for runtime in (NEWEST, Runtime(reads_node_override=False)):  # either may be installed
            processor, remark = _rename(node, runtime)
            if remark and processor not in names:
                reporter.warn(f"{remark}; name the processors if that is not what you want")
            names.append(processor)
    return list(dict.fromkeys(names))


def find_missing_permission() -> str | None:
    """Say why this user's programs could open no GPU, if they could not."""
    return kfd.find_missing_permission(_usable_nodes(Reporter()))


def override_for(processor: str) -> str:
    """Return the setting that makes every GPU pass for `processor`."""
    major, minor, stepping = processor[3:-2], processor[-2], processor[-1]
    return f"{OVERRIDE}={major}.{int(minor, 16)}.{int(stepping, 16)}"


def advise_showing_only(gpus: Sequence[Gpu]) -> str:
    """Say how to leave programs only these GPUs, in words that hold for every runtime."""
    positions = dict.fromkeys(str(gpu.position) for gpu in gpus)
    advice = f"set {visibility.HSA_VARIABLE}={','.join(positions)}"
    if in_the_way := [name for name in visibility.HIP_VARIABLES if name in os.environ]:
        advice += f" and unset {' and '.join(in_the_way)}"
    return advice


def _usable_nodes(reporter: Reporter) -> list[kfd.Node]:
    nodes = kfd.read_gpus(reporter)
    if all(node.denial for node in nodes):
        raise KpackError(
            f"found no AMD GPU that this process may use, as {nodes[0].denial}; "
            "give a container /dev/kfd and /dev/dri"
        )
    for node in nodes:
        if node.denial:
            reporter.note(f"{node.denial}, so node {node.number} is left out")
    return [node for node in nodes if not node.denial]


def _keep(gpus: list[Gpu], positions: list[int], variable: str, reporter: Reporter) -> list[Gpu]:
    """Keep the GPUs that a variable names, and say which it hides."""
    value = shown(os.environ[variable])
    kept = [gpus[position] for position in positions]
    if not kept:
        raise KpackError(f"{variable} is '{value}', which hides every GPU; unset it")
    if hidden := [gpu for gpu in gpus if gpu not in kept]:
        reporter.note(f"{variable} is '{value}', which hides {_describe(hidden)}")
    return kept


def _unknown(gpus: list[Gpu], known: frozenset[str] | None) -> list[Gpu]:
    return [gpu for gpu in gpus if known is not None and gpu.processor not in known]


def _describe(gpus: list[Gpu]) -> str:
    return ", ".join(f"node {gpu.node} ({gpu.hardware})" for gpu in gpus)


def _identify(node: kfd.Node, position: int, runtime: Runtime, reporter: Reporter) -> Gpu:
    processor, remark = _rename(node, runtime)
    if remark:
        reporter.note(remark)
    if f"{OVERRIDE}_{node.hsa_number}" in os.environ and not runtime.reads_node_override:
        reporter.warn(f"this runtime ignores {OVERRIDE}_{node.hsa_number}")
    return Gpu(node.number, position, node.processor, Target(processor, _features(node, runtime)))


def _rename(node: kfd.Node, runtime: Runtime) -> tuple[str, str | None]:
    """Return the GPU's processor for this runtime, and a remark if a variable has changed it."""
    processor = node.processor
    causes = []
    variable = f"{OVERRIDE}_{node.hsa_number}"
    if not (runtime.reads_node_override and variable in os.environ):
        variable = OVERRIDE
    if variable in os.environ:
        processor = _parse_override(variable, runtime) or processor
        causes.append(variable)
    known = GPUS if runtime.hsa_processors is None else runtime.hsa_processors
    if node.revision == 0 and os.environ.get(STRICT) == "0" and f"{processor}-strict" in known:
        processor += "-strict"
        causes.append(STRICT)
    if processor == node.processor:
        return processor, None
    settings = " with ".join(f"{name}={shown(os.environ[name])}" for name in causes)
    remark = f"{settings} makes the {node.processor} count as a {processor}"
    if processor not in GPUS:
        remark += ", which is newer than this tool, or mistyped"
    return processor, remark


def _parse_override(variable: str, runtime: Runtime) -> str | None:
    """Return the processor that an override names. A value that is not valid stops the runtime."""
    text = os.environ[variable]
    if match := _VERSION.fullmatch(text):
        major, minor, stepping = map(int, match.groups())
        if 0 < major < 64 and minor < 16 and stepping < 16:
            return processor_of_version(major, minor, stepping)
        if major == minor == stepping == 0 and runtime.reads_node_override:
            return None  # this takes one node out of an override for all
    raise KpackError(
        f"{variable} is '{shown(text)}', which is not a version such as 10.3.0; mend it or unset it"
    )


def _features(node: kfd.Node, runtime: Runtime) -> tuple[str, ...]:
    """Return the settings that we can tell, whether or not the processor has those features.

    Unless a variable asks for one, the kernel picks the xnack mode as a process starts.
    """
    signs = {"0": "-", "1": "+"}
    sramecc = None if node.has_sramecc is None else "-+"[node.has_sramecc]
    if runtime.version > (5, 2):
        sramecc = signs.get(os.environ.get("HSA_ENABLE_SRAMECC", ""), sramecc)
    xnack = signs.get(os.environ.get("HSA_XNACK", ""))
    return tuple(name + sign for name, sign in (("sramecc", sramecc), ("xnack", xnack)) if sign)
