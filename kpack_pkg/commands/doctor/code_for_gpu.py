"""Whether a GPU finds code in one binary.

A GPU takes its own processor's code, or else its generic's, or else a sibling's, or else SPIR-V.
All but the first depend on the runtime. Where we cannot tell whether the runtime would take a
sibling's code, we approve it and say what it needs.

The kernel does not tell a GPU's features, so without them each variant of its code counts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.commands.doctor.diagnosis import Status
from kpack_pkg.device_code.loader import Reach
from kpack_pkg.formats.bundle import Bundle, Entry
from kpack_pkg.formats.marker import Marker
from kpack_pkg.gpu.table import GENERIC_OF, is_generic, needed_by, siblings_of
from kpack_pkg.gpu.targets import Target, sort_names
from kpack_pkg.gpu.topology import override_for
from kpack_pkg.hip.runtime import Abilities
from kpack_pkg.hip.stub import LARGEST_STUB

_NO_GENERICS = "it has only generic code for this GPU, which takes HIP 6.4 or later"


class Supply(NamedTuple):
    status: Status
    processor: str  # whose code the GPU gets, or would get
    detail: str | None = None


def in_fat_binary(gpu: Target, bundles: Sequence[Bundle], runtime: Abilities) -> Supply:
    own, generic = gpu.processor, GENERIC_OF.get(gpu.processor)
    entries = [entry for bundle in bundles for entry in bundle.entries if entry.size]
    fitting = [
        (target.processor, e) for e in entries if (target := e.target) and _fits(target, gpu)
    ]
    listed = list(dict.fromkeys(name for name, _ in fitting))
    real = {name for name, entry in fitting if entry.size > LARGEST_STUB}
    usable = [own, generic] if generic and runtime.generics else [own]
    usable += (name for name in listed if name in siblings_of(own))
    first = next((name for name in usable if name in listed), None)
    if first is not None and first not in real:  # the runtime stops at the stub
        return Supply(Status.NOT_BUILT, own, "its code was pruned away; install the library again")
    if first is not None and first in (own, generic):
        return Supply(Status.OK, first)
    if first is not None and runtime.siblings is not False:
        return borrowed(Supply(Status.OK, first), runtime)
    if runtime.spirv and any(entry.is_spirv for entry in entries):
        return Supply(Status.OK, own, "as SPIR-V, which the runtime must be able to translate")
    if first is not None:
        return borrowed(Supply(Status.OK, first), runtime)
    if generic is not None and generic in real:
        return Supply(Status.NO_RUNTIME, generic, _NO_GENERICS)
    built = sort_names(e.target for e in entries if e.target and e.size > LARGEST_STUB)
    return Supply(Status.NOT_BUILT, own, f"it has {', '.join(built)}" if built else None)


def _fits(target: Target, gpu: Target) -> bool:
    return not gpu.features or set(target.features) <= set(gpu.features)


def spare_in_fat_binary(bundles: Sequence[Bundle], processors: Sequence[str]) -> int:
    """The bytes that none of these GPUs needs. A compressed bundle is shared out by raw size."""
    total = 0
    for bundle in {bundle.offset: bundle for bundle in bundles}.values():
        code: dict[str, list[Entry]] = {}
        for entry in bundle.entries:
            if entry.size > LARGEST_STUB and (target := entry.target):
                code.setdefault(target.processor, []).append(entry)
        needed = {name for gpu in processors for name in needed_by(gpu, code)}
        raw = sum(entry.size for name in code.keys() - needed for entry in code[name])
        total += raw * bundle.size // max(bundle.envelope.raw_size, 1) if bundle.envelope else raw
    return total


def in_archives(
    gpu: Target, marker: Marker, keys: Sequence[str], reach: Reach, runtime: Abilities
) -> Supply:
    found = _lookup(gpu, marker, keys, reach)
    if is_generic(found.processor) and found.status is not Status.NOT_BUILT:
        if runtime.generics:
            return found
        found = Supply(Status.NO_RUNTIME, found.processor, _NO_GENERICS)
    # A marker with no digests does not say what it was built for, so go by what is there.
    built = marker.digests.keys() or reach.processors
    if found.status is Status.OK or (found.status is Status.NOT_INSTALLED and marker.digests):
        return found
    for sibling in built if marker.digests else sort_names(built):
        if sibling in siblings_of(gpu.processor):
            other = _lookup(Target(sibling, gpu.features), marker, keys, reach)
            if other.status is not Status.NOT_BUILT:
                return borrowed(other, runtime)
    return found


def _lookup(gpu: Target, marker: Marker, keys: Sequence[str], reach: Reach) -> Supply:
    """What AMD's loader finds, which is the GPU's own code or its generic's."""
    own, generic = gpu.processor, GENERIC_OF.get(gpu.processor)
    present = reach.processors
    listed = (name for archive in reach.archives.values() for name in archive.targets)
    variants = [Target(own, Target.parse(name).features) for name in listed if ":" in name]
    found = [reach.code(target, keys) for target in ([gpu] if gpu.features else [gpu, *variants])]
    place, rows = max(found, key=lambda item: len(item[1]))
    is_absent = own in marker.digests and own not in present
    if place and rows and not (is_absent and len(rows) < len(keys)):
        return Supply(Status.OK, place.name.processor if place.name else own)
    for name in filter(None, (own, generic)):
        if name in marker.digests:
            return Supply(Status.NOT_BUILT if name in present else Status.NOT_INSTALLED, name)
    is_known = bool(marker.digests) or own in present
    return Supply(Status.NOT_BUILT if is_known else Status.NOT_INSTALLED, own)


def borrowed(supply: Supply, runtime: Abilities) -> Supply:
    """What becomes of a sibling's code on this runtime."""
    sibling, setting = supply.processor, override_for(supply.processor)
    if runtime.siblings:
        return supply._replace(detail=f"it runs {sibling}'s code")
    if runtime.siblings is None:
        return supply._replace(detail=f"it runs {sibling}'s code on Debian 13, or with {setting}")
    status = Status.NOT_BUILT if supply.status is Status.OK else supply.status
    return Supply(status, sibling, f"this runtime runs {sibling}'s code only if you set {setting}")
