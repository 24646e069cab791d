"""Write a binary again, with smaller bundles in the place of its old ones.

A bundle keeps every entry, under the same id and in the same order. Only the code behind the
unwanted ones becomes a stub. A runtime chooses by those ids, so it makes the choice that it made
before, whatever its rules are. Pruned for gfx1100:

    host (empty), gfx90a (8 MB), gfx1100 (7 MB)  ->  host (empty), gfx90a (stub), gfx1100 (7 MB)
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from typing import IO, Callable, NamedTuple

from kpack_pkg.base.errors import KpackError, UnsupportedError
from kpack_pkg.base.parallel import MemoryBudget, thread_map
from kpack_pkg.commands.prune.survey import Prunable
from kpack_pkg.device_code.stripping import strip_object
from kpack_pkg.elf.check import refuse_faults
from kpack_pkg.elf.constants import align_up
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.rewrite import Rewrite
from kpack_pkg.elf.strip import debug_size
from kpack_pkg.formats.amdgpu_target import HEAD_SIZE
from kpack_pkg.formats.bundle import Bundle, Entry, bundle_pieces
from kpack_pkg.fs.region import Region, write_at
from kpack_pkg.hip import stub
from kpack_pkg.hip.fat import read_fat_code
from kpack_pkg.hip.rewrite import plan_smaller_bundles
from kpack_pkg.hip.wrappers import find_wrappers
from kpack_pkg.settings import Settings

MANAGED_REASON = (
    "its __managed__ variables need their code on every GPU of the machine, even an unused one"
)
_PAGE = 4096
_SAMPLE_SIZE = 256


class _Fingerprint(NamedTuple):
    """Enough of an entry to tell that a wrapper leads to it."""

    id: str
    size: int
    first_bytes: bytes
    last_bytes: bytes


class _NewBundle(NamedTuple):
    pieces: Sequence[Region]
    fingerprints: list[_Fingerprint]
    unstripped: list[str]  # the reason for each object that keeps its debug information
    managed_size: int
    debug_size: int
    holds_memory: bool  # else its pieces are small, or lie in the old file


class Pruner:
    """Prunes one binary: call `plan`, write the result, and `check` that."""

    def __init__(self, binary: Prunable, settings: Settings, spill_folder: str | None) -> None:
        self._binary, self._settings, self._spill_folder = binary, settings, spill_folder
        self.image = Image.parse(binary.file.open())
        self._code = self.image.content(self.image.sections[binary.section])
        self._may_have_managed_variables = stub.may_have_managed_variables(self.image)
        self._budget = MemoryBudget(settings.workers)
        self._spool: IO[bytes] | None = None  # new bundles wait in this temporary file
        self._spool_size = 0
        self._fingerprints: dict[int, list[_Fingerprint]] = {}  # by the bundle's old offset
        # `plan` fills these in.
        self.kept_whole: list[str] = []  # why each object that could not be stripped was not
        self.managed_size = 0  # of the other GPUs' code that stays, for MANAGED_REASON
        self.debug_size = 0  # of the debug information that stays

    def plan(self, advance: Callable[[int], None]) -> Rewrite | None:
        """Make the new bundles and lay the binary out, or return None if no bundle shrinks.

        `advance` is called with the size of each old bundle when that is done.
        """
        bundles = self._binary.bundles
        pieces: list[Region] = []
        places: dict[int, range] = {}  # a bundle's old offset -> its new extent
        end, is_smaller = 0, False
        with closing(thread_map(self._prune_bundle, bundles, self._settings.workers)) as results:
            for old, new in zip(bundles, results):
                size = _total_size(new.pieces)
                start = align_up(end, math.gcd(old.offset, _PAGE))
                pieces.append(Region.of(bytes(start - end)))
                pieces += [self._move_to_spool(new.pieces)] if new.holds_memory else new.pieces
                end = start + size
                places[old.offset] = range(start, end)
                self._fingerprints[old.offset] = new.fingerprints
                self.kept_whole += new.unstripped
                self.managed_size += new.managed_size
                self.debug_size += new.debug_size
                is_smaller = is_smaller or size < old.size
                advance(old.size)
        if is_smaller:
            return plan_smaller_bundles(self.image, pieces, places)
        if self.managed_size:
            raise UnsupportedError(MANAGED_REASON)
        return None

    def check(self, after: Image) -> None:
        """Read the new binary as a runtime would, and see that each wrapper finds its code.

        The ELF check has already compared every byte with our pieces.
        """
        old_bundles = read_fat_code(self.image, find_wrappers(self.image)).bundles
        new = read_fat_code(after, find_wrappers(after))
        if len(old_bundles) != len(new.bundles):
            refuse_faults(["its wrappers are not the ones that it had"])

        def check_bundle(pair: tuple[Bundle, Bundle]) -> None:
            was, now = pair
            with self._budget.reserve(now.memory_to_expand):
                fingerprints = _fingerprints(
                    _contents(now, now.raw(after.region.sub(new.start), self._spill_folder))
                )
            if fingerprints != self._fingerprints[was.offset]:
                refuse_faults(["a wrapper does not lead to the code that was planned for it"])

        pairs = dict.fromkeys(zip(old_bundles, new.bundles))
        for _ in thread_map(check_bundle, pairs, self._settings.workers):
            pass

    def _prune_bundle(self, bundle: Bundle) -> _NewBundle:
        with self._budget.reserve(bundle.memory_to_expand):
            return self._rebuild(bundle, bundle.raw(self._code, self._spill_folder))

    def _rebuild(self, bundle: Bundle, raw: Region) -> _NewBundle:
        """Make one bundle smaller. If it cannot be, the result is the old one."""
        unwanted: Collection[Entry] = self._binary.unwanted[bundle.offset]
        managed_size = 0
        if unwanted and self._may_have_managed_variables and stub.has_managed_variables(raw):
            managed_size = bundle.stored_size(unwanted)
            unwanted = ()
        contents, unstripped = self._new_contents(bundle, raw, unwanted)
        pieces = self._pack_if_smaller(bundle, contents)
        holds_memory = bool(pieces) and (self._strips or bundle.envelope is not None)
        if not pieces:
            pieces, contents = [self._code.sub(bundle.offset, bundle.size)], _contents(bundle, raw)
        return _NewBundle(
            pieces=pieces,
            fingerprints=_fingerprints(contents),
            unstripped=unstripped,
            managed_size=managed_size,
            debug_size=_debug_size([content for _, content in contents], _total_size(pieces)),
            holds_memory=holds_memory,
        )

    def _pack_if_smaller(self, old: Bundle, contents: list[tuple[str, Region]]) -> list[Region]:
        """Return the pieces of a bundle in the old one's format, or none if that saves nothing."""
        if all(new.size == entry.size for (_, new), entry in zip(contents, old.entries)):
            return []
        alignment = math.gcd(_PAGE, *(entry.offset for entry in old.entries if entry.size))
        pieces = bundle_pieces(contents, alignment, unaligned_up_to=stub.STUB_SIZE)
        if old.envelope:
            pieces = old.envelope.wrap(pieces, self._settings.level, self._spill_folder)
        return pieces if _total_size(pieces) < old.size else []

    @property
    def _strips(self) -> bool:
        return self._settings.device_debug == "drop"

    def _new_contents(
        self, bundle: Bundle, raw: Region, unwanted: Collection[Entry]
    ) -> tuple[list[tuple[str, Region]], list[str]]:
        """Return each entry's id and new content, and why any could not be stripped."""
        made: dict[tuple[int, int, bool], Region] = {}  # entries may share their bytes
        contents, unstripped = [], []
        for entry in bundle.entries:
            place = entry.offset, entry.size, entry in unwanted
            if place not in made:
                content = _content(entry, raw)
                if entry in unwanted:
                    content = Region.of(stub.stub_for(content.peek(HEAD_SIZE)))
                elif self._strips and entry.target and entry.size > stub.STUB_SIZE:
                    content, reason = strip_object(content, self._spill_folder)
                    if reason:
                        unstripped.append(reason)
                made[place] = content
            contents.append((entry.id, made[place]))
        return contents, unstripped

    def _move_to_spool(self, pieces: Sequence[Region]) -> Region:
        if self._spool is None:
            # It closes with the last region on it.
            self._spool = tempfile.TemporaryFile(dir=self._spill_folder)  # noqa: SIM115
        start = self._spool_size
        chunks = (chunk for piece in pieces for chunk in piece.chunks())
        self._spool_size = write_at(self._spool.fileno(), start, chunks)
        return Region(self._spool.fileno(), start, self._spool_size - start, self._spool)


def _total_size(pieces: Sequence[Region]) -> int:
    return sum(piece.size for piece in pieces)


def _debug_size(objects: Sequence[Region], stored_size: int) -> int:
    """Estimate how much of a bundle's `stored_size` is debug information."""
    distinct = list(dict.fromkeys(objects))
    size = 0
    for code in distinct:
        if code.size > stub.STUB_SIZE:
            with suppress(KpackError):  # it need not be an ELF file
                size += min(debug_size(Image.parse(code)), code.size)
    return size * stored_size // max(_total_size(distinct), stored_size)


def _content(entry: Entry, raw: Region) -> Region:
    """Return an entry's bytes. An empty entry may have any offset."""
    return raw.sub(entry.offset if entry.size else 0, entry.size)


def _contents(bundle: Bundle, raw: Region) -> list[tuple[str, Region]]:
    return [(entry.id, _content(entry, raw)) for entry in bundle.entries]


def _fingerprints(contents: Sequence[tuple[str, Region]]) -> list[_Fingerprint]:
    return [
        _Fingerprint(
            id=name,
            size=content.size,
            first_bytes=content.peek(_SAMPLE_SIZE),
            last_bytes=content.peek(_SAMPLE_SIZE, max(content.size - _SAMPLE_SIZE, 0)),
        )
        for name, content in contents
    ]
