"""Decide which targets each archive lists, and which code object answers for each.

The loader takes the first name that any archive lists as final: it does not
fall through to a less specific one that has the key. So every listed name must
answer for every wrapper that the fat binary could have run there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import TypeVar

from kpack_pkg.base import limits
from kpack_pkg.base.errors import LimitError
from kpack_pkg.gpu.table import GENERIC_OF, GPUS, chip_of, is_generic
from kpack_pkg.gpu.targets import Target, sort_names

K = TypeVar("K")
V = TypeVar("V")


def gpus_told_apart(
    processor: str, targets: Collection[Target], generic_of: Mapping[str, str] = GENERIC_OF
) -> list[Target]:
    """Each setting of `processor` that `targets` can tell from another, least specific first."""
    family = (processor, generic_of.get(processor))
    settings: dict[str, set[str]] = {}
    for target in targets:
        if target.processor in family:
            for feature in target.features:
                settings.setdefault(feature[:-1], {""}).add(feature)
    if len(settings) > limits.TARGET_FEATURES:
        raise LimitError(
            f"the code for {processor} names {len(settings)} different features, "
            f"past the limit of {limits.TARGET_FEATURES}"
        )
    choices = product(*(sorted(settings[name]) for name in sorted(settings)))
    gpus = [Target(processor, tuple(filter(None, choice))) for choice in choices]
    return sorted(gpus, key=lambda gpu: (len(gpu.features), gpu))


def best_match(
    gpu: Target, targets: Collection[Target], generic_of: Mapping[str, str] = GENERIC_OF
) -> Target | None:
    return next((target for target in gpu.accepted(generic_of) if target in targets), None)


def route(
    code: Mapping[K, Mapping[Target, V]], generic_of: Mapping[str, str] = GENERIC_OF
) -> dict[str, dict[K, dict[Target, V]]]:
    """From key -> target -> object, make one such table per processor.

    Each table stands alone, since a user may install no other.
    """
    mixes = list({frozenset(objects) for objects in code.values()})
    present = {target for mix in mixes for target in mix}
    tables: dict[str, dict[K, dict[Target, V]]] = {}
    for processor in sort_names(target.processor for target in present):
        listed: dict[Target, dict[frozenset[Target], Target]] = {}
        for gpu in gpus_told_apart(processor, present, generic_of):
            wanted = {mix: best for mix in mixes if (best := best_match(gpu, mix, generic_of))}
            reached = best_match(gpu, listed)
            if wanted != (listed[reached] if reached else {}):
                listed[gpu] = wanted
        table = tables[processor] = {}
        for key, objects in code.items():
            mix = frozenset(objects)
            if row := {name: objects[best[mix]] for name, best in listed.items() if mix in best}:
                table[key] = row
    return tables


def unknown_processors(mixes: Collection[Collection[str]]) -> Iterator[tuple[str, str]]:
    """Yield each processor that we cannot place in a family, with a generic that it may hide.

    `mixes` has the processors of each wrapper or loose file.
    """
    sets = {frozenset(mix) for mix in mixes}
    for processor in sort_names(name for names in sets for name in names):
        if processor in GPUS or is_generic(processor):
            continue
        major = f"{chip_of(processor)[:-2]}-"
        hidden = (
            n
            for names in sets
            if processor not in names
            for n in names
            if n.startswith(major) and is_generic(n)
        )
        for generic in sort_names(hidden)[:1]:
            yield processor, generic
