"""Pair the wrappers of two builds of one binary, by what their code objects define.

The order of wrappers follows the link order, which may differ between builders. What a host
needs of a code object is the kernels and variables that it registers by name. So a source
file's *signature* is the symbols of its code whose names its own host binary holds. For example:

    our wrapper 0    {add, table}        their wrapper 0    {scale}
    our wrapper 1    {scale}             their wrapper 1    {add, table}

Here our 0 pairs with their 1, and our 1 with their 0. Where several have one signature, their other
symbols may tell them apart. If those do not, their code must be the same, or the pairing fails.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Callable, NamedTuple, TypeVar

from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image

_WEAK = 2
_BUILD_TAG = b"__hip_cuid_"  # a symbol that differs between builders, unless they pass -cuid=
PER_BUILD = re.compile(rb"(\.|__)(intern|static)(\.|__)[0-9a-f]+")
_FIXED_ID = "compile each source file with its own fixed -cuid=, such as its path, on every builder"
_LISTED = 5

K = TypeVar("K", bound=Hashable)


class DefinedSymbols(NamedTuple):
    sizes: Mapping[bytes, int]  # each variable's; -1 for a kernel
    is_shared: bool  # all are weak, as templates are, so any copy of them is as good as another


def defined_symbols(code: Image) -> DefinedSymbols:
    sizes, is_shared = {}, True
    for table in code.of_type(c.SHT_DYNSYM):
        names = code.table(code.linked(table))
        for at, info, _, section, _, size in code.symbols(table):
            if info & 15 == c.STT_OBJECT and section:
                name = names[at : names.find(b"\0", at)]
                is_shared = is_shared and (info >> 4 == _WEAK or name.startswith(_BUILD_TAG))
                if name.endswith(b".kd"):  # a kernel's descriptor
                    name, size = name[:-3], -1
                sizes[name] = size
    return DefinedSymbols(sizes, is_shared)


class HostNames:
    """The names that a host binary could register."""

    def __init__(self, host: Image) -> None:
        constants = (s for s in host.sections if s.name.startswith((".rodata", ".lrodata")))
        self._data = b"\0".join(map(host.table, constants))
        self._known = dict.fromkeys(re.findall(rb"[!-~]{8,}", self._data), True)

    def __contains__(self, name: bytes) -> bool:
        if name not in self._known:  # the linker may have stored it as the end of a longer one
            self._known[name] = not name.startswith(_BUILD_TAG) and name + b"\0" in self._data
        return self._known[name]


class Unit(NamedTuple):
    """The code of one source file, or with -fgpu-rdc of all that were linked together."""

    signature: frozenset[tuple[bytes, int]]
    others: frozenset[bytes]  # what only the device code itself uses
    is_shared: bool


def unit_of(objects: Sequence[DefinedSymbols], names: HostNames) -> Unit:
    sizes = {name: size for symbols in objects for name, size in symbols.sizes.items()}
    signature = frozenset(symbol for symbol in sizes.items() if symbol[0] in names)
    others = frozenset(sizes.keys() - {name for name, _ in signature})
    return Unit(signature, others, all(symbols.is_shared for symbols in objects))


def pair(
    ours: Sequence[Unit],
    theirs: Sequence[Unit],
    code_of: Callable[[int], Hashable],
    lack_cure: str = "",
) -> dict[int, int]:
    """Map each of our units' positions to one of theirs. `code_of` hashes one of theirs."""
    pairs: dict[int, int] = {}
    candidates = _grouped(range(len(theirs)), lambda n: theirs[n].signature)
    wanted = _grouped(range(len(ours)), lambda n: ours[n].signature)
    counts = {
        key: len(wanted.get(key, ())) - len(candidates.get(key, ()))
        for key in {*wanted, *candidates}
    }
    _refuse_difference(
        [unit for unit in ours if counts[unit.signature] > 0],
        [unit for unit in theirs if counts[unit.signature] < 0],
        lack_cure,
    )
    for signature, our_positions in wanted.items():
        their_positions = candidates.get(signature, [])
        # Static kernels of different files may have one name. Other symbols may tell them apart.
        for key in (_others, _untagged):
            told = _told_apart(
                {n: key(ours[n]) for n in our_positions},
                {n: key(theirs[n]) for n in their_positions},
            )
            pairs.update(told)
            our_positions, their_positions = (
                sorted({*our_positions} - told.keys()),
                sorted({*their_positions} - {*told.values()}),
            )
        is_alike = not signature or all(theirs[n].is_shared for n in their_positions)
        if (
            len(their_positions) > 1
            and not is_alike
            and len(set(map(code_of, their_positions))) > 1
        ):
            raise KpackError(
                f"{len(their_positions)} of its source files each define "
                f"{listing(dict(signature))} with different code, "
                f"so we cannot tell which is which; {_FIXED_ID}"
            )
        pairs.update(zip(our_positions, their_positions))
    return pairs


def pair_partly(
    ours: Sequence[Unit],
    theirs: Sequence[Unit],
    code_of: Callable[[int], Hashable],
    host: HostNames,
) -> dict[int, int]:
    """Do as `pair` does, where either side may lack kernels. None of theirs may be lost.

    Units with equal signatures pair as usual. Each other one of theirs needs the one unit of ours
    whose signature holds it, or is held in it, and our host must know all of its names.
    """
    left, right = (
        _grouped(range(len(u)), [x.signature for x in u].__getitem__) for u in (ours, theirs)
    )
    equal = [key for key in left if len(left[key]) == len(right.get(key, ()))]
    our_positions, their_positions = (
        [n for key in equal for n in side[key]] for side in (left, right)
    )
    among_equals = pair(
        [ours[n] for n in our_positions],
        [theirs[n] for n in their_positions],
        lambda n: code_of(their_positions[n]),
    )
    pairs = {our_positions[a]: their_positions[b] for a, b in among_equals.items()}
    unpaired = [n for n in range(len(ours)) if n not in pairs and ours[n].signature]
    for number in sorted(set(range(len(theirs))) - set(their_positions)):
        wanted = theirs[number].signature
        if not wanted:  # the host asks nothing of it
            continue
        fitting = [
            n for n in unpaired if wanted <= ours[n].signature or ours[n].signature <= wanted
        ]
        if not fitting or any(name not in host for name, _ in wanted):
            raise KpackError(
                f"its code has {listing(dict(wanted))}, which no source file of the host's "
                "matches; use the builder with the most kernels for the main tree"
            )
        if len(fitting) > 1 or fitting[0] in pairs:
            raise KpackError(
                f"several of the host's source files could be the one with {listing(dict(wanted))}"
                "; build it with all of that file's kernels, or with none"
            )
        pairs[fitting[0]] = number
    return pairs


def _told_apart(ours: Mapping[int, K], theirs: Mapping[int, K]) -> dict[int, int]:
    """Pair those whose key occurs once on each side."""
    left, right = _grouped(ours, ours.__getitem__), _grouped(theirs, theirs.__getitem__)
    return {
        our_positions[0]: right[key][0]
        for key, our_positions in left.items()
        if len(our_positions) == len(right.get(key, ())) == 1
    }


def _others(unit: Unit) -> frozenset[bytes]:
    return unit.others


def _untagged(unit: Unit) -> frozenset[bytes]:
    return frozenset(name for name in unit.others if not name.startswith(_BUILD_TAG))


def _grouped(numbers: Iterable[int], key: Callable[[int], K]) -> dict[K, list[int]]:
    groups: dict[K, list[int]] = {}
    for number in numbers:
        groups.setdefault(key(number), []).append(number)
    return groups


def _refuse_difference(ours: Sequence[Unit], theirs: Sequence[Unit], lack_cure: str) -> None:
    """Raise with the difference between these units, which have no partner, if there are any."""
    our_sizes, their_sizes = (
        dict(symbol for unit in units for symbol in unit.signature) for units in (ours, theirs)
    )
    if not (our_sizes or their_sizes):
        return
    lacking, surplus = our_sizes.keys() - their_sizes.keys(), their_sizes.keys() - our_sizes.keys()
    resized = [
        name for name in our_sizes if their_sizes.get(name, our_sizes[name]) != our_sizes[name]
    ]
    parts = [
        *([f"its code lacks {listing(lacking)}, which the host registers"] if lacking else []),
        *([f"its code has {listing(surplus)}, which the host's does not"] if surplus else []),
        *([f"it gives another size to {listing(resized)}"] if resized else []),
    ]
    cause = ", and ".join(parts) or f"it divides {listing(our_sizes)} among other source files"
    cure = "build every shard from the same source, with the same options"
    if any(map(PER_BUILD.search, lacking)):
        cure = f"with -fgpu-rdc, static kernels and variables get a name per build, so {_FIXED_ID}"
    elif lacking and lack_cure:
        cure += f", or {lack_cure}"
    raise KpackError(f"{cause}; {cure}")


def listing(names: Iterable[bytes]) -> str:
    texts = sorted(shown(name.decode("utf-8", "surrogateescape")) for name in names)
    more = len(texts) - _LISTED
    return ", ".join(texts[:_LISTED]) + (f" and {more} more" if more > 0 else "")
