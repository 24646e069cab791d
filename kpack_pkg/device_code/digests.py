"""Tie a binary to its code. docs/formats.md defines the digest.

A marker and an archive each record a digest, so `inspect` can compare them without reading
any code. `verify` then hashes the code, to see that the archive's record is true.

The digest cannot simply cover a binary's rows, as those change when another binary joins the
archive: if that one has gfx90a:xnack- code, every binary gets a row under that name, which
repeats its plain gfx90a object. So the digest covers what each GPU would get. It goes through
the settings of the features from the least specific on, and keeps a row only if the rows kept
so far would give that setting no code, or other code. The processor's name is left out, so a
generic object has one digest in every archive that it is copied into.

`inspect` asks two things of the archives that a binary finds. Are they its own: the right
digest, under the right name, with no key that it lacks? And does each lookup work: is no row
hidden by a better name that lacks its key, and is there no row that no GPU would ask for?
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import shown
from kpack_pkg.device_code.loader import Location, Reach
from kpack_pkg.device_code.routing import gpus_told_apart
from kpack_pkg.formats.archive import Archive, Row
from kpack_pkg.formats.marker import DIGEST_DIGITS, Marker, split_key
from kpack_pkg.gpu.choice import best_match
from kpack_pkg.gpu.table import is_generic
from kpack_pkg.gpu.targets import Target, parse_target, sort_names
from kpack_pkg.hip.stub import is_stub

_OTHER_BUILD = "it is from another build than the binary"


def code_digest(rows: Iterable[Row], hashes: Mapping[int, bytes]) -> str:
    """Return the digest of one binary's rows. `hashes` has the SHA-256 of each ordinal's code."""
    wrappers: dict[int, dict[Target, bytes]] = {}
    for row in rows:
        target = Target("", Target.parse(row.target).features)
        wrappers.setdefault(split_key(row.key)[1], {})[target] = hashes[row.ordinal]
    digest = hashlib.sha256()
    for index, objects in sorted(wrappers.items()):
        for target, code in _distinct_rows(objects).items():
            digest.update(f"{index} {':'.join(target.features)} {code.hex()}\n".encode())
    return digest.hexdigest()[:DIGEST_DIGITS]


def _distinct_rows(objects: Mapping[Target, bytes]) -> dict[Target, bytes]:
    kept: dict[Target, bytes] = {}
    for gpu in gpus_told_apart("", objects):
        wanted, reached = best_match(gpu, objects), best_match(gpu, kept)
        if wanted and (reached is None or kept[reached] != objects[wanted]):
            kept[gpu] = objects[wanted]
    return kept


class Fault(NamedTuple):
    processor: str | None  # whose archive it is about
    text: str
    is_other_build: bool = False
    debug_archive: str | None = None  # its path, if it is about one


class Inspection(NamedTuple):
    faults: list[Fault]
    absent: tuple[str, ...]  # the processors that it was built for, but that have no archive here


def inspect(marker: Marker, indexes: Sequence[int], reach: Reach) -> Inspection:
    """Check that the archives which a binary finds are whole, and its own."""
    absent = sort_names(marker.digests.keys() - reach.processors)
    faults = [Fault(_processor(location), error) for location, error in reach.unreadable.items()]
    faults += (
        Fault(None, f"wrapper {position} has the index {index}")
        for position, index in enumerate(indexes)
        if index != position
    )
    keys = marker.keys(len(indexes))
    ownership = [
        Fault(_processor(location), f"{shown(location.path)}: {text}", text == _OTHER_BUILD)
        for location, archive in reach.archives.items()
        for text in _ownership_faults(marker, keys, _processor(location), archive)
    ]
    # One cause shows in several ways. Another build explains all, and a lookup says most.
    of_archives = [fault for fault in ownership if fault.is_other_build]
    of_archives = (
        of_archives or list(_lookup_faults(keys, reach, not absent and not faults)) or ownership
    )
    of_archives += _debug_faults(marker, keys, reach)
    of_archives += _stub_faults(marker, reach)
    return Inspection(list(dict.fromkeys(faults + of_archives)), absent)


def _stub_faults(marker: Marker, reach: Reach) -> Iterator[Fault]:
    """Name the archives that hold stubs, as release 0.2 made them from a pruned binary."""
    for location, archive in reach.archives.items():
        rows = archive.binaries.get(marker.kernel_name, ())
        if pruned := sort_names(row.target for row in rows if is_stub(row.size)):
            yield Fault(
                _processor(location),
                f"{shown(location.path)}: it has stubs in place of the code for "
                f"{shown(', '.join(pruned))}, as the binary was pruned before it was split",
            )


def _debug_faults(marker: Marker, keys: list[str], reach: Reach) -> Iterator[Fault]:
    """Check the debug archives. Each takes an ordinary one's place, so it needs the same rows."""

    def rows(archive: Archive) -> object:
        of_binary = archive.binaries.get(marker.kernel_name, ())
        return archive.targets, [(row.key, row.target) for row in of_binary]

    for location, error in reach.unreadable_debug.items():
        yield Fault(_processor(location), error, debug_archive=location.path)
    ordinary = {location.name: archive for location, archive in reversed(reach.archives.items())}
    for location, archive in reach.debug_archives.items():
        texts = list(_ownership_faults(marker, keys, _processor(location), archive))
        if not texts and rows(archive) != rows(ordinary.get(location.name, archive)):
            texts = ["it does not have the rows of the archive whose place it takes"]
        for text in texts:
            message = f"{shown(location.path)}: {text}"
            yield Fault(_processor(location), message, text == _OTHER_BUILD, location.path)


def _processor(location: Location) -> str | None:
    return location.name.processor if location.name else None


def _lookup_faults(keys: list[str], reach: Reach, is_whole: bool) -> Iterator[Fault]:
    if not reach.archives:
        return
    names = {name for archive in reach.archives.values() for name in archive.named_targets}
    targets = set(filter(None, map(parse_target, names)))
    lookups = {
        gpu: reach.listings(gpu)
        for processor in sort_names(target.processor for target in targets)
        for gpu in gpus_told_apart(processor, targets)
    }
    for key in keys:
        reached: set[tuple[Location, str]] = set()
        for gpu, listings in lookups.items():
            having = [(at, name) for at, name in listings if reach.archives[at].get(key, name)]
            reached.update(having)
            if having and having[0] != listings[0]:
                first, _ = listings[0]
                text = f"on {gpu}, {shown(first.path)} hides the code of {shown(key)}"
                yield Fault(_processor(first), text)
        for at, archive in reach.archives.items():
            for name in archive.toc.get(key, ()):
                if (at, name) not in reached:
                    text = f"no GPU looks for {shown(name)} code in {shown(at.path)}"
                    yield Fault(_processor(at), text)
        if is_whole and not reached:
            yield Fault(None, f"no archive has code for {shown(key)}")


def _ownership_faults(
    marker: Marker, keys: list[str], processor: str | None, archive: Archive
) -> Iterator[str]:
    name, digests = marker.kernel_name, marker.digests
    rows = archive.binaries.get(name, [])
    is_misnamed = archive.family in digests and archive.family != processor
    if digests and processor and not is_misnamed and (rows or processor in digests):
        # A processor's archive also serves a binary that has only generic code for it.
        generic = [digest for built, digest in digests.items() if is_generic(built)]
        if archive.digests.get(name) not in (
            [digests[processor]] if processor in digests else generic
        ):
            yield _OTHER_BUILD
            return
    if surplus := sorted({row.key for row in rows} - set(keys)):
        yield f"it has the key {shown(surplus[0])}, for which the binary has no wrapper"
    elif is_misnamed and processor:
        yield f"it is the archive for {shown(archive.family)}, under another name"
    elif archive.damage:
        yield archive.damage
