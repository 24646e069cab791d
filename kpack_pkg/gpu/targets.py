"""The names of processors and targets: their form, their order, and lists of them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, UsageError
from kpack_pkg.base.lists import split_names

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


def parse_target(text: str) -> Target | None:
    """Read a target, or return None if the text is not one."""
    try:
        return Target.parse(text)
    except FormatError:
        return None


def is_processor(text: str) -> bool:
    return _PROCESSOR.fullmatch(text) is not None


def is_real_processor(text: str) -> bool:
    return re.fullmatch(REAL_PROCESSOR, text) is not None


def processor_of_version(major: int, minor: int, stepping: int) -> str:
    """Name the processor of a version: 9.0.10 is gfx90a."""
    return f"gfx{major}{minor:x}{stepping:x}"


def processors_among(names: Iterable[str]) -> tuple[str, ...]:
    return sort_names(name for name in names if is_processor(name))


def natural_key(name: str) -> tuple[int, str]:
    """Sort gfx900 before gfx90a before gfx1030."""
    return (1 if name[3:4] in "6789" else 2, name)


def sort_names(names: Iterable[object]) -> tuple[str, ...]:
    """Sort target or processor names with the oldest GPU first, and drop repeats."""
    return tuple(sorted(set(map(str, names)), key=natural_key))


def usual_spelling(word: str) -> str:
    """Spell a target as a bundle does, and return any other word as it is.

    File names and Tensile write gfx90a:sramecc+:xnack- as gfx90a-sramecc+-xnack-.
    """
    with_colons = re.sub(r"[-_](?=xnack|sramecc)", ":", word)
    return str(parse_target(with_colons) or word)


def parse_targets(text: str) -> list[Target]:
    """Read a list of targets as people write it, in any case and with any separators."""
    targets = []
    for word in split_names(text):
        if word == "amdgcnspirv":  # SPIR-V is for no GPU in particular
            continue
        target = parse_target(usual_spelling(word))
        if target is None:
            raise UsageError(f"{word!r} is not a GPU target such as gfx1100 or gfx90a:xnack-")
        targets.append(target)
    return targets


def parse_processors(text: str) -> tuple[str, ...]:
    """Read a list of targets as `parse_targets` does, and return its processors."""
    return sort_names(target.processor for target in parse_targets(text))
