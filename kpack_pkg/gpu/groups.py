"""Which package, or device tree, each processor's files go into."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from kpack_pkg.base.errors import UsageError
from kpack_pkg.base.lists import scan_names, split_names
from kpack_pkg.gpu import table as gpus
from kpack_pkg.gpu.targets import is_real_processor, parse_processors

ALL, ANY = "gfx-all", "gfx-any"
FAMILY = r"gfx[0-9]{1,3}x{1,2}"  # each x stands for one digit
_EVERY_FAMILY = "families"
_NAME = re.compile(r"[a-z0-9][a-z0-9.+-]*")


class Grouping(NamedTuple):
    groups: Mapping[str, tuple[str, ...]] = {}
    declared: Collection[str] | None = None  # if given, what has no such package goes into ALL

    def suffix(self, processor: str) -> str:
        """Return what follows the host's name in the name of this processor's package."""
        groups = (name for name, members in self.groups.items() if processor in members)
        suffix = next(groups, processor)
        return suffix if self.declared is None or suffix in self.declared else ALL


def is_family(name: str) -> bool:
    return re.fullmatch(FAMILY, name) is not None


def in_family(processor: str, family: str) -> bool:
    """Say whether a processor is of the family. A generic is if all of its processors are."""
    names = gpus.members(processor) if gpus.is_generic(processor) else [processor]
    pattern = "gfx" + family.removeprefix("gfx").replace("x", "[0-9a-f]")
    return bool(names) and all(re.fullmatch(pattern, gpus.chip_of(name)) for name in names)


def is_group_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not is_real_processor(name) and name not in (ALL, ANY)


def parse_groups(texts: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Read `NAME=PROCESSOR,…`, the name of a family, or `families`."""
    lists, _ = _read_groups(texts)
    return merge_groups((name, parse_processors(" ".join(members))) for name, members in lists)


def doubts_about_groups(texts: Iterable[str]) -> list[str]:
    """Return warnings about what `parse_groups` may have read otherwise than it was meant."""
    lists, doubts = _read_groups(texts)
    for name, members in lists:
        doubts += (
            f"the group {name} has {member}, which is newer than this tool, or mistyped"
            for member in parse_processors(" ".join(members))
            if member not in gpus.GPUS
        )
    return doubts


def _read_groups(texts: Iterable[str]) -> tuple[list[tuple[str, list[str]]], list[str]]:
    """Return each group with its members as they were typed, and the warnings.

    A family after a named group's members may be one more member, or a group of its own.

    It is a member if a bare comma, or the `=`, leads to it. Otherwise it is a group, and we
    warn if it stands there just as a member would.
    """
    lists: list[tuple[str, list[str]]] = []
    doubts = []
    members: list[str] | None = None  # of the named group that is being read
    is_spaced = False  # whether mere spaces separate those
    for gap, word in scan_names("\n".join(texts)):
        if word.endswith("="):
            members, is_spaced = [], False
            lists.append((word.removesuffix("="), members))
        elif members is not None and is_family(word) and (gap == "," or not members):
            ((_, family),) = _ready_made(word)
            members += family or [word]
        elif word == _EVERY_FAMILY or is_family(word):
            if members is not None and ("," in gap or (is_spaced and not gap.strip(" \t"))):
                doubts.append(
                    f"{word} is read as a group of its own, and not as a part of {lists[-1][0]}; "
                    "join it with a bare comma to make it a part, or put a semicolon before it"
                )
            lists += _ready_made(word)
            members = None
        elif members is not None:
            is_spaced = bool(members) and not gap.strip(" \t")
            members.append(word)
        else:
            raise UsageError(f"{word!r} is not a group such as gfx110x or NAME=gfx1100,gfx1101")
    return lists, doubts


def _ready_made(word: str) -> list[tuple[str, list[str]]]:
    plain = (name for name in gpus.IN_ROCM if not gpus.is_generic(name))
    families = dict.fromkeys(gpus.chip_of(name)[:-1] + "x" for name in plain)
    return [
        (family, [name for name in gpus.IN_ROCM if in_family(name, family)])
        for family in (families if word == _EVERY_FAMILY else [word])
    ]


def merge_groups(pairs: Iterable[tuple[str, tuple[str, ...]]]) -> dict[str, tuple[str, ...]]:
    groups: dict[str, tuple[str, ...]] = {}
    owners: dict[str, str] = {}
    for name, members in pairs:
        if not is_group_name(name):
            raise UsageError(
                f"{name!r} cannot name a group; choose a name such as gfx110x or rdna3"
            )
        if not members:
            raise UsageError(f"the group {name} has no processors; write {name}=gfx…,gfx…")
        if groups.setdefault(name, members) != members:
            raise UsageError(f"the group {name} is given twice, with different processors")
        for member in members:
            if owners.setdefault(member, name) != name:
                raise UsageError(f"{member} is in two groups, {owners[member]} and {name}")
    return groups


def parse_generics(texts: Iterable[str]) -> dict[str, str]:
    """Read `PROCESSOR=GENERIC` or `PROCESSOR=none`. The latter gives an empty name."""
    generics: dict[str, str] = {}
    words = iter(split_names(" ".join(texts)))
    for word in words:
        if word.endswith("="):
            word += next(words, "")
        processor, _, generic = word.partition("=")
        is_generic = gpus.is_generic(generic) and is_real_processor(generic)
        if gpus.is_generic(processor) or not (
            is_real_processor(processor) and (is_generic or generic == "none")
        ):
            raise UsageError(f"{word!r} is not such as gfx1399=gfx13-generic or gfx1399=none")
        generic = generic if is_generic else ""
        known = gpus.GENERIC_OF.get(processor, "") if processor in gpus.GPUS else generic
        if generics.setdefault(processor, known) != generic:
            runs = generics[processor] or "no generic"
            raise UsageError(f"{word!r} is wrong: {processor} runs {runs} code")
    return generics
