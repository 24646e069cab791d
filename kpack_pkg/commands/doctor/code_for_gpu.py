"""Say whether a GPU finds code in one binary, and if not, why not.

gpu/choice.py says which code it takes. Where we cannot tell whether the runtime would take a
sibling's code, we approve it and say what it needs. Where we cannot tell how one of the GPU's
features is set, code for either setting counts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kpack_pkg.commands.doctor.diagnosis import Status
from kpack_pkg.device_code.loader import Reach
from kpack_pkg.formats.bundle import Bundle
from kpack_pkg.formats.marker import Marker
from kpack_pkg.gpu import choice
from kpack_pkg.gpu.table import GPUS, chip_of, is_generic, siblings_of
from kpack_pkg.gpu.targets import Target, is_processor, parse_target, sort_names
from kpack_pkg.gpu.topology import STRICT, override_for
from kpack_pkg.hip.runtime import Abilities
from kpack_pkg.hip.stub import is_stub

_NO_GENERICS = "it has only generic code for this GPU, which takes HIP 6.4 or later"
_PRUNED = "it was pruned away; install the library again"
_REPACKED = "by repack --gpu; install the original package, or repack that with this GPU too"


class CodeStatus(NamedTuple):
    status: Status
    processor: str  # whose code the GPU gets, or would get
    detail: str | None = None


def in_fat_binary(gpu: Target, bundles: Sequence[Bundle], runtime: Abilities) -> CodeStatus:
    # For each bundle, its targets in order, each with whether it leads to a stub.
    tables = [
        {
            entry.target: is_stub(entry.size)
            for entry in bundle.entries
            if entry.size and entry.target
        }
        for bundle in bundles
    ]
    tables = [dict(rows) for rows in dict.fromkeys(tuple(table.items()) for table in tables)]

    code = _in_tables(gpu, tables, runtime.generics, runtime.siblings is not False)
    if code and code.status is Status.OK and code.processor in siblings_of(gpu.processor):
        return as_siblings_code(code, runtime)
    if code:
        return code
    has_spirv = any(entry.size and entry.is_spirv for b in bundles for entry in b.entries)
    if runtime.spirv and has_spirv:
        detail = "as SPIR-V, which the runtime must be able to translate"
        return CodeStatus(Status.OK, gpu.processor, detail)

    # It gets nothing. Say so if another runtime, or an override, would give it some.
    code = _in_tables(gpu, tables, runs_generic_code=False, runs_sibling_code=True)
    if code and code.status is Status.OK:
        return as_siblings_code(code, runtime)
    code = _in_tables(gpu, tables, runs_generic_code=True, runs_sibling_code=False)
    if code and code.status is Status.OK:
        return CodeStatus(Status.NO_RUNTIME, code.processor, _NO_GENERICS)
    return _never_built(gpu, [target for table in tables for target in table if not table[target]])


def _in_tables(
    gpu: Target,
    tables: Sequence[dict[Target, bool]],
    runs_generic_code: bool,
    runs_sibling_code: bool,
) -> CodeStatus | None:
    """Judge the entries that a GPU takes from these bundles. Return None if it takes none."""
    targets = {target for table in tables for target in table}
    built = {target.processor for target in targets}
    generics = choice.guess_generic(gpu.processor, built)
    by_preference = choice.possible_processors(gpu.processor, built)
    meets_a_stub = False
    for setting in _settings(gpu, [t for t in targets if t.processor in by_preference]):
        taken = []
        for table in tables:
            if target := choice.takes(
                setting,
                list(table),
                runs_generic_code=runs_generic_code,
                runs_sibling_code=runs_sibling_code,
                generics=generics,
            ):
                taken.append((target.processor, table[target]))
        if any(is_pruned for _, is_pruned in taken):
            meets_a_stub = True
        elif taken:
            best = min((processor for processor, _ in taken), key=by_preference.index)
            return _approve(gpu, setting, best)
    return CodeStatus(Status.LEFT_OUT, gpu.processor, _PRUNED) if meets_a_stub else None


def in_archives(
    gpu: Target, marker: Marker, keys: Sequence[str], reach: Reach, runtime: Abilities
) -> CodeStatus:
    """Judge a split binary, whose wrappers have these keys and whose marker leads to `reach`."""
    code = _look_up(gpu, marker, keys, reach)
    if is_generic(code.processor) and code.status is not Status.NOT_BUILT and not runtime.generics:
        code = CodeStatus(Status.NO_RUNTIME, code.processor, _NO_GENERICS)
    elif code.status in (Status.OK, Status.LEFT_OUT) or (
        code.status is Status.NOT_INSTALLED and marker.digests
    ):
        return code

    left_out = list(filter(None, map(parse_target, marker.left_out)))
    if _would_take(gpu, left_out, runs_sibling_code=False):
        return CodeStatus(Status.LEFT_OUT, gpu.processor, _REPACKED)
    # The digests are in the bundle's order. Markers of the first release have none.
    built = list(marker.digests or sort_names(reach.processors))
    for sibling in choice.siblings_among(gpu.processor, built):
        siblings_code = _look_up(Target(sibling, gpu.features), marker, keys, reach)
        if siblings_code.status is not Status.NOT_BUILT:
            return as_siblings_code(siblings_code, runtime)
    if _would_take(gpu, left_out, runs_sibling_code=runtime.siblings is not False):
        return CodeStatus(Status.LEFT_OUT, gpu.processor, _REPACKED)
    if code.status is Status.NOT_BUILT:
        variants = [target for target in reach.targets if target.processor == gpu.processor]
        others = [Target(name) for name in built if is_processor(name) and name != gpu.processor]
        return _never_built(gpu, [*variants, *others])
    return code


def _look_up(gpu: Target, marker: Marker, keys: Sequence[str], reach: Reach) -> CodeStatus:
    """Judge what AMD's loader finds, which is the GPU's own code or its generic's."""
    installed = reach.processors
    generics = choice.guess_generic(gpu.processor, [*marker.digests, *installed])
    lookups = [(s, *reach.code(s, keys, generics)) for s in _settings(gpu, reach.targets)]
    setting, location, rows = max(lookups, key=lambda lookup: len(lookup[2]))
    if any(is_stub(row.size) for row in rows):
        return CodeStatus(Status.LEFT_OUT, gpu.processor, _PRUNED)
    # The generic's archive can stand in for an absent one only if it has every wrapper.
    is_absent = gpu.processor in marker.digests and gpu.processor not in installed
    if location and rows and not (is_absent and len(rows) < len(keys)):
        return _approve(gpu, setting, location.name.processor if location.name else gpu.processor)
    for name in (gpu.processor, choice.generic_of(gpu.processor, generics)):
        if name and name in marker.digests:
            return CodeStatus(Status.NOT_BUILT if name in installed else Status.NOT_INSTALLED, name)
    if marker.digests or gpu.processor in installed:
        return CodeStatus(Status.NOT_BUILT, gpu.processor)
    return CodeStatus(Status.NOT_INSTALLED, gpu.processor)


def as_siblings_code(code: CodeStatus, runtime: Abilities) -> CodeStatus:
    """Say what becomes of a sibling's code on this runtime."""
    if code.status is Status.LEFT_OUT:
        return code
    sibling, override = code.processor, override_for(code.processor)
    if runtime.siblings:
        return code._replace(detail=f"it runs {sibling}'s code")
    if runtime.siblings is None:
        return code._replace(detail=f"it runs {sibling}'s code on Debian 13, or with {override}")
    status = Status.NOT_BUILT if code.status is Status.OK else code.status
    return CodeStatus(
        status, sibling, f"this runtime runs {sibling}'s code only if you set {override}"
    )


def _settings(gpu: Target, targets: Iterable[Target]) -> list[Target]:
    """List the settings of its features that the GPU may have, with xnack off first."""
    return sorted(choice.feature_settings(gpu, targets), key=lambda s: "xnack+" in s.features)


def _would_take(gpu: Target, targets: Sequence[Target], runs_sibling_code: bool) -> bool:
    table = dict.fromkeys(targets, False)
    return _in_tables(gpu, [table], True, runs_sibling_code) is not None


def _approve(gpu: Target, setting: Target, processor: str) -> CodeStatus:
    """Approve code that runs with this setting, and name any condition that may not hold."""
    detail = None
    if "xnack+" in setting.features and "xnack+" not in gpu.features:
        detail = "if xnack is on, as with HSA_XNACK=1"
    if gpu.processor not in GPUS and processor != gpu.processor:
        detail = f"if this GPU, which is newer than this tool, runs {processor} code"
    return CodeStatus(Status.OK, processor, detail)


def _never_built(gpu: Target, built: Collection[Target]) -> CodeStatus:
    processors = {target.processor for target in built}
    detail = f"it has {', '.join(sort_names(built))}" if built else None
    if gpu.processor in processors and gpu.features:
        detail = f"{detail}, but this GPU has {' and '.join(gpu.features)}"
    elif chip_of(gpu.processor) in processors - {gpu.processor}:
        detail = f"it has {chip_of(gpu.processor)}'s code, which runs if you unset {STRICT}"
    return CodeStatus(Status.NOT_BUILT, gpu.processor, detail)
