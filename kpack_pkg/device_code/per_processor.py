"""What each processor ends up with, from this run and from earlier ones.

A user installs one processor's package, and that must bring every file that the GPU opens.
For code in binaries this is simple, as an archive has its generic code copied in. Loose files
keep their paths, so they cannot be copied, and three cases need more:

- A GPU opens the loose files of its generic, and those under the other name of its chip. Its
  device then `needs` the device that has them.
- A symlink that is named for one GPU may lead to another's file. If the first GPU has a device,
  that one `needs` the second. If it has none, it is an alias: the second device serves it too.
- Files that are named for a family, such as gfx11xx, serve several GPUs. They stay in the host,
  unless one group holds all of those.

Some runtimes also run a sibling's code where a GPU has none. So a device that has only a part of
what its sibling has `borrows` the rest.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Callable, NamedTuple

from kpack_pkg.device_code.loose_files import Loose, is_optional
from kpack_pkg.formats.archive import Row
from kpack_pkg.formats.marker import split_key
from kpack_pkg.gpu.choice import Generics, generic_of
from kpack_pkg.gpu.groups import Grouping, in_family, is_family
from kpack_pkg.gpu.table import chip_of, members, siblings_of
from kpack_pkg.gpu.targets import sort_names


class ProcessorFiles(NamedTuple):
    """One processor's files. Paths are within its tree."""

    processor: str
    archive: str | None = None
    targets: tuple[str, ...] = ()
    loose: tuple[str, ...] = ()
    first_user: str = ""  # a file to name in messages
    needs: Mapping[str, str] = {}  # a processor with more of its files -> one such file
    aliases: Mapping[str, str] = {}  # a processor with nothing of its own -> its link to here
    debug_archive: str | None = None  # within its debug tree
    borrows: Mapping[str, str] = {}  # a sibling with files of a kind that it lacks -> one such file


def place_loose_files(loose: Loose, built: Collection[str], grouping: Grouping) -> dict[str, str]:
    """Map each file that moves to the processor that gets it. `built` have an archive."""
    present = {*built, *(owner for owner in loose.owners.values() if not is_family(owner))}
    chosen = {owner: _destination(owner, present, grouping) for owner in set(loose.owners.values())}
    return {path: name for path, owner in loose.owners.items() if (name := chosen[owner])}


def _destination(owner: str, present: Collection[str], grouping: Grouping) -> str | None:
    if not is_family(owner):  # both names of one chip open the same files
        return chip_of(owner) if chip_of(owner) in present else owner
    users = [
        name
        for name in sort_names(present)
        if any(in_family(member, owner) for member in members(name) or [name])
    ]
    suffixes = set(map(grouping.suffix, users))
    return users[0] if len(suffixes) == 1 and suffixes <= grouping.groups.keys() else None


def plan_devices(
    rows: Mapping[str, Sequence[Row]],
    loose: Loose,
    destinations: Mapping[str, str],
    generics: Generics,
    archive_name: Callable[[str], str],
) -> dict[str, ProcessorFiles]:
    """Gather each processor's files, and what it needs of other processors'.

    `rows` has each processor's archive, and `destinations` is from `place_loose_files`.
    """
    files: dict[str, list[str]] = {}
    first_named: dict[str, str] = {}  # a processor gets a device even if its files go elsewhere
    for path, destination in sorted(destinations.items()):
        files.setdefault(destination, []).append(path)
        owner = loose.owners[path]
        first_named.setdefault(destination if is_family(owner) else owner, path)
    names = sort_names([*files, *first_named, *rows])

    needs: dict[str, dict[str, str]] = {name: {} for name in names}
    for name in names:
        generic, chip = generic_of(name, generics) or "", chip_of(name)
        if generic in files:
            needs[name][generic] = files[generic][0]
        elif generic in rows and name not in rows:  # it has no archive to copy that code into
            needs[name][generic] = archive_name(generic)
        if chip != name and chip in files:
            needs[name][chip] = files[chip][0]

    aliases: dict[str, dict[str, str]] = {name: {} for name in names}
    for link, named, file in sorted(loose.cross_links):
        holder = destinations.get(file)
        user = next((name for name in (named, generic_of(named, generics)) if name in needs), None)
        if holder and not user:
            aliases[holder].setdefault(named, link)
        elif holder and user and user != holder:
            needs[user].setdefault(holder, link)

    def first_user(name: str) -> str:
        if name in rows:
            return split_key(rows[name][0].key)[0]
        return first_named.get(name) or files[name][0]

    return {
        name: ProcessorFiles(
            processor=name,
            archive=archive_name(name) if name in rows else None,
            targets=sort_names(row.target for row in rows.get(name, ())) or (name,),
            loose=tuple(files.get(name, ())),
            first_user=first_user(name),
            needs=needs[name],
            aliases=aliases[name],
            borrows=_borrowed(name, generic_of(name, generics) or "", rows, files, archive_name),
        )
        for name in names
    }


def _borrowed(
    name: str,
    generic: str,
    rows: Mapping[str, Sequence[Row]],
    files: Mapping[str, Sequence[str]],
    archive_name: Callable[[str], str],
) -> dict[str, str]:
    """Find the siblings that have code or loose files of a kind that this processor lacks."""
    borrowed = {}
    keys = {row.key for holder in (name, generic) for row in rows.get(holder, ())}
    has_loose = name in files or generic in files
    for sibling in siblings_of(name):
        if more := {row.key for row in rows.get(sibling, ())} - keys:
            borrowed[sibling] = archive_name(sibling)
            keys |= more
        loose = [path for path in files.get(sibling, ()) if not is_optional(path)]
        if loose and not has_loose:
            borrowed.setdefault(sibling, loose[0])
            has_loose = True
    return borrowed
