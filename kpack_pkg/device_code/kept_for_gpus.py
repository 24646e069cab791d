"""Which code, and which loose files, some chosen GPUs need. `prune` and `repack` keep those."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Callable

from kpack_pkg.base import limits
from kpack_pkg.base.errors import KpackError, LimitError
from kpack_pkg.device_code.loose_files import Loose
from kpack_pkg.gpu.groups import in_family, is_family
from kpack_pkg.gpu.table import GENERIC_OF, GPUS, chip_of, is_generic, names_for, siblings_of
from kpack_pkg.gpu.targets import Target, sort_names


class Needs:
    def __init__(self, processors: Iterable[str], generics: Mapping[str, str]) -> None:
        self.processors, self._generics = list(processors), generics
        self._known: dict[frozenset[Target], dict[str, set[Target]]] = {}

    def targets(self, bundle: Iterable[Target]) -> dict[str, set[Target]]:
        """For each GPU, those of one wrapper's targets that it could take from archives."""
        present = frozenset(bundle)
        if present not in self._known:
            self._known[present] = {
                name: {target for own in _chip_names(name) for target in self._taken(own, present)}
                for name in self.processors
            }
        return self._known[present]

    def all_targets(self, bundle: Iterable[Target]) -> set[Target]:
        return set().union(*self.targets(bundle).values())

    def fat_targets(self, bundle: Collection[Target]) -> dict[str, set[Target]]:
        """The same for a fat binary, from which HIP 6.4 may take generic code over a GPU's own."""
        return {
            name: own | {target for target in bundle if target.processor in self._generics_of(name)}
            for name, own in self.targets(bundle).items()
        }

    def _taken(self, name: str, present: Collection[Target]) -> set[Target]:
        """Its own code, and the fallbacks for each setting of its features that has none.

        Some runtimes fall back on generic code and others on a sibling's, so both stay.
        """
        own = {target for target in present if target.processor == name}
        others = {*self._generics_of(name), *siblings_of(name)}
        fallbacks = [target for target in present if target.processor in others]
        features = {feature[:-1] for target in (*own, *fallbacks) for feature in target.features}
        if len(features) > limits.TARGET_FEATURES:
            raise LimitError(f"its code for {name} is past the limit of different features")
        taken = set(own)
        for setting in map(set, product(*((f"{f}+", f"{f}-") for f in features))):
            if not any(setting.issuperset(target.features) for target in own):
                taken.update(target for target in fallbacks if setting.issuperset(target.features))
        return taken

    def _generics_of(self, name: str) -> list[str]:
        if name in GPUS or name in self._generics:
            return [generic for generic in [{**GENERIC_OF, **self._generics}.get(name)] if generic]
        start = f"{chip_of(name)[:-2]}-"  # a processor that we do not know may run any of these
        return [other for other in GPUS if other.startswith(start) and is_generic(other)]

    def loose_files(self, loose: Loose, folder_of: Callable[[str], str]) -> dict[str, set[str]]:
        """For each GPU, the files that it may open. Each library's folder is judged by itself."""
        folders: dict[str, dict[str, list[str]]] = {}  # folder -> owner -> paths
        for path, owner in loose.owners.items():
            folders.setdefault(folder_of(path), {}).setdefault(owner, []).append(path)
        links: dict[str, set[tuple[str, str]]] = {}  # a link's GPU -> its file's folder and owner
        for _, named, file in loose.cross_links:
            links.setdefault(named, set()).add((folder_of(file), loose.owners[file]))
        found = {}
        for name in self.processors:
            names = [*_chip_names(name), *self._generics_of(name)]
            opened = [place for own in names for place in links.get(own, ())]
            for folder, owners in folders.items():
                own = [o for o in owners if o in names or (is_family(o) and in_family(name, o))]
                if not any(chip_of(owner) == chip_of(name) for owner in own):
                    own += (owner for owner in siblings_of(name) if owner in owners)
                opened += ((folder, owner) for owner in own)
            for _, owner in opened:  # what it opens may lead on to a third GPU's files
                opened += links.get(owner, set()) - {*opened}
            found[name] = {path for folder, owner in opened for path in folders[folder][owner]}
        return found


def _chip_names(processor: str) -> list[str]:
    return [name for name in names_for(processor) if name == processor or not is_generic(name)]


def refuse_unserved(
    processors: Iterable[str], served: Collection[str], built: Iterable[str]
) -> None:
    """It is probably mistyped, and all the code would go."""
    for name in processors:
        if name not in served:
            there = ", ".join(sort_names(built))
            raise KpackError(
                f"nothing here has code for {name}; "
                + (f"there is code for {there}" if there else "there is no device code at all")
            )
