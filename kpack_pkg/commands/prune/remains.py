"""Measure the device code that prune leaves although no kept GPU needs it, and say why it stays."""

from __future__ import annotations

import glob
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kpack_pkg.base.errors import KpackError
from kpack_pkg.commands.prune.outcome import Remainder
from kpack_pkg.device_code.kept_for_gpus import KeptGpus
from kpack_pkg.device_code.loose_files import named_set
from kpack_pkg.elf import constants as c
from kpack_pkg.elf.headers import is_elf
from kpack_pkg.elf.image import Image
from kpack_pkg.formats import ar, bundle, ccob, cuda
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE, payload_target
from kpack_pkg.fs.region import CHUNK, Region
from kpack_pkg.gpu.targets import Target
from kpack_pkg.hip.stub import is_stub
from kpack_pkg.hip.wrappers import FATBIN_SECTION

BARE_OBJECTS = "bare code objects"
STATIC_LIBRARIES = "static libraries and object files"
STAND_ALONE = "stand-alone bundles"
OTHER_SECTIONS = f"device code outside {FATBIN_SECTION}"
CUDA = "CUDA code"
DEBUG = "debug information in device code"
UNSERVED_BINARIES = "libraries with no code for a kept GPU"
UNSERVED_FOLDERS = "kernel folders with nothing for a kept GPU"
LINKED_FILES = "kernel files kept for a symlink, an exclude or SPIR-V"
OVERRIDES = "code for HSA_OVERRIDE_GFX_VERSION"
MANAGED = "code with __managed__ variables"
UNSAFE = "binaries that cannot be rewritten"

DROP_DEBUG = "--device-debug drop"
MAGICS = (ar.MAGIC, bundle.MAGIC, ccob.MAGIC, cuda.MAGIC)  # of the files that are not ELF

_CUDA_SECTIONS = (".nv_fatbin", "__nv_relfatbin")
_CODE_OBJECT_MAGIC = b"\x7fELF\x02\x01\x01\x40"
_EMBEDDED_MAGICS = (bundle.MAGIC, ccob.MAGIC, _CODE_OBJECT_MAGIC)


class Remains:
    """The bytes that stay, by their kind and by the option that would remove them."""

    def __init__(self) -> None:
        self._sizes: dict[tuple[str, str | None], Counter[str]] = {}

    def add(self, kind: str, path: str, size: int, option: str | None = None) -> None:
        if size:
            self._sizes.setdefault((kind, option), Counter())[path] += size

    def largest_first(self) -> tuple[Remainder, ...]:
        remainders = [
            Remainder(kind, sum(sizes.values()), tuple(dict(sizes.most_common())), option)
            for (kind, option), sizes in self._sizes.items()
        ]
        return tuple(sorted(remainders, key=lambda remainder: -remainder.size))


class UnprunableCode:
    """Looks into the files whose device code prune has no safe way to remove."""

    def __init__(self, needs: KeptGpus, remains: Remains) -> None:
        self._needs, self._remains = needs, remains
        self.served: set[str] = set()  # the kept GPUs that these files have code for
        self.built: set[str] = set()
        self._bare_objects: dict[str, tuple[str, int]] = {}  # of other GPUs: its tree and its size
        self._served_folders: set[str] = set()  # that hold a bare object for a kept GPU

    def add_file(self, path: str, tree: str, region: Region) -> None:
        """Measure one file of a tree. Damage is no error, since the file is not changed."""
        with suppress(KpackError):
            head = region.peek(HEAD_SIZE)
            if target := payload_target(head):
                self._add_bare_object(path, tree, target, region.size)
            elif head.startswith(cuda.MAGIC):
                self._remains.add(CUDA, path, region.size)
            elif head.startswith(ar.MAGIC):
                for _, member in ar.members(region):
                    if is_elf(member.peek(16)):
                        self._add_elf(path, Image.parse(member))
            elif is_elf(head):
                self._add_elf(path, Image.parse(region))
            else:
                self._remains.add(STAND_ALONE, path, self._spare_size_within(region))

    def finish(self) -> None:
        """Add the bare code objects, each with the pattern that would remove it."""
        for path, (tree, size) in self._bare_objects.items():
            named = named_set(tree, os.path.relpath(path, tree))
            option = None
            if named and named.folder in self._served_folders:
                pattern = _pattern_for(path, named.folder, tree)
                option = f"--loose-pattern {shlex.quote(pattern)}"
            self._remains.add(BARE_OBJECTS, path, size, option)

    def _add_bare_object(self, path: str, tree: str, target: Target, size: int) -> None:
        if not self._take([target]):
            self._bare_objects[path] = tree, size
        elif named := named_set(tree, os.path.relpath(path, tree)):
            self._served_folders.add(named.folder)

    def _add_elf(self, path: str, image: Image) -> None:
        if image.header.e_machine == c.EM_CUDA:
            self._remains.add(CUDA, path, image.region.size)
            return
        kind = OTHER_SECTIONS if image.is_host_binary else STATIC_LIBRARIES
        for section in image.sections:
            header = section.header
            is_text = header.sh_flags & c.SHF_EXECINSTR
            if section.name in _CUDA_SECTIONS:
                self._remains.add(CUDA, path, header.file_size)
            elif section.name.startswith(bundle.MAGIC.decode()):  # -fgpu-rdc: one for each entry
                entry = bundle.Entry(section.name.removeprefix(bundle.MAGIC.decode()), 0, 0)
                if entry.target and not self._take([entry.target]):
                    self._remains.add(kind, path, header.file_size)
            elif section.name == FATBIN_SECTION and image.is_host_binary:
                continue  # the survey reads this one
            elif header.is_alloc and header.sh_type == c.SHT_PROGBITS and not is_text:
                self._remains.add(kind, path, self._spare_size_within(image.content(section)))

    def _spare_size_within(self, region: Region) -> int:
        """Add up other GPUs' code in the bundles and code objects that lie anywhere in `region`."""
        spare_size, end = 0, 0
        for offset in _offsets_of_magics(region):
            if offset >= end:
                with suppress(KpackError):  # these few bytes can also occur by chance
                    size, spare = self._measure(region.sub(offset))
                    end, spare_size = offset + size, spare_size + spare
        return spare_size

    def _measure(self, rest: Region) -> tuple[int, int]:
        """Return the size of what starts `rest`, and how much of that is for other GPUs."""
        if target := payload_target(rest.peek(HEAD_SIZE)):
            header = Image.parse(rest).header
            size = header.e_shoff + header.e_shnum * header.e_shentsize  # that table comes last
            return size, 0 if self._take([target]) else size
        table = bundle.read_table(rest, 0, bundle.envelope_of(rest))
        code = code_entries(table)
        taken = self._take(code.values())
        spare = [entry for entry, target in code.items() if target not in taken]
        return table.size, min(table.stored_size(spare), table.size)

    def _take(self, targets: Iterable[Target]) -> set[Target]:
        """Return those of one container's targets that a kept GPU may take, and note them."""
        present = set(targets)
        taken = self._needs.fat_targets(present)
        self.built.update(target.processor for target in present)
        self.served.update(gpu for gpu in taken if taken[gpu])
        return set().union(*taken.values())


def code_entries(table: bundle.Bundle) -> dict[bundle.Entry, Target]:
    """Return the entries that hold code for an AMD GPU, each with its target."""
    entries = (entry for entry in table.entries if entry.size and not is_stub(entry.size))
    return {entry: target for entry in entries if (target := entry.target)}


def _offsets_of_magics(region: Region) -> Iterator[int]:
    for start in range(0, region.size, CHUNK):
        chunk = region.peek(CHUNK + len(bundle.MAGIC), start)
        offsets = []
        for magic in _EMBEDDED_MAGICS:
            offset = chunk.find(magic)
            while 0 <= offset < CHUNK:
                offsets.append(start + offset)
                offset = chunk.find(magic, offset + 1)
        yield from sorted(offsets)


def _pattern_for(path: str, folder: str, tree: str) -> str:
    """Return a loose pattern for the files in `folder` that are named like `path`.

    hsa/gfx90a/k.co gives hsa/gfx*, and hsa/k_gfx90a.co gives hsa/*.co.
    """
    first, _, below = os.path.relpath(path, folder).partition("/")
    if below:
        names = first[: first.index("gfx")] + "gfx*"
    else:
        ending = os.path.splitext(first)[1]
        names = f"*{glob.escape(ending)}" if ending and "gfx" not in ending else "*gfx*"
    return f"{glob.escape(folder.removeprefix(tree).strip('/'))}/{names}"
