"""Check the finished packages: only they show what each %files section really took."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from kpack_pkg.distro.finished import Finished, unrequired
from kpack_pkg.distro.package import Package, Wanted
from kpack_pkg.distro.record import Record
from kpack_pkg.distro.rpm.query import relations_of
from kpack_pkg.distro.rpm.spec import Spec
from kpack_pkg.distro.unpack import unpacked
from kpack_pkg.errors import KpackError
from kpack_pkg.groups import ALL
from kpack_pkg.reporter import Reporter

_CURES = {
    "unbuilt": "name the host with -n in each kpack macro, and give it a %files section. "
    "On rpm 4.19, generated subpackages also need %setup in %prep",
    "archive": "narrow the glob in its %files, or add: %exclude {folder}",
    "loose": "move its %files section below %kpack_offload",
}
_DEBUG = re.compile(r".*-debug(info|source)-[^-]+-[^-]+\.rpm")


def check_packages(spec: Spec, words: Sequence[str], partial: bool) -> None:
    """Raise on the first fault, and delete the packages so that nobody ships them.

    With `partial`, the build has more packages than these.
    """
    paths = list(_rejoined(words))
    wanted = [path for path in paths if not _DEBUG.fullmatch(os.path.basename(path))]
    try:
        with unpacked(wanted, folder=spec.state if os.path.isdir(spec.state) else None) as packages:
            relations = {p.name: relations_of(path) for p, path in zip(packages, wanted)}
            faults = _faults(Finished(packages, Reporter()), spec.records(), relations, partial)
            if fault := next(faults, None):
                raise KpackError(fault)
    except KpackError:
        for path in filter(os.path.isfile, paths):
            os.unlink(path)
        raise


def _rejoined(words: Sequence[str]) -> Iterator[str]:
    """rpm hands the names to the shell unquoted, which records them at their spaces."""
    pending: list[str] = []
    for word in words:
        pending.append(word)
        if os.path.isfile(" ".join(pending)):
            yield " ".join(pending)
            pending = []
    yield from filter(None, [" ".join(pending)])


def _faults(
    finished: Finished, records: list[Record], relations: dict[str, list[str]], partial: bool
) -> Iterator[str]:
    for record in records:
        packages, host = record.packages, record.packages.host
        yield from finished.misplaced(packages, _CURES, partial)
        for built in finished.packages:
            is_ours = built.name in (host, *map(packages.name, packages.suffixes))
            if is_ours and packages.devices and built.version != record.version.removeprefix("0:"):
                yield f"{built.name} must have the main package's Epoch, Version and Release"
        if host not in relations:
            continue
        for item in record.relations[host]["Requires"]:
            if not _has(relations[host], item):
                yield (
                    f"{host} lacks 'Requires: {item}'; put %kpack_requires in its preamble, "
                    "below the definitions of %kpack_arches and the other settings"
                )
    if partial:
        yield from _lone_package_faults(finished, records)
    else:
        yield from finished.faults(
            [path for record in records for path in record.packages.left_alone]
        )


def _has(relations: list[str], wanted: str) -> bool:
    """rpm keeps a rich relation as it was written, and takes a plain one apart."""
    if wanted.startswith("("):
        return wanted.split() in map(str.split, relations)
    name = re.split(r"[\s,<>=]", wanted)[0]
    return any(re.match(rf"\(?{re.escape(name)}($|[\s()])", item) for item in relations)


def _lone_package_faults(finished: Finished, records: list[Record]) -> Iterator[str]:
    """The archives are in other packages, so go by the host that each marker names."""
    yield from finished.audit.findings
    for binary in finished.audit.checked:
        holder = finished.holder(binary)
        record = next((s for s in records if s.packages.host == binary.marker.package), None)
        if holder.name == binary.marker.package:
            yield from finished.bridge_faults(binary)
        elif record and not _requires_exactly(holder, record):
            yield unrequired(holder, binary.path, record.packages.host)


def _requires_exactly(holder: Package, record: Record) -> bool:
    version = record.version.removeprefix("0:")
    either = [Wanted(name, version) for name in (record.packages.host, record.packages.name(ALL))]
    plain = (
        choices[0]._replace(name=choices[0].name.partition("(")[0])
        for choices in holder.requires
        if len(choices) == 1
    )
    return any(item in either for item in plain)
