"""Decide what is to be pruned. This reads tables and names, and changes nothing."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, UnsupportedError, blame
from kpack_pkg.commands.prune import remains as kinds
from kpack_pkg.commands.prune.remains import Remains, UnprunableCode, code_entries
from kpack_pkg.commands.prune.walk import Scope
from kpack_pkg.device_code.kept_for_gpus import KeptGpus, refuse_unserved
from kpack_pkg.device_code.loose_files import LooseRules, gpu_folders
from kpack_pkg.device_code.spare_loose_files import LooseFiles
from kpack_pkg.elf import headers
from kpack_pkg.elf.image import Image
from kpack_pkg.formats import archive
from kpack_pkg.formats.bundle import Bundle, Entry, read_bundles
from kpack_pkg.formats.marker import DEBUG_ENDING, split_key
from kpack_pkg.fs.region import open_region
from kpack_pkg.fs.tree import File, group_links, starting_with
from kpack_pkg.gpu import choice
from kpack_pkg.gpu.groups import parse_generics
from kpack_pkg.gpu.targets import Target, parse_target, sort_names
from kpack_pkg.hip.binary import State, classify, holds_bundles
from kpack_pkg.hip.stub import is_stub
from kpack_pkg.hip.wrappers import fatbin_section
from kpack_pkg.package_files.detect import describe_unopened
from kpack_pkg.settings import Settings

EXCLUDE_CURE = "exclude it with -X to leave it as it is"
_NO_CODE = "it has no code for any GPU that is kept"
_LINKED_TO_EXCLUDED = "it is a hard link to an excluded file"


class Prunable(NamedTuple):
    file: File
    section: int
    bundles: Sequence[Bundle]
    unwanted: Mapping[int, set[Entry]]  # by the bundle's offset


class _SplitHost(NamedTuple):
    """What the archives of one split host have in common."""

    folder: str
    name: str
    is_debug: bool


class PruneSurvey:
    """What a run will do, once `run` has been called. All paths are real and absolute."""

    def __init__(self, scope: Scope, gpus: Sequence[Target], settings: Settings) -> None:
        self._scope, self._settings = scope, settings
        self._generics = parse_generics(settings.generic)
        self._processors = sort_names(gpu.processor for gpu in gpus)
        self._named = KeptGpus(map(str, gpus), self._generics)
        self._kept = self._named  # and their overrides, once those are known
        self._served: set[str] = set()  # the named GPUs that something has code for
        self._built: set[str] = set()  # the processors that something has code for
        self._loose = LooseFiles(self._generics)
        self._fat: list[Prunable] = []
        self._archives: dict[_SplitHost, dict[str, archive.Archive]] = {}

        self.binaries: list[Prunable] = []
        self.removals: list[str] = []
        self.gpu_folders: set[str] = set()  # other GPUs' folders, which go if they are left empty
        self.skipped: dict[str, str] = {}  # path -> why it stays whole
        self.overrides: dict[str, str] = {}  # processor -> a file or folder that needs it
        self.remains = Remains()

    def run(self) -> None:
        """Look at every file, and raise if one of the GPUs has no code in any."""
        self._find_loose_files()
        others = [path for path in self._scope.files if path not in self._loose.sets]
        excluded = {path for path in others if not self._scope.selects(path)}
        unprunable = UnprunableCode(self._named, self.remains)
        self._read([path for path in others if path not in excluded], unprunable)
        unprunable.finish()
        self._served |= unprunable.served
        self._built |= unprunable.built

        self._find_overrides(sorted(excluded))
        kept_loose_files = self._choose_loose_files()
        self._read(kept_loose_files)  # a host library for a kept GPU is a binary like any other
        self._choose_code(excluded)
        self._choose_archives(excluded)
        self._refuse_unserved()

    def _find_loose_files(self) -> None:
        settings = self._settings
        for tree in self._scope.trees:
            rules = LooseRules(settings.loose_pattern, settings.loose_files, above=tree.folder)
            self._loose.add_tree(tree.folder, tree.listing, rules, self._scope.selects, tree.root)

    def _read(self, paths: Iterable[str], unprunable: UnprunableCode | None = None) -> None:
        """Collect the fat binaries and the archives. For loose files, give no `unprunable`."""
        magics = (headers.MAGIC, archive.MAGIC, *kinds.MAGICS)
        for file in group_links("", starting_with("", sorted(paths), magics)):
            with blame(self._scope.name_of(file.path), EXCLUDE_CURE):
                region = file.open()
                if region.peek(len(archive.MAGIC)) == archive.MAGIC:
                    if unprunable:
                        self._add_archive(file, archive.Archive(region))
                    continue
                if headers.is_elf(region.peek(16)):
                    self._add_binary(file, Image.parse(region))
                if unprunable:
                    unprunable.add_file(file.path, self._scope.files[file.path], region)

    def _add_binary(self, file: File, image: Image) -> None:
        if not image.is_host_binary or not holds_bundles(image):
            return
        section = fatbin_section(image)
        assert section is not None
        try:
            if classify(image).state is not State.FAT:
                raise UnsupportedError("it has device code, but no wrapper that registers it")
        except UnsupportedError as error:
            self.skipped[file.path] = str(error)
            self.remains.add(kinds.UNSAFE, file.path, section.header.file_size)
            return
        self._fat.append(Prunable(file, section.number, read_bundles(image.content(section)), {}))

    def _add_archive(self, file: File, contents: archive.Archive) -> None:
        for path in file.paths:
            host = _SplitHost(
                os.path.dirname(path), contents.group_name, path.endswith(DEBUG_ENDING)
            )
            self._archives.setdefault(host, {})[path] = contents

    def _find_overrides(self, excluded: Sequence[str]) -> None:
        """Find the processors that a named GPU must pass for, to run some library here.

        HSA_OVERRIDE_GFX_VERSION holds for a whole process, so every library keeps their code.
        """
        bundles_of = {binary.file.path: binary.bundles for binary in self._fat}
        bundles_of.update((path, _bundles_in(path)) for path in excluded)
        built_for: dict[str, set[frozenset[str]]] = {}  # library -> each bundle's processors
        for path, bundles in bundles_of.items():
            for bundle in bundles:
                built_for.setdefault(path, set()).add(_processors(code_entries(bundle).values()))
        for host, archives in self._archives.items():
            if host.is_debug:  # these hold only the code that has debug information
                continue
            for key, holders in _holders_by_key(archives).items():
                path = os.path.join(host.folder, os.path.basename(split_key(key)[0]))
                built_for.setdefault(path, set()).add(_processors(holders))

        for processor in self._processors:
            for path, built in built_for.items():
                for other in choice.possible_overrides(processor, built, self._generics):
                    self.overrides.setdefault(other, path)
            for other, folder in self._loose.overrides(processor).items():
                self.overrides.setdefault(other, folder)
        for processor in self._processors:
            self.overrides.pop(processor, None)
        self._kept = KeptGpus([*self._named.processors, *self.overrides], self._generics)

    def _choose_loose_files(self) -> list[str]:
        """Add the spare loose files to `removals`, and return those that stay and may change."""
        loose = self._loose
        self._built.update(kernel_set.owner for kernel_set in loose.sets.values())
        for gpu in self._named.processors:
            if loose.opened_by([Target.parse(gpu).processor]):
                self._served.add(gpu)
        spare = loose.spare(self._processors, self.overrides)
        self.removals += sorted(spare)
        self._find_gpu_folders(spare)

        opened, overridden = loose.opened_by(self._processors), loose.opened_by(self.overrides)
        served_folders = {kernel_set.folder for kernel_set in opened}
        kept = [path for path in loose.sets if path in self._scope.files and path not in spare]
        kept = list(filter(self._scope.selects, kept))
        for path in kept:
            kernel_set = loose.sets[path]
            if kernel_set.folder not in served_folders:
                self.remains.add(kinds.UNSERVED_FOLDERS, kernel_set.folder, os.path.getsize(path))
            elif kernel_set not in opened:
                kind = kinds.OVERRIDES if kernel_set in overridden else kinds.LINKED_FILES
                self.remains.add(kind, kernel_set.folder, os.path.getsize(path))
        return [path for path in kept if loose.sets[path] in opened]

    def _find_gpu_folders(self, spare: Collection[str]) -> None:
        """Find the folders that `spare` may leave empty, or that a killed run has left so."""
        folders = {folder for path in spare for folder in gpu_folders(path)}
        kept_processors = [*self._processors, *self.overrides]
        for tree in self._scope.trees:
            rules = LooseRules(defaults=self._settings.loose_files, above=tree.folder)
            for path in tree.subfolders:
                folder = os.path.join(tree.folder, path)
                owner = rules.owner(f"{path}/code.hsaco")
                is_spare = owner and not any(
                    choice.possible_file_owners(name, [owner]) for name in kept_processors
                )
                if is_spare or folder in folders:
                    self.gpu_folders.add(folder)

    def _choose_code(self, excluded: Iterable[str]) -> None:
        """Work out which entries of each fat binary become stubs."""
        excluded_inodes = set()
        if any(binary.file.status.st_nlink > len(binary.file.paths) for binary in self._fat):
            excluded_inodes = {file.inode for file in group_links("", excluded)}
        for binary in self._fat:
            path = binary.file.path
            unwanted: dict[int, set[Entry]] = {}
            served: set[str] = set()
            override_size = 0
            for bundle in binary.bundles:
                code = code_entries(bundle)
                self._built.update(target.processor for target in code.values())
                # A runtime chooses among all the entries, and may well choose a stub.
                offered = [target for e in bundle.entries if e.size and (target := e.target)]
                taken = self._named.fat_targets(offered)
                served.update(gpu for gpu in taken if not taken[gpu].isdisjoint(code.values()))
                needed = set().union(*taken.values())
                kept = set().union(*self._kept.fat_targets(offered).values())
                unwanted[bundle.offset] = {entry for entry in code if code[entry] not in kept}
                override_size += bundle.stored_size([e for e in code if code[e] in kept - needed])
            self._served |= served
            if not served:
                size = sum(bundle.stored_size(code_entries(bundle)) for bundle in binary.bundles)
                self.remains.add(kinds.UNSERVED_BINARIES, path, size)
                if size:
                    self.skipped[path] = _NO_CODE
            elif binary.file.inode in excluded_inodes:
                self.leave_whole(binary._replace(unwanted=unwanted), _LINKED_TO_EXCLUDED)
            else:
                self.binaries.append(binary._replace(unwanted=unwanted))
                self.remains.add(kinds.OVERRIDES, path, override_size)

    def leave_whole(self, binary: Prunable, reason: str, kind: str = kinds.UNSAFE) -> None:
        """Record that a binary cannot lose its unwanted code."""
        self.skipped[binary.file.path] = reason
        size = sum(bundle.stored_size(binary.unwanted[bundle.offset]) for bundle in binary.bundles)
        self.remains.add(kind, binary.file.path, size)

    def _choose_archives(self, excluded: Iterable[str]) -> None:
        """Remove each archive from which no kept GPU takes code, unless something else needs it."""
        excluded_names = set(map(os.path.basename, excluded))
        spare: list[str] = []
        for host, archives in self._archives.items():
            needed: dict[str, set[str]] = {}  # binary -> the archives that it needs
            served_binaries = set()
            for key, holders in _holders_by_key(archives).items():
                binary = split_key(key)[0]
                self._built.update(target.processor for target in holders)
                for gpu, taken in self._named.targets(holders).items():
                    if taken:
                        self._served.add(gpu)
                        served_binaries.add(binary)
                paths = (p for target in self._kept.all_targets(holders) for p in holders[target])
                needed.setdefault(binary, set()).update(paths)

            staying = set().union(*needed.values())
            for binary in sorted(needed):
                is_excluded = os.path.basename(binary) in excluded_names
                if binary in served_binaries and not is_excluded:
                    continue
                its_archives = {path for path in archives if binary in archives[path].binaries}
                if not host.is_debug and not is_excluded:
                    self.skipped[os.path.join(host.folder, os.path.basename(binary))] = _NO_CODE
                    for path in sorted(its_archives - staying):
                        self.remains.add(kinds.UNSERVED_BINARIES, path, os.path.getsize(path))
                staying |= its_archives

            if host.is_debug and self._settings.device_debug == "drop":
                staying = set()
            for path in archives:
                if path not in staying:
                    spare.append(path)
                elif host.is_debug:
                    self.remains.add(kinds.DEBUG, path, os.path.getsize(path), kinds.DROP_DEBUG)
        if spare:
            behind_links = self._loose.behind_links(set(self.removals))
            self.removals += (path for path in spare if path not in behind_links)

    def _refuse_unserved(self) -> None:
        try:
            if not self._built:
                raise KpackError("no file here has code for an AMD GPU")
            refuse_unserved(self._named.processors, self._served, self._built)
        except KpackError as error:
            if unopened := describe_unopened(map(self._scope.name_of, self._scope.files)):
                raise KpackError(f"{error}; {unopened}") from None
            raise


def _processors(targets: Iterable[Target]) -> frozenset[str]:
    return frozenset(target.processor for target in targets)


def _holders_by_key(archives: Mapping[str, archive.Archive]) -> dict[str, dict[Target, list[str]]]:
    """List the archives that hold the code of each wrapper's key and each target."""
    holders: dict[str, dict[Target, list[str]]] = {}
    for path, contents in archives.items():
        for row in contents.rows():
            if (target := parse_target(row.target)) and not is_stub(row.size):
                holders.setdefault(row.key, {}).setdefault(target, []).append(path)
    return holders


def _bundles_in(path: str) -> Sequence[Bundle]:
    """Read the bundles of an excluded file, which may be unreadable or damaged."""
    try:
        region = open_region(path)
        if headers.is_elf(region.peek(16)):
            image = Image.parse(region)
            if image.is_host_binary and (section := fatbin_section(image)):
                return read_bundles(image.content(section))
    except (KpackError, OSError):
        pass
    return ()
