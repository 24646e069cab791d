"""Say whether a GPU finds its files in a known library's folder of loose kernel files.

A file's owner is the processor, or the family such as gfx11xx, that it is named for.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

from kpack_pkg.commands.doctor.diagnosis import Diagnosis, Status
from kpack_pkg.device_code.loose_files import LooseRules, is_optional
from kpack_pkg.gpu import choice
from kpack_pkg.gpu.targets import sort_names

_LINK_HOPS = 40  # as in Linux


class LooseFolder:
    """One folder, to which each of `roots` may add files."""

    def __init__(self, folder: str, roots: Sequence[str]) -> None:
        self._folder, self._roots = folder, roots
        self._is_whole: dict[str, bool] = {}  # an owner -> whether each of its files opens
        self._sizes: dict[str, dict[str, int]] = {}  # an owner -> its files -> their sizes
        locations = (os.path.join(root, folder) for root in roots)
        self._location = next(filter(os.path.isdir, locations))

    def add(self, path: str, location: str) -> None:
        """Take note of the file that is at `path` within a root, and at `location` on disk."""
        rules, is_link = LooseRules(), os.path.islink(location)
        if owner := rules.link_owner(path) if is_link else rules.owner(path):
            self._is_whole[owner] = self._is_whole.get(owner, True) and self._leads_to_a_file(path)
            if not is_link:
                self._sizes.setdefault(owner, {})[location] = os.path.getsize(location)

    def spare_files(self, processors: Iterable[str]) -> dict[str, int]:
        """Return each file that none of these GPUs may open, with its size."""
        needed = set()
        for processor in processors:
            needed.update(choice.possible_file_owners(processor, self._is_whole))
        spare = {}
        for owner in self._sizes.keys() - needed:
            spare.update(self._sizes[owner])
        return spare

    def find_library(self, hosts: Mapping[str, str | None]) -> str | None:
        """Pick the binary that opens these files. `hosts` has each binary, with its package.

        That is the nearest one that is named after a part of the folder, such as rocblas or
        miopen. If there is none, and all split binaries have one host, it is one of those.
        """
        parts = self._folder.lower().replace(".", "/").split("/")
        words = [part for part in parts if len(part) > len("share")]
        named = [
            path for path in hosts if any(word in os.path.basename(path).lower() for word in words)
        ]
        if named:
            return max(named, key=lambda path: len(os.path.commonpath([path, self._location])))
        by_host = {host: path for path, host in hosts.items() if host}
        return next(iter(by_host.values())) if len(by_host) == 1 else None

    def diagnose(self, gpu: str, library: Diagnosis | None) -> Diagnosis | None:
        """Judge the folder for one GPU, or return None if its library can do without it.

        Nothing in a folder says what else was built, so go by what `library` lacks.
        """
        processor = gpu.partition(":")[0]
        diagnosis = Diagnosis(
            gpu=gpu,
            status=Status.OK,
            path=self._location,
            host=library.host if library else None,
            processor=library.processor if library else processor,
        )
        owners = choice.own_file_owners(processor, self._is_whole)
        if not owners:
            if library and library.status is Status.NOT_INSTALLED:
                return diagnosis._replace(status=Status.NOT_INSTALLED)
            if is_optional(self._folder):
                return None
            if library and library.status is Status.LEFT_OUT:
                return diagnosis._replace(status=Status.LEFT_OUT)
            # A library that has this GPU's own code looks for its own files too.
            has_own_code = library and (library.status, library.processor) == (Status.OK, processor)
            sibling = choice.serving_processor(processor, self._is_whole)
            if has_own_code or not sibling:
                detail = f"it has files for {', '.join(sort_names(self._is_whole)) or 'no GPU'}"
                return diagnosis._replace(status=Status.NOT_BUILT, detail=detail)
            owners = [sibling]
            diagnosis = diagnosis._replace(processor=sibling, detail=f"it has {sibling}'s files")
        if all(self._is_whole[owner] for owner in owners):
            return diagnosis
        status = Status.NOT_INSTALLED if diagnosis.host else Status.DAMAGED
        return diagnosis._replace(status=status, detail="a symlink in it leads nowhere")

    def _leads_to_a_file(self, path: str) -> bool:
        """Follow links as if the roots were installed over each other."""
        for _ in range(_LINK_HOPS):
            locations = (os.path.join(root, path) for root in self._roots)
            location = next(filter(os.path.lexists, locations), None)
            if location is None or not os.path.islink(location):
                return location is not None
            end = os.path.join("/", os.path.dirname(path), os.readlink(location))
            path = os.path.normpath(end).lstrip("/")
        return False
