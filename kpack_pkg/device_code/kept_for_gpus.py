"""Which code some chosen GPUs need. `prune` and `repack` keep that."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from kpack_pkg.base.errors import KpackError
from kpack_pkg.gpu import choice
from kpack_pkg.gpu.targets import Target, sort_names


class KeptGpus:
    """What some GPUs may take. A GPU is a processor, or a target such as gfx90a:xnack+."""

    def __init__(self, processors: Iterable[str], generics: Mapping[str, str]) -> None:
        self.processors, self._generics = list(processors), generics
        self._cache: dict[tuple[frozenset[Target], bool], dict[str, set[Target]]] = {}

    def targets(self, bundle: Iterable[Target]) -> dict[str, set[Target]]:
        """Map each GPU to those of one wrapper's targets that it may take from archives."""
        return self._may_take(frozenset(bundle), is_fat=False)

    def all_targets(self, bundle: Iterable[Target]) -> set[Target]:
        return set().union(*self.targets(bundle).values())

    def fat_targets(self, bundle: Collection[Target]) -> dict[str, set[Target]]:
        """Map each GPU to those of a fat binary's targets that it may take."""
        return self._may_take(frozenset(bundle), is_fat=True)

    def _may_take(self, bundle: frozenset[Target], is_fat: bool) -> dict[str, set[Target]]:
        if (bundle, is_fat) not in self._cache:  # a library has hundreds of bundles that are alike
            self._cache[bundle, is_fat] = {
                gpu: choice.may_take(Target.parse(gpu), bundle, self._generics, is_fat=is_fat)
                for gpu in self.processors
            }
        return self._cache[bundle, is_fat]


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
