"""What each processor ends up with, from this run and from earlier ones.

A processor's files, with those of the processors that it `needs`, are all that its GPU opens.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg import gpus
from kpack_pkg.formats.archive import Kernel
from kpack_pkg.formats.marker import split_key
from kpack_pkg.groups import in_family, is_family
from kpack_pkg.ops.offload.request import Request
from kpack_pkg.store.loose import Loose
from kpack_pkg.targets import sort_names


class Device(NamedTuple):
    """Paths are within its tree."""

    processor: str
    archive: str | None
    targets: tuple[str, ...]
    loose: tuple[str, ...]
    first_user: str  # a file to name in messages
    needs: Mapping[str, str]  # a processor with more of its files -> one such file
    lends: Mapping[str, str]  # a processor with nothing of its own -> its link to a file here


def place_loose_files(request: Request, loose: Loose, built: Collection[str]) -> dict[str, str]:
    """path -> processor. `built` are the processors that have an archive."""
    present = {*built, *(owner for owner in loose.owners.values() if not is_family(owner))}
    homes = {owner: _home(request, owner, present) for owner in set(loose.owners.values())}
    return {path: home for path, owner in loose.owners.items() if (home := homes[owner])}


def _home(request: Request, owner: str, present: Collection[str]) -> str | None:
    if not is_family(owner):  # both names of one chip open the same files
        return gpus.chip_of(owner) if gpus.chip_of(owner) in present else owner
    # A family's files can leave the host only if one group has all who could open them.
    users = [
        name
        for name in sort_names(present)
        if any(in_family(member, owner) for member in gpus.members(name) or [name])
    ]
    suffixes = set(map(request.grouping.suffix, users))
    return users[0] if len(suffixes) == 1 and suffixes <= request.grouping.groups.keys() else None


def plan_devices(
    request: Request,
    kernels: Mapping[str, Sequence[Kernel]],
    loose: Loose,
    homes: Mapping[str, str],
) -> dict[str, Device]:
    files: dict[str, list[str]] = {}
    first_named: dict[str, str] = {}
    for path, home in sorted(homes.items()):
        files.setdefault(home, []).append(path)
        first_named.setdefault(home if is_family(loose.owners[path]) else loose.owners[path], path)
    names = sort_names([*files, *first_named, *kernels])
    generic_of = {**gpus.GENERIC_OF, **request.generics}
    needs: dict[str, dict[str, str]] = {name: {} for name in names}
    lends: dict[str, dict[str, str]] = {name: {} for name in names}
    for name in names:
        generic, chip = generic_of.get(name, ""), gpus.chip_of(name)
        # An archive has its generic code copied in. Loose files cannot be copied.
        if generic in files:
            needs[name][generic] = files[generic][0]
        elif generic in kernels and name not in kernels:
            needs[name][generic] = request.archive_name(generic)
        if chip != name and chip in files:
            needs[name][chip] = files[chip][0]
    for link, borrower, lent in sorted(loose.borrowed):
        lender = homes.get(lent)
        user = next((n for n in (borrower, generic_of.get(borrower)) if n in needs), None)
        if lender and not user:
            lends[lender].setdefault(borrower, link)
        elif lender and user and user != lender:
            needs[user].setdefault(lender, link)
    return {
        name: Device(
            name,
            request.archive_name(name) if name in kernels else None,
            sort_names(row.target for row in kernels.get(name, ())) or (name,),
            tuple(files.get(name, ())),
            split_key(kernels[name][0].key)[0]
            if name in kernels
            else first_named.get(name) or files[name][0],
            needs[name],
            lends[name],
        )
        for name in names
    }
