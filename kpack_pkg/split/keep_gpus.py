"""Take out of a survey what the chosen GPUs do not need, before any time is spent on it."""

from __future__ import annotations

from kpack_pkg.device_code.kept_for_gpus import Needs
from kpack_pkg.device_code.loose_files import Loose, library_folder
from kpack_pkg.split.examine import Skipped
from kpack_pkg.split.request import Request
from kpack_pkg.split.survey import Survey


def narrow(request: Request, survey: Survey) -> Survey:
    """The loose files that are needed stay in the host, as no machine would do without them."""
    if not request.only:
        return survey
    needs = Needs(request.only, request.generics)
    opened = needs.loose_files(survey.loose, lambda path: library_folder(path) or "")
    served, built = {name for name, own in opened.items() if own}, set(survey.loose.owners.values())
    fat, skipped = [], list(survey.skipped)
    for binary in survey.fat:
        code = []
        for objects in binary.code:
            built.update(target.processor for target in objects)
            served.update(name for name, own in needs.targets(objects).items() if own)
            kept = needs.all_targets(objects)
            code.append({target: source for target, source in objects.items() if target in kept})
        if any(code):
            left_out = {str(t) for old, new in zip(binary.code, code) for t in old if t not in new}
            fat.append(binary._replace(code=tuple(code), left_out=tuple(sorted(left_out))))
        else:
            skipped.append(Skipped(binary.file, "it has no code for any GPU that is kept", True))
    return survey._replace(
        fat=fat,
        skipped=skipped,
        loose=Loose(),
        unneeded=survey.loose.owners.keys() - set().union(*opened.values()),
        served=served,
        built=built,
    )
