"""GPU target names, and the order in which a GPU accepts them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import product
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, UsageError
from kpack_pkg.base.lists import split_names
from kpack_pkg.gpu.table import GENERIC_OF

# A processor becomes part of file and package names, so the alphabet is strict.
_PROCESSOR = re.compile(r"gfx[0-9][0-9a-z]{0,15}(?:-[0-9]{1,3})?(?:-generic|-strict)?")
# Where a name may also be someone's own word, such as gfx3d, we ask for the form of the real ones.
NUMBER = r"(?:[1-5][0-9]{2}|[6-9][0-9])[0-9a-f]"
REAL_PROCESSOR = rf"gfx(?:[0-9]+(?:-[0-9]+)?-generic|{NUMBER}(?:-strict)?)"
_FEATURE = re.compile(r"[a-z][a-z0-9]{0,31}[+-]")


class Target(NamedTuple):
    """A processor and the features that code for it insists on, such as `xnack-`."""

    processor: str
    features: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ":".join((self.processor, *self.features))

    @classmethod
    def parse(cls, text: str) -> Target:
        processor, *features = text.split(":")
        if (
            not is_processor(processor)
            or not all(map(_FEATURE.fullmatch, features))
            or len({feature[:-1] for feature in features}) < len(features)
            or len(features) > limits.TARGET_FEATURES
        ):
            raise FormatError(f"{text!r} is not a GPU target such as gfx1100 or gfx90a:xnack-")
        return cls(processor, tuple(sorted(features)))

    def accepted(self, generic_of: Mapping[str, str] = GENERIC_OF) -> list[Target]:
        """The targets that a GPU of this name can run, best first."""
        subsets = [
            tuple(filter(None, choice)) for choice in product(*((f, "") for f in self.features))
        ]
        processors = [self.processor, *filter(None, [generic_of.get(self.processor)])]
        return [Target(processor, subset) for processor in processors for subset in subsets]


def parse_target(text: str) -> Target | None:
    """For text that need not be a target."""
    try:
        return Target.parse(text)
    except FormatError:
        return None


def is_processor(text: str) -> bool:
    return _PROCESSOR.fullmatch(text) is not None


def is_real_processor(text: str) -> bool:
    return re.fullmatch(REAL_PROCESSOR, text) is not None


def processors_among(names: Iterable[str]) -> tuple[str, ...]:
    return sort_names(name for name in names if is_processor(name))


def natural_key(name: str) -> tuple[int, str]:
    """Sort gfx900 before gfx90a before gfx1030."""
    return (1 if name[3:4] in "6789" else 2, name)


def sort_names(names: Iterable[object]) -> tuple[str, ...]:
    """Distinct target or processor names, oldest GPU first."""
    return tuple(sorted(set(map(str, names)), key=natural_key))


def parse_targets(text: str) -> list[Target]:
    """Read a list of targets as people write it, in any case and with any separators."""
    targets = []
    for word in split_names(text):
        if word == "amdgcnspirv":  # SPIR-V is for no GPU in particular
            continue
        # File names and Tensile spell gfx90a:xnack- as gfx90a-xnack-, and gfx90a:sramecc+:xnack-
        # as gfx90a-sramecc+-xnack-.
        with_colons = re.sub(r"[-_](?=xnack|sramecc)", ":", word)
        try:
            targets.append(Target.parse(with_colons))
        except FormatError:
            raise UsageError(
                f"{word!r} is not a GPU target such as gfx1100 or gfx90a:xnack-"
            ) from None
    return targets


def parse_processors(text: str) -> tuple[str, ...]:
    """Read a list of targets as `parse_targets` does, and return its processors."""
    return sort_names(target.processor for target in parse_targets(text))
