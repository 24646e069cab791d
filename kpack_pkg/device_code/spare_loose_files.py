"""Which loose files may be deleted when only some GPUs are kept. `prune` and `repack` ask this.

Files stay or go by whole sets. With gfx1101 kept:

    rocblas/library/lazy_gfx1101.dat -> lazy_gfx1100.dat    stays: gfx1101 opens it
    rocblas/library/lazy_gfx1100.dat                        stays: a link that stays leads to it
    rocblas/library/kernels_gfx1100.co                      stays: it is of the same set
    rocblas/library/lazy_gfx90a.dat                         goes
    hipblaslt/library/lazy_gfx90a.dat                       stays: gfx1101 has nothing here
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from typing import Callable

from kpack_pkg.device_code.loose_files import (
    KernelSet,
    LooseRules,
    holds_spirv,
    is_build_id_link,
    is_optional,
)
from kpack_pkg.fs.links import Root, folders_above, is_within
from kpack_pkg.fs.tree import Listing
from kpack_pkg.gpu import choice
from kpack_pkg.gpu.groups import is_family


class LooseFiles:
    """The loose files and the symlinks of some trees. All paths are real and absolute."""

    def __init__(self, generics: choice.Generics) -> None:
        self._generics = generics
        self.sets: dict[str, KernelSet] = {}  # of each file or symlink that is named for a GPU
        self._excluded: set[KernelSet] = set()
        self._links: dict[str, Root | None] = {}  # each with the root of its tree, if that is known
        self._roots: dict[str, Root] = {}

    def add_tree(
        self,
        folder: str,
        listing: Listing,
        rules: LooseRules,
        selects: Callable[[str], bool],
        root: Root | None,
    ) -> None:
        """Take in a tree. Its listing is relative to `folder`, but `selects` gets whole paths."""
        named = {path: rules.set_of(path) for path in listing.files}
        named.update((path, rules.set_of_link(path)) for path in listing.symlinks)
        for path, kernel_set in named.items():
            if kernel_set:
                location = os.path.join(folder, path)
                set_folder = os.path.normpath(os.path.join(folder, kernel_set.folder))
                self.sets[location] = KernelSet(set_folder, kernel_set.owner)
                if not selects(location):
                    self._excluded.add(self.sets[location])
        for path in listing.symlinks:
            if not is_build_id_link(path):
                self._links[os.path.join(folder, path)] = root

    def owners_by_folder(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = {}
        for folder, owner in set(self.sets.values()):
            folders.setdefault(folder, set()).add(owner)
        return folders

    def opened_by(self, processors: Iterable[str]) -> set[KernelSet]:
        """Return the sets that these GPUs may open by name."""
        folders = self.owners_by_folder()
        return {
            KernelSet(folder, owner)
            for processor in processors
            for folder, owners in folders.items()
            for owner in choice.possible_file_owners(processor, owners, self._generics)
        }

    def overrides(self, processor: str) -> dict[str, str]:
        """Return each processor that this GPU may have to pass for, with a folder that needs it."""
        overrides: dict[str, str] = {}
        for folder, owners in sorted(self.owners_by_folder().items()):
            has_family = any(map(is_family, choice.own_file_owners(processor, owners)))
            if not is_optional(folder) and not has_family:
                for other in choice.possible_overrides(processor, [owners], self._generics):
                    overrides.setdefault(other, folder)
        return overrides

    def spare(self, processors: Collection[str], overrides: Collection[str] = ()) -> set[str]:
        """Return the files and links that neither these GPUs nor their overrides can open."""
        served_folders = {kernel_set.folder for kernel_set in self.opened_by(processors)}
        kept = self.opened_by([*processors, *overrides]) | self._excluded
        kept.update(named for named in self.sets.values() if named.folder not in served_folders)
        if kept.issuperset(self.sets.values()):
            return set()
        kept = self._with_sets_behind_links(kept)
        unopened = (path for path, kernel_set in self.sets.items() if kernel_set not in kept)
        return {path for path in unopened if not self._holds_spirv(path)}

    def behind_links(self, removed: Collection[str]) -> set[str]:
        """Return every place that a symlink leads to or through, once `removed` are gone."""
        staying = (link for link in self._links if link not in removed)
        return {place for link in staying for place in self._places_behind(link)}

    def _with_sets_behind_links(self, kept: set[KernelSet]) -> set[KernelSet]:
        sets_at: dict[str, set[KernelSet]] = {}  # a path -> the sets at or below it
        for path, kernel_set in self.sets.items():
            for place in (path, *folders_above(path)):
                if kernel_set in sets_at.setdefault(place, set()):
                    break  # and so it is in all the folders above
                sets_at[place].add(kernel_set)
        links_of: dict[KernelSet | None, list[str]] = {}
        for link in self._links:
            links_of.setdefault(self.sets.get(link), []).append(link)

        kept = set(kept)
        pending = [link for kernel_set in (None, *kept) for link in links_of.get(kernel_set, ())]
        while pending:
            link = pending.pop()
            for place in self._places_behind(link):
                for kernel_set in sets_at.get(place, set()) - kept:
                    # Through a plain link to a shared folder, each GPU still opens only its own.
                    if link in self.sets or not is_within(kernel_set.folder, place):
                        kept.add(kernel_set)
                        pending += links_of.get(kernel_set, ())
        return kept

    def _places_behind(self, link: str) -> set[str]:
        """Return each link that `link` passes, and its end.

        If its tree may be part of an unpacked image, any folder above may stand for "/".
        """
        root = self._links[link]
        if root:
            routes = [root.follow(link)]
        else:
            machine = self._root_at("/")
            routes = [machine.follow(link)]
            if any(os.path.isabs(machine.read_link(step[1:]) or "") for step in routes[0].links):
                routes += (self._root_at(folder).follow(link) for folder in folders_above(link))
        return {place for route in routes for place in (*route.links, route.end) if place}

    def _holds_spirv(self, path: str) -> bool:
        if path in self._links:
            return any(map(holds_spirv, self._places_behind(path) - self._links.keys()))
        return holds_spirv(path)

    def _root_at(self, folder: str) -> Root:
        return self._roots.setdefault(folder, Root(folder))
