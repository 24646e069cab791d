"""What each processor ends up with, from this run and from earlier ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.formats.marker import split_key
from kpack_pkg.gpus import GENERIC_OF
from kpack_pkg.ops.offload.request import Request
from kpack_pkg.ops.offload.survey import Survey
from kpack_pkg.store.contents import Contents
from kpack_pkg.targets import sort_names


class Device(NamedTuple):
    """Paths are within its tree."""

    processor: str
    archive: str | None
    targets: tuple[str, ...]
    loose: tuple[str, ...]
    first_user: str  # a file to name in messages
    needs: str | None = None  # a generic processor whose package has the rest of its code


def plan_devices(
    request: Request, survey: Survey, archives: Sequence[Contents]
) -> dict[str, Device]:
    unchanged = {} if survey.fat else survey.old_archives
    kernels = {name: tuple(old.archive.rows()) for name, old in unchanged.items()}
    kernels.update((archive.processor, archive.kernels) for archive in archives)
    files: dict[str, set[str]] = {}
    for path, processor in (*survey.loose.items(), *survey.moved.items()):
        files.setdefault(processor, set()).add(path)
    devices = {}
    for processor in sort_names([*files, *(name for name, rows in kernels.items() if rows)]):
        rows, paths = kernels.get(processor, ()), tuple(sorted(files.get(processor, ())))
        generic = GENERIC_OF.get(processor, "")
        devices[processor] = Device(
            processor,
            request.archive_name(processor) if rows else None,
            sort_names(row.target for row in rows) or (processor,),
            paths,
            split_key(rows[0].key)[0] if rows else paths[0],
            # An archive has its generic code copied in. Loose files cannot be copied.
            generic if generic in files or (generic in kernels and not rows) else None,
        )
    return devices
