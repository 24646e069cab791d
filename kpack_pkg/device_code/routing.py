"""Decide which targets each archive lists, and which code object answers for each.

AMD's loader stops at the first name that the GPU accepts and any archive lists. If that name lacks
a wrapper's code, it does not try a less specific one. So each listed name must answer for every
wrapper that the fat binary could have run on that GPU. Take two source files:

    wrapper 0 was built for  gfx906:xnack-
    wrapper 1 was built for  gfx9-generic

The archive of gfx906 then lists two names, and holds a copy of the generic code:

    gfx906         wrapper 1 -> the code for gfx9-generic
    gfx906:xnack-  wrapper 0 -> the code for gfx906:xnack-, wrapper 1 -> the code for gfx9-generic
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import TypeVar

from kpack_pkg.base import limits
from kpack_pkg.base.errors import LimitError
from kpack_pkg.gpu.choice import NONE_GIVEN, Generics, best_match, generic_of, possible_generics
from kpack_pkg.gpu.table import GPUS
from kpack_pkg.gpu.targets import Target, sort_names

Key = TypeVar("Key")
Code = TypeVar("Code")


def gpus_told_apart(
    processor: str, targets: Collection[Target], generics: Generics = NONE_GIVEN
) -> list[Target]:
    """List each setting of the processor's features that may get other code from `targets`.

    A feature may also be left unstated. The settings that state the fewest come first.
    """
    runnable = (processor, generic_of(processor, generics))
    states: dict[str, set[str]] = {}  # such as "xnack" -> "", "xnack+" and "xnack-"
    for target in targets:
        if target.processor in runnable:
            for feature in target.features:
                states.setdefault(feature[:-1], {""}).add(feature)
    if len(states) > limits.TARGET_FEATURES:
        raise LimitError(
            f"the code for {processor} names {len(states)} different features, "
            f"past the limit of {limits.TARGET_FEATURES}"
        )
    settings = product(*(sorted(states[name]) for name in sorted(states)))
    gpus = [Target(processor, tuple(filter(None, setting))) for setting in settings]
    return sorted(gpus, key=lambda gpu: (len(gpu.features), gpu))


def route(
    code: Mapping[Key, Mapping[Target, Code]], generics: Generics = NONE_GIVEN
) -> dict[str, dict[Key, dict[Target, Code]]]:
    """Make one table of key -> target -> code object for each processor, from one for all.

    Each table stands alone, since a user may install no other.
    """
    # Hundreds of wrappers usually share one set of targets, so each set is worked out once.
    target_sets = {frozenset(objects) for objects in code.values()}
    processors = sort_names(target.processor for targets in target_sets for target in targets)
    tables: dict[str, dict[Key, dict[Target, Code]]] = {}
    for processor in processors:
        listed = _names_to_list(processor, target_sets, generics)
        table = tables[processor] = {}
        for key, objects in code.items():
            targets = frozenset(objects)
            row = {name: objects[best[targets]] for name, best in listed.items() if targets in best}
            if row:
                table[key] = row
    return tables


def _names_to_list(
    processor: str, target_sets: Collection[frozenset[Target]], generics: Generics
) -> dict[Target, dict[frozenset[Target], Target]]:
    """Return the names that the archive must list, each with its best match in each set."""
    listed: dict[Target, dict[frozenset[Target], Target]] = {}
    for gpu in gpus_told_apart(processor, frozenset().union(*target_sets), generics):
        matches = {
            targets: best for targets in target_sets if (best := best_match(gpu, targets, generics))
        }
        # A GPU needs its own name only if the name that it reaches so far gives it other code.
        reached = best_match(gpu, listed)
        if matches != (listed[reached] if reached else {}):
            listed[gpu] = matches
    return listed


def unknown_processors(built_for: Collection[Collection[str]]) -> Iterator[tuple[str, str]]:
    """Yield each processor that our table lacks, with a generic that its archive may hide.

    `built_for` has the processors of each wrapper or loose file.
    """
    processor_sets = {frozenset(processors) for processors in built_for}
    for processor in sort_names(frozenset().union(*processor_sets)):
        if processor not in GPUS:
            elsewhere = (names for names in processor_sets if processor not in names)
            if hidden := possible_generics(processor, frozenset().union(*elsewhere)):
                yield processor, hidden[0]
