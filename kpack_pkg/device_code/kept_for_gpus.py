"""Which code, and which loose files, some chosen GPUs need. `prune` and `repack` keep those."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Callable

from kpack_pkg.base.errors import KpackError
from kpack_pkg.device_code.loose_files import Loose
from kpack_pkg.gpu import choice
from kpack_pkg.gpu.targets import Target, sort_names


class Needs:
    """What some GPUs may take. A GPU is a processor, or a target such as gfx90a:xnack+."""

    def __init__(self, processors: Iterable[str], generics: Mapping[str, str]) -> None:
        self.processors, self._generics = list(processors), generics
        self._cache: dict[tuple[frozenset[Target], bool], dict[str, set[Target]]] = {}

    def targets(self, bundle: Iterable[Target]) -> dict[str, set[Target]]:
        """For each GPU, return those of one wrapper's targets that it may take from archives."""
        return self._may_take(frozenset(bundle), is_fat=False)

    def all_targets(self, bundle: Iterable[Target]) -> set[Target]:
        return set().union(*self.targets(bundle).values())

    def fat_targets(self, bundle: Collection[Target]) -> dict[str, set[Target]]:
        """For each GPU, return those of a fat binary's targets that it may take."""
        return self._may_take(frozenset(bundle), is_fat=True)

    def _may_take(self, bundle: frozenset[Target], is_fat: bool) -> dict[str, set[Target]]:
        if (bundle, is_fat) not in self._cache:  # a library has hundreds of bundles that are alike
            self._cache[bundle, is_fat] = {
                gpu: choice.may_take(Target.parse(gpu), bundle, self._generics, is_fat=is_fat)
                for gpu in self.processors
            }
        return self._cache[bundle, is_fat]

    def loose_files(self, loose: Loose, folder_of: Callable[[str], str]) -> dict[str, set[str]]:
        """For each GPU, return the files that it may open. Each folder is judged by itself."""
        folders: dict[str, dict[str, list[str]]] = {}  # folder -> owner -> paths
        for path, owner in loose.owners.items():
            folders.setdefault(folder_of(path), {}).setdefault(owner, []).append(path)
        links: dict[str, set[tuple[str, str]]] = {}  # a link's GPU -> its file's folder and owner
        for _, named, file in loose.cross_links:
            links.setdefault(named, set()).add((folder_of(file), loose.owners[file]))

        files = {}
        for gpu in self.processors:
            processor = Target.parse(gpu).processor
            pending = [
                (folder, owner)
                for folder, owners in folders.items()
                for owner in choice.possible_file_owners(processor, owners, self._generics)
            ]
            for name in choice.own_processors(processor, links, self._generics):
                pending += links[name]
            opened = set()
            while pending:  # what it opens may lead on to a third GPU's files
                folder, owner = pending.pop()
                if (folder, owner) not in opened:
                    opened.add((folder, owner))
                    pending += links.get(owner, ())
            files[gpu] = {path for folder, owner in opened for path in folders[folder][owner]}
        return files


def refuse_unserved(
    processors: Iterable[str], served: Collection[str], built: Iterable[str]
) -> None:
    """Raise if a chosen GPU gets no code. It is probably mistyped, and all the code would go."""
    for name in processors:
        if name not in served:
            there = ", ".join(sort_names(built))
            raise KpackError(
                f"nothing here has code for {name}; "
                + (f"there is code for {there}" if there else "there is no device code at all")
            )
