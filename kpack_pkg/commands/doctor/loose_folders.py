"""Whether a GPU finds its files in a known library's folder of loose kernel files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from kpack_pkg.commands.doctor.diagnosis import Diagnosis, Status
from kpack_pkg.device_code.loose_files import LooseRules, is_optional
from kpack_pkg.gpu.groups import in_family, is_family
from kpack_pkg.gpu.table import names_for, needed_by, sibling_among
from kpack_pkg.gpu.targets import sort_names

_LINK_HOPS = 40


class LooseFolder:
    """One folder, to which each of `roots` may add files."""

    def __init__(self, folder: str, roots: Sequence[str]) -> None:
        self._folder, self._roots = folder, roots
        self._opens: dict[str, bool] = {}  # an owner -> whether each of its files opens
        self._sizes: dict[str, dict[str, int]] = {}  # an owner -> its files -> their sizes
        self.place = next(p for root in roots if os.path.isdir(p := os.path.join(root, folder)))

    def add(self, path: str, location: str) -> None:
        rules, is_link = LooseRules(), os.path.islink(location)
        if owner := rules.owner(path) or (rules.owner(f"{path}/file") if is_link else None):
            self._opens[owner] = self._opens.get(owner, True) and self._leads_to_a_file(path)
            if not is_link:
                self._sizes.setdefault(owner, {})[location] = os.path.getsize(location)

    def _leads_to_a_file(self, path: str) -> bool:
        for _ in range(_LINK_HOPS):
            places = [p for root in self._roots if os.path.lexists(p := os.path.join(root, path))]
            if not places or not os.path.islink(places[0]):
                return bool(places)
            end = os.path.join("/", os.path.dirname(path), os.readlink(places[0]))
            path = os.path.normpath(end).lstrip("/")
        return False

    def _own(self, processor: str) -> list[str]:
        """The owners whose files a GPU opens under its own names."""
        names = names_for(processor)
        return [
            owner
            for owner in self._opens
            if owner in names or (is_family(owner) and in_family(processor, owner))
        ]

    def spare(self, processors: Sequence[str]) -> Iterator[tuple[str, int]]:
        """Each file that none of these GPUs opens, with its size."""
        needed = set()
        for processor in processors:
            needed.update(self._own(processor) or needed_by(processor, self._opens))
        for owner in self._sizes.keys() - needed:
            yield from self._sizes[owner].items()

    def library_among(self, binaries: Mapping[str, Diagnosis]) -> Diagnosis | None:
        """The binary that opens these files, among those for one GPU.

        That is the nearest one that is named after a part of the folder, such as rocblas or
        miopen. If there is none, and all split binaries have one host, it is one of those.
        """
        words = [
            word for word in self._folder.lower().replace(".", "/").split("/") if len(word) > 5
        ]
        named = [p for p in binaries if any(word in os.path.basename(p).lower() for word in words)]
        if named:
            return binaries[max(named, key=lambda p: len(os.path.commonpath([p, self.place])))]
        by_host = {item.host: item for item in binaries.values() if item.host}
        return next(iter(by_host.values())) if len(by_host) == 1 else None

    def diagnose(self, gpu: str, library: Diagnosis | None) -> Diagnosis | None:
        """Nothing in a folder says what else was built, so go by what its `library` lacks."""
        processor = gpu.partition(":")[0]
        found = Diagnosis(
            gpu=gpu,
            status=Status.OK,
            path=self.place,
            host=library.host if library else None,
            processor=library.processor if library else processor,
        )
        owners = self._own(processor)
        if not owners and library and library.status is Status.NOT_INSTALLED:
            return found._replace(status=Status.NOT_INSTALLED)
        if not owners and is_optional(self._folder):
            return None
        has_own_code = library and library.status is Status.OK and library.processor == processor
        if not (owners or has_own_code) and (sibling := sibling_among(processor, self._opens)):
            owners = [sibling]
            found = found._replace(processor=sibling, detail=f"it has {sibling}'s files")
        if not owners:
            others = ", ".join(sort_names(self._opens)) or "no GPU"
            return found._replace(status=Status.NOT_BUILT, detail=f"it has files for {others}")
        if all(self._opens[owner] for owner in owners):
            return found
        status = Status.NOT_INSTALLED if found.host else Status.DAMAGED
        return found._replace(status=status, detail="a symlink in it leads nowhere")
