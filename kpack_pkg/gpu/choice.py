"""Which code a GPU gets. bridge/choice.c answers the first of these questions at run time.

- What does it *take* on a given runtime? That is its own processor's code, or else its generic's
  (from HIP 6.4), or else a sibling's (on Debian 13's patched HIP). `doctor` asks this.
- What *may it take* on any runtime, with any settings? Whatever deletes code must keep all that.
- Which package *serves* it? That is the one to install, if only one is.

    GPU             built for                 takes                 may take  served by
    gfx1031         gfx1030, gfx10-3-generic  depends on runtime    both      gfx10-3-generic
    gfx1033         gfx1030, gfx1032          the bundle's first    both      gfx1030
    gfx1250-strict  gfx1250                   nothing               gfx1250   gfx1250
    gfx1399         gfx13-generic             whatever HSA says     generic   gfx13-generic

gfx1250-strict is a gfx1250 that a variable has renamed, so it may take the code of either name.
gfx1399 is newer than our table, so it may take any generic of its generation. Where a function has
the parameter `generics`, that holds the packager's word on such processors: each one's generic, or
"" if it has none.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product

from kpack_pkg.base import limits
from kpack_pkg.base.errors import LimitError
from kpack_pkg.gpu.groups import in_family, is_family
from kpack_pkg.gpu.table import GPUS, chip_of, is_generic, siblings_of
from kpack_pkg.gpu.targets import Target, sort_names

Generics = Mapping[str, str]
NONE_GIVEN: Generics = {}


def generic_of(processor: str, generics: Generics = NONE_GIVEN) -> str | None:
    """Return the generic whose code the processor is known to run."""
    if processor in GPUS:
        return GPUS[processor].generic
    return generics.get(processor) or None


def possible_generics(
    processor: str, built: Iterable[str], generics: Generics = NONE_GIVEN
) -> list[str]:
    """Return the generics in `built` whose code the processor may run, the likeliest first."""
    if processor in GPUS or processor in generics:
        return [name for name in sort_names(built) if name == generic_of(processor, generics)]
    if is_generic(processor):
        return []
    chip = chip_of(processor)
    generation, minor = chip[:-2], chip[-2]
    likely = [f"{generation}-{minor}-generic", f"{generation}-generic"]
    possible = [name for name in sort_names(built) if _is_generic_of(generation, name)]
    return sorted(possible, key=lambda name: likely.index(name) if name in likely else len(likely))


def guess_generic(processor: str, built: Iterable[str]) -> Generics:
    """Return a value for `generics` in which the processor runs the likeliest one of `built`."""
    return {processor: next(iter(possible_generics(processor, built)), "")}


def siblings_among(processor: str, built: Iterable[str]) -> list[str]:
    """Return those of `built` that are the processor's siblings, once each and in that order."""
    siblings = siblings_of(processor)
    return [name for name in dict.fromkeys(built) if name in siblings]


def _is_generic_of(generation: str, name: str) -> bool:
    return re.fullmatch(rf"{generation}(-[0-9]+)?-generic", name) is not None


def chip_names(processor: str) -> list[str]:
    """Return the processor, and then any other name that the same hardware can have."""
    chip = chip_of(processor)
    others = [name for name in GPUS if chip_of(name) == chip]
    return list(dict.fromkeys([processor, chip, *others]))


# What a GPU takes on a given runtime


def accepted_targets(gpu: Target, generics: Generics = NONE_GIVEN) -> list[Target]:
    """List the targets of its own processor and of its generic that the GPU can run, best first.

    For gfx906:sramecc+:xnack- those are that name, gfx906:sramecc+, gfx906:xnack-, gfx906, and
    then the same four of gfx9-generic.
    """
    kept_or_dropped = product(*((feature, None) for feature in gpu.features))
    subsets = [tuple(filter(None, features)) for features in kept_or_dropped]
    generic = generic_of(gpu.processor, generics)
    processors = [gpu.processor, generic] if generic else [gpu.processor]
    return [Target(processor, subset) for processor in processors for subset in subsets]


def best_match(
    gpu: Target, targets: Collection[Target], generics: Generics = NONE_GIVEN
) -> Target | None:
    """Return the best of `targets` that the GPU accepts, as AMD's loader chooses."""
    return next((target for target in accepted_targets(gpu, generics) if target in targets), None)


def takes(
    gpu: Target,
    bundle: Sequence[Target],
    *,
    runs_generic_code: bool = True,
    runs_sibling_code: bool = False,
    generics: Generics = NONE_GIVEN,
) -> Target | None:
    """Return the target whose code the GPU gets from a bundle, on a runtime with these traits."""
    best = best_match(gpu, bundle, generics)
    if best and (best.processor == gpu.processor or runs_generic_code):
        return best
    if not runs_sibling_code:
        return None
    # Each sibling offers its best code. The one that states most features wins, or else the first.
    offers = []
    for sibling in siblings_among(gpu.processor, (target.processor for target in bundle)):
        its_code = [target for target in bundle if target.processor == sibling]
        if offer := best_match(Target(sibling, gpu.features), its_code):
            offers.append(offer)
    return max(offers, key=lambda target: len(target.features), default=None)


def feature_settings(gpu: Target, targets: Iterable[Target]) -> Iterator[Target]:
    """Yield the GPU with each on-or-off setting of the features that it leaves open.

    Only the features that `targets` name are varied, since no other can change what it takes.
    """
    named = {feature[:-1] for target in targets for feature in target.features}
    if len(named) > limits.TARGET_FEATURES:
        raise LimitError(f"its code for {gpu.processor} is past the limit of different features")
    left_open = sorted(named - {feature[:-1] for feature in gpu.features})
    for setting in product(*((f"{name}+", f"{name}-") for name in left_open)):
        yield Target(gpu.processor, tuple(sorted([*gpu.features, *setting])))


# What a GPU may take on any runtime


def own_processors(
    processor: str, built: Iterable[str], generics: Generics = NONE_GIVEN
) -> list[str]:
    """Return those of `built` that are a name of this GPU, or a generic that it may run.

    The best comes first. Siblings are left out, since few runtimes take their code.
    """
    present = set(built)
    names = []
    for name in chip_names(processor):
        names += [name, *possible_generics(name, present, generics)]
    return [name for name in dict.fromkeys(names) if name in present]


def possible_processors(
    processor: str, built: Iterable[str] = GPUS, generics: Generics = NONE_GIVEN
) -> list[str]:
    """Return all of `built` whose code or files the GPU may take on some runtime, best first."""
    present = set(built)
    siblings = siblings_among(processor, sort_names(present))
    return [*own_processors(processor, present, generics), *siblings]


def may_take(
    gpu: Target,
    bundle: Collection[Target],
    generics: Generics = NONE_GIVEN,
    *,
    is_fat: bool = False,
) -> set[Target]:
    """Return each target of a bundle that some runtime may give to the GPU.

    A feature that `gpu` does not state may be on or off. Where a setting has code of the GPU's own
    processor, no other code is taken, except that HIP 6.4 may prefer a fat binary's generic code.
    """
    built = {target.processor for target in bundle}
    taken = set()
    for name in chip_names(gpu.processor):
        its_generics = possible_generics(name, built, generics)
        relevant = {name, *its_generics, *siblings_of(name)}
        candidates = [target for target in bundle if target.processor in relevant]
        for setting in feature_settings(Target(name, gpu.features), candidates):
            fitting = [t for t in candidates if set(t.features) <= set(setting.features)]
            if any(target.processor == name for target in fitting):
                preferred = [name, *its_generics] if is_fat else [name]
                fitting = [target for target in fitting if target.processor in preferred]
            taken.update(fitting)
    return taken


def possible_overrides(
    processor: str, bundles: Collection[Collection[str]], generics: Generics = NONE_GIVEN
) -> list[str]:
    """Return the processors that HSA_OVERRIDE_GFX_VERSION may name, so that a library runs.

    `bundles` has the processors of each of the library's bundles. Where one lacks the GPU's own
    code, a sibling's may be used. From gfx10 on, people also try any processor of the same
    generation on a library that has nothing closer, such as gfx1100 for a gfx1103.
    """
    lacking = [built for built in bundles if set(built).isdisjoint(chip_names(processor))]
    overrides = [name for name in siblings_of(processor) if any(name in built for built in lacking)]
    all_built = {name for built in bundles for name in built}
    generation = re.match("gfx[0-9]{2}(?=[0-9a-f]{2})", processor)
    if generation and not possible_processors(processor, all_built, generics):
        same = re.compile(rf"{generation[0]}[0-9a-f]{{2}}")
        overrides += filter(same.fullmatch, sort_names(all_built))
    return overrides


def own_file_owners(
    processor: str, owners: Collection[str], generics: Generics = NONE_GIVEN
) -> list[str]:
    """Return the owners whose loose files a GPU opens, short of falling back on a sibling's.

    An owner is the processor, or the family such as gfx11xx, that a loose file is named for.
    """
    families = [name for name in sorted(owners) if is_family(name) and in_family(processor, name)]
    return [*own_processors(processor, owners, generics), *families]


def possible_file_owners(
    processor: str, owners: Collection[str], generics: Generics = NONE_GIVEN
) -> list[str]:
    """Return the owners in one folder whose loose files some library may open for the GPU."""
    opened = own_file_owners(processor, owners, generics)
    if set(opened).isdisjoint(chip_names(processor)):
        opened += siblings_among(processor, sort_names(owners))
    return opened


# Which packages a GPU needs


def needed_processors(
    processor: str, built: Iterable[str], generics: Generics = NONE_GIVEN
) -> list[str]:
    """Return those of `built` whose packages the GPU needs: its own, or else one sibling's.

    Of several siblings the lowest is needed, as clang puts that one first in a bundle.
    """
    present = set(built)
    without_siblings = own_processors(processor, present, generics)
    return without_siblings or possible_processors(processor, present, generics)[:1]


def serving_processor(
    processor: str, built: Iterable[str], generics: Generics = NONE_GIVEN
) -> str | None:
    """Return the one of `built` whose package is the one to install for the GPU."""
    return next(iter(needed_processors(processor, built, generics)), None)
