"""Take out of a survey what the chosen GPUs do not need, before any time is spent on it."""

from __future__ import annotations

import os

from kpack_pkg.device_code.kept_for_gpus import KeptGpus
from kpack_pkg.device_code.loose_files import Loose
from kpack_pkg.device_code.spare_loose_files import LooseFiles
from kpack_pkg.elf.image import Image
from kpack_pkg.fs.links import Root
from kpack_pkg.fs.tree import File, list_tree
from kpack_pkg.gpu.choice import possible_overrides
from kpack_pkg.gpu.targets import Target
from kpack_pkg.hip.symbols import find_symbols
from kpack_pkg.split.examine import Skipped
from kpack_pkg.split.request import Request
from kpack_pkg.split.survey import Survey


def keep_chosen_gpus(request: Request, survey: Survey) -> Survey:
    """Drop other GPUs' code. The loose files that are needed stay in the host."""
    if not request.only:
        return survey
    processors = {gpu: Target.parse(gpu).processor for gpu in request.only}
    loose = loose_files_by_set(request)
    served = {gpu for gpu in request.only if loose.opened_by([processors[gpu]])}
    built = {kernel_set.owner for kernel_set in loose.sets.values()}

    # HSA_OVERRIDE_GFX_VERSION holds for a whole process: what one binary needs, all keep.
    overrides: set[str] = set()
    for processor in processors.values():
        overrides.update(loose.overrides(processor))
        for binary in survey.fat:
            bundles = [{target.processor for target in objects} for objects in binary.code]
            overrides.update(possible_overrides(processor, bundles, request.generics))
    overrides.difference_update(processors.values())
    named = KeptGpus(request.only, request.generics)
    needs = KeptGpus([*request.only, *overrides], request.generics)

    fat, skipped = [], list(survey.skipped)
    for binary in survey.fat:
        # HIP 5.7 and 6.3 load such variables on every GPU, and abort if an unused one has no code.
        keeps_all = _has_managed_variables(binary.file)
        code = []
        for objects in binary.code:
            built.update(target.processor for target in objects)
            served.update(gpu for gpu, taken in named.targets(objects).items() if taken)
            kept = set(objects) if keeps_all else needs.all_targets(objects)
            code.append({target: source for target, source in objects.items() if target in kept})
        if any(map(named.all_targets, binary.code)):
            left_out = {str(t) for old, new in zip(binary.code, code) for t in old if t not in new}
            fat.append(binary._replace(code=tuple(code), left_out=tuple(sorted(left_out))))
        else:
            skipped.append(Skipped(binary.file, "it has no code for any GPU that is kept", True))
    spare = loose.spare(processors.values(), overrides)
    return survey._replace(
        fat=fat,
        skipped=skipped,
        loose=Loose(),
        unneeded={p for p in survey.loose.owners if os.path.join(request.tree, p) in spare},
        served=served,
        built=built,
    )


def _has_managed_variables(binary: File) -> bool:
    symbols = find_symbols(Image.parse(binary.open()), "__hipRegisterManagedVar")
    return any(not symbol.section for symbol in symbols)


def loose_files_by_set(request: Request) -> LooseFiles:
    """Sort the loose files of the request's tree into the sets that stay or go together."""

    def selects(location: str) -> bool:
        return request.files.selects(location.removeprefix(f"{request.tree}/"))

    loose = LooseFiles(request.generics)
    root = Root(request.tree)
    loose.add_tree(request.tree, list_tree(request.tree), request.loose, selects, root)
    return loose
