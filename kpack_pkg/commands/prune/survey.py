"""Find what there is to prune. It reads tables and names, and changes nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import UnsupportedError, blame
from kpack_pkg.device_code.kept_for_gpus import Needs
from kpack_pkg.device_code.loose_files import LooseRules, find_loose, gpu_folders, library_folder
from kpack_pkg.elf import headers
from kpack_pkg.elf.image import Image
from kpack_pkg.formats import archive
from kpack_pkg.formats.bundle import Bundle, Entry, read_bundles
from kpack_pkg.formats.marker import DEBUG_ENDING, split_key
from kpack_pkg.fs import tree
from kpack_pkg.fs.replace_installed import TEMPORARY_PREFIX
from kpack_pkg.gpu.targets import Target, parse_target
from kpack_pkg.hip.binary import State, classify, holds_bundles
from kpack_pkg.hip.stub import LARGEST_STUB
from kpack_pkg.hip.wrappers import fatbin_section
from kpack_pkg.settings import Settings

EXCLUDE_CURE = "exclude it with -X to leave it as it is"
_NO_CODE = "it has no code for any GPU that is kept"
# A walk from the root stays out of these, but a path that is named inside one is taken.
_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")


class Prunable(NamedTuple):
    file: tree.File
    section: int
    bundles: Sequence[Bundle]
    unwanted: Mapping[int, set[Entry]]  # by the bundle's offset


class Findings:
    """All paths are real and absolute."""

    def __init__(self, paths: Sequence[str], settings: Settings, needs: Needs) -> None:
        self._settings, self._needs = settings, needs
        self.binaries: list[Prunable] = []
        self.removals: list[str] = []
        self.emptied: list[str] = []  # folders that are named for a GPU, and go if they are empty
        self.skipped: dict[str, str] = {}  # path -> why it stays whole
        self.served: set[str] = set()  # the kept GPUs that something has code for
        self.built: set[str] = set()  # the processors that something has code for
        self.files: list[str] = []
        self.leftovers: list[str] = []
        others: dict[str, None] = {}
        for root, listing in _listings(paths):
            tree.refuse_scratch(listing)
            others.update(dict.fromkeys(self._sort_loose(root, listing)))
        magics = headers.MAGIC, archive.MAGIC
        archives: dict[tuple[str, str, bool], dict[str, archive.Archive]] = {}
        for file in tree.group_links("", tree.starting_with("", sorted(others), magics)):
            with blame(file.path, EXCLUDE_CURE):
                region = file.open()
                if headers.is_elf(region.peek(16)):
                    self._add_binary(file, Image.parse(region))
                elif region.peek(len(archive.MAGIC)) == archive.MAGIC:
                    found = archive.Archive(region)
                    for path in file.paths:
                        host = os.path.dirname(path), found.group_name, path.endswith(DEBUG_ENDING)
                        archives.setdefault(host, {})[path] = found
        self._add_archives(archives)

    def selects(self, path: str) -> bool:
        return not any(item and item in path for item in self._settings.exclude)

    def _sort_loose(self, root: str, listing: tree.Listing) -> Iterator[str]:
        """Deal with the loose files, and yield the paths of all the others."""

        def full(path: str) -> str:
            return os.path.join(root, path)

        def read_link(path: str) -> str:
            """An absolute link counts from this machine's root, or else from the tree's."""
            target = os.readlink(full(path))
            if target.startswith("/") and (real := os.path.realpath(target)).startswith(full("")):
                return "/" + os.path.relpath(real, root)
            return target

        files = []
        for path in listing.files:
            is_ours = os.path.basename(path).startswith(TEMPORARY_PREFIX)
            (self.leftovers if is_ours else self.files).append(full(path))
            if not is_ours:
                files.append(path)
        rules = LooseRules(self._settings.loose_pattern, self._settings.loose_files, above=root)
        loose = find_loose(rules, files, listing.symlinks, read_link, lambda _: True)
        opened = self._needs.loose_files(loose, lambda path: library_folder(full(path)) or "")
        self.served.update(name for name, own in opened.items() if own)
        self.built.update(loose.owners.values())
        kept = {path for own in opened.values() for path in own}
        excluded = [path for path in loose.owners if not self.selects(full(path))]
        if excluded:  # a link that stays must not lose its file
            kept.update(os.path.relpath(os.path.realpath(full(path)), root) for path in excluded)
        links = set(listing.symlinks)  # these go first: once it dangles, a link has no owner
        for path in sorted(
            loose.owners.keys() - kept - {*excluded}, key=lambda p: (p not in links, p)
        ):
            self.removals.append(full(path))
            self.emptied += map(full, gpu_folders(path))
        for path in files:  # a host library for a kept GPU is a binary like any other
            if (path not in loose.owners or path in kept) and self.selects(full(path)):
                yield full(path)

    def _add_binary(self, file: tree.File, image: Image) -> None:
        if not (image.is_host_binary and holds_bundles(image)):
            return
        try:
            section, state = fatbin_section(image), classify(image).state
        except UnsupportedError as error:
            self.skipped[file.path] = str(error)
            return
        if section is None or state is not State.FAT:
            self.skipped[file.path] = "it has device code, but no wrapper that registers it"
            return
        bundles = read_bundles(image.content(section))
        unwanted: dict[int, set[Entry]] = {}
        served: set[str] = set()
        for bundle in bundles:
            targets = {entry: entry.target for entry in bundle.entries if entry.size}
            real = {entry: t for entry, t in targets.items() if t and entry.size > LARGEST_STUB}
            taken = self._needs.fat_targets([target for target in targets.values() if target])
            served.update(name for name, own in taken.items() if own & {*real.values()})
            kept = set().union(*taken.values())
            unwanted[bundle.offset] = {entry for entry in real if real[entry] not in kept}
            self.built.update(target.processor for target in real.values())
        self.served |= served
        if served:
            self.binaries.append(Prunable(file, section.number, bundles, unwanted))
        elif any(unwanted.values()):
            self.skipped[file.path] = _NO_CODE

    def _add_archives(
        self, hosts: Mapping[tuple[str, str, bool], dict[str, archive.Archive]]
    ) -> None:
        """An archive stays if a kept GPU takes any of its rows, or its binary stays whole."""
        for (folder, _, is_debug), archives in hosts.items():
            holders: dict[str, dict[Target, list[str]]] = {}  # key -> target -> archives
            for path, found in archives.items():
                for row in found.rows():
                    if target := parse_target(row.target):
                        holders.setdefault(row.key, {}).setdefault(target, []).append(path)
                        self.built.add(target.processor)
            kept: dict[str, set[str]] = {}  # by binary
            for key, targets in holders.items():
                own = kept.setdefault(split_key(key)[0], set())
                for name, taken in self._needs.targets(targets).items():
                    own.update(path for target in taken for path in targets[target])
                    if taken:
                        self.served.add(name)
            staying = set().union(*kept.values())
            for name in sorted(name for name, own in kept.items() if not own):
                staying.update(path for path in archives if name in archives[path].binaries)
                if not is_debug:
                    self.skipped[os.path.join(folder, os.path.basename(name))] = _NO_CODE
            if is_debug and self._settings.device_debug == "drop":
                staying = set()
            self.removals += (path for path in archives if path not in staying)


def _skipped(folder: str) -> tuple[str, ...]:
    return () if f"{folder}/".startswith(_KERNEL_FOLDERS) else _KERNEL_FOLDERS


def _reaches(folder: str, path: str) -> bool:
    """Whether the walk of `folder` comes to `path`."""
    is_inside = path.startswith(os.path.join(folder, ""))
    return is_inside and not f"{path}/".startswith(_skipped(folder))


def _listings(paths: Sequence[str]) -> Iterator[tuple[str, tree.Listing]]:
    """Each folder with all that is in it. Files that are named alone are listed by their folder."""
    folders = sorted({os.path.realpath(path) for path in paths if os.path.isdir(path)})
    outermost: list[str] = []
    for folder in folders:
        if not any(_reaches(other, folder) for other in outermost):
            outermost.append(folder)
            yield folder, tree.list_tree(folder, skip=_skipped(folder))
    named = {os.path.realpath(path) for path in paths if not os.path.isdir(path)}
    alone: dict[str, list[str]] = {}
    for path in sorted(named):
        if not any(_reaches(folder, path) for folder in outermost):
            alone.setdefault(os.path.dirname(path), []).append(os.path.basename(path))
    for folder, names in alone.items():
        with os.scandir(folder) as scan:
            entries = list(scan)
        ours = [entry.name for entry in entries if entry.name.startswith(TEMPORARY_PREFIX)]
        links = [entry.name for entry in entries if entry.is_symlink()]
        yield folder, tree.Listing([*names, *ours], links, [])
