"""Find the files that each GPU needs, and the packages that have them.

A split binary's marker leads to its archives, and a host's manifest lists its loose files.
A host of release 0.1 has no manifest, so there we go by the names of the files that its device
packages still have.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath

from kpack_pkg.base.errors import shown
from kpack_pkg.device_code.audit import CheckedBinary
from kpack_pkg.device_code.loose_files import LooseRules
from kpack_pkg.gpu import table as gpus
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.targets import parse_target
from kpack_pkg.install_check.pool import Candidate, Pool
from kpack_pkg.package_files import names
from kpack_pkg.package_files.manifest import Manifest
from kpack_pkg.package_files.roles import parts_of

Holders = frozenset[Candidate]  # any one of them will do
_PAPERWORK = ("usr/share/doc/", "usr/share/lintian/", "usr/share/bug/", "usr/share/licenses/")


class Requirements:
    """Of one package, for the code that one host gave away."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.by_gpu: dict[str, dict[Holders, str]] = {}  # with one path to name in messages
        self.built: set[str] = set()  # the GPUs that were certainly given a package
        self.code: dict[Candidate, list[str]] = {}  # the files that each package has for them
        self.loose_files = 0

    def served_by(self, holder: Candidate) -> list[str]:
        return [gpu for gpu, own in self.by_gpu.items() if any(holder in item for item in own)]

    def _require(self, processors: Collection[str], holders: Holders, path: str) -> None:
        for processor in processors:
            self.by_gpu.setdefault(processor, {}).setdefault(holders, path)

    def _note_code(self, holders: Holders, path: str) -> None:
        for holder in holders:
            self.code.setdefault(holder, []).append(path)

    def add_binary(self, binary: CheckedBinary, build: Sequence[Candidate]) -> None:
        """`build` has the packages in which its archives were sought."""
        by_root = {os.path.abspath(item.package.root): item for item in build}
        found: dict[str, dict[Candidate, str]] = {}
        for location, archive in binary.reach.archives.items():
            root = next((str(f) for f in PurePath(location.path).parents if str(f) in by_root), "")
            if not root or binary.marker.kernel_name not in archive.binaries:
                continue
            # Another tool's marker may name one archive for all processors.
            targets = [location.name] if location.name else map(parse_target, archive.targets)
            for target in filter(None, targets):
                path = os.path.relpath(location.path, root)
                found.setdefault(target.processor, {})[by_root[root]] = path
        self.built.update(found)
        for processor, places in found.items():
            # An archive has its generic's code copied in, so each GPU needs only one.
            members = [name for name in gpus.members(processor) if name not in found]
            self._require([processor, *members], frozenset(places), min(places.values()))
            for holder, path in places.items():
                self._note_code(frozenset([holder]), path)

    def add_manifest(self, manifest: Manifest, pool: Pool, build: Holders) -> Iterator[str]:
        """Yields a fault for each package whose files are missing or have changed."""
        found: dict[str, dict[Holders, str]] = {}
        for suffix, share in manifest.shares.items():
            found[suffix], faults = {}, []
            for path, content in share.files.items():
                holders = build.intersection(pool.holders(path))
                if not holders:
                    faults.append(
                        f"{self.host} gave /{shown(path)} to {names.package(self.host, suffix)}, "
                        "but no package of the set has it; name them all, or build them again"
                    )
                    continue
                found[suffix].setdefault(holders, path)
                self._note_code(holders, path)
                faults += (
                    f"{holder.name}: /{shown(path)} is not what {self.host} gave away; take all "
                    "packages from one build, and do not change their loose files afterwards"
                    for holder in holders
                    if content and holder.package.content(path) != content
                )
            self.loose_files += len(share.files)
            if faults:
                more = f" (and {len(faults) - 1} more like it)" if faults[1:] else ""
                yield min(faults) + more
        listed = {name for share in manifest.shares.values() for name in share.processors}
        self.built.update(listed)
        for suffix, share in manifest.shares.items():
            members = (name for generic in share.processors for name in gpus.members(generic))
            users = [*share.processors, *(name for name in members if name not in listed)]
            for other in _with_needs(manifest, suffix):
                for holders, path in found[other].items():
                    self._require(users, holders, path)

    def guess_loose_files(self, pool: Pool, host: Candidate) -> Iterator[str]:
        """For a host with no manifest. Yields the faults that show even so."""
        rules, devices = LooseRules(), pool.devices_of(host)
        for device in devices:
            for path in device.package.listing.files:
                if processor := rules.processor(path):
                    holders = frozenset(pool.holders(path)).intersection(devices)
                    self._require([processor, *gpus.members(processor)], holders, path)
                    self._note_code(frozenset([device]), path)
                    self.loose_files += 1
        if not self.built:  # no marker tells what there should be
            yield from _lost_packages(pool, host)


def _with_needs(manifest: Manifest, suffix: str) -> list[str]:
    found = [suffix]
    for known in found:
        found += (other for other in manifest.shares[known].needs if other not in found)
    return found


def _lost_packages(pool: Pool, host: Candidate) -> Iterator[str]:
    """Each package that H-gfx-all brings must be in the set, and must bring some file."""
    for everything in pool.devices_of(host):
        if everything.name != names.package(host.name, ALL):
            continue
        for wanted in parts_of(everything.package, host.package):
            for part in pool.matching(wanted):
                has_files = any(not path.startswith(_PAPERWORK) for path in part.package.paths)
                if part.is_outside:
                    yield f"{everything.name} needs {wanted}, which the set lacks; name it too"
                elif part.host and not (has_files or parts_of(part.package, host.package)):
                    yield f"{part.name} holds no GPU code; build it again"
