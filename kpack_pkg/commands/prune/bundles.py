"""Write a binary again, with smaller bundles in the place of its old ones.

A bundle keeps every entry, under the same id and in the same order. Only the code behind the
unwanted ones becomes a stub. A runtime chooses by those ids, so it makes the choice that it made
before, whatever its rules are.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Callable, NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.parallel import thread_map
from kpack_pkg.commands.prune.survey import Prunable
from kpack_pkg.device_code.stripping import strip_object
from kpack_pkg.elf.check import refuse_faults
from kpack_pkg.elf.constants import align_up
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.rewrite import Rewrite
from kpack_pkg.formats.bundle import Bundle, Entry, bundle_pieces
from kpack_pkg.fs.region import Region, write_at
from kpack_pkg.hip.fat import read_fat_code
from kpack_pkg.hip.rewrite import plan_smaller_bundles
from kpack_pkg.hip.stub import LARGEST_STUB, stub_for
from kpack_pkg.hip.wrappers import find_wrappers
from kpack_pkg.settings import Settings

_PAGE = 4096
_ENDS = 256
_IN_MEMORY = 4 * limits.MIB

Ends = tuple[str, int, bytes, bytes]  # an entry's id, its size, and its first and last bytes


class _NewBundle(NamedTuple):
    pieces: Sequence[Region]
    entries: list[Ends]
    kept_whole: list[str]
    is_made: bool = False  # else its pieces are small, or lie in the old file


class Pruner:
    """For one binary. Bundles that have to be made wait in one temporary file."""

    def __init__(self, binary: Prunable, settings: Settings, spill_folder: str | None) -> None:
        self._binary, self._settings, self._spill_folder = binary, settings, spill_folder
        self.image = Image.parse(binary.file.open())
        self._code = self.image.content(self.image.sections[binary.section])
        self._entries: dict[int, list[Ends]] = {}  # by the bundle's old offset
        self.kept_whole: list[str] = []
        self.is_smaller = False

    def plan(self, advance: Callable[[int], None]) -> Rewrite:
        bundles, pieces, places, end = self._binary.bundles, [], {}, 0
        spool, spooled = None, 0
        results = thread_map(self._rebuilt, self._expanded(), self._settings.workers, _held)
        with closing(results):
            for bundle, new in zip(bundles, results):
                own = list(new.pieces)
                size = sum(piece.size for piece in own)
                if new.is_made:
                    spool = spool or tempfile.TemporaryFile(dir=self._spill_folder)  # noqa: SIM115
                    write_at(spool.fileno(), spooled, _chunks(own))
                    own, spooled = [Region(spool.fileno(), spooled, size, spool)], spooled + size
                start = align_up(end, math.gcd(bundle.offset, _PAGE))
                pieces += [Region.of(bytes(start - end)), *own]
                end, places[bundle.offset] = start + size, range(start, start + size)
                self._entries[bundle.offset] = new.entries
                self.kept_whole += new.kept_whole
                self.is_smaller = self.is_smaller or size < bundle.size
                advance(bundle.size)
        return plan_smaller_bundles(self.image, pieces, places)

    def _expanded(self) -> Iterator[tuple[Bundle, Region]]:
        """On one thread, so that few compressed bundles are in memory at a time."""
        for bundle in self._binary.bundles:
            yield bundle, bundle.raw(self._code, self._spill_folder, _IN_MEMORY)

    def _rebuilt(self, item: tuple[Bundle, Region]) -> _NewBundle:
        (bundle, raw), strips = item, self._settings.device_debug == "drop"
        unwanted = self._binary.unwanted[bundle.offset]
        contents: dict[tuple[int, int, bool], Region] = {}  # entries may share their bytes
        entries: list[tuple[str, Region]] = []
        kept_whole: list[str] = []
        for entry in bundle.entries:
            place = entry.offset, entry.size, entry in unwanted
            if place not in contents:
                content = _content(raw, entry)
                if entry in unwanted:
                    content = Region.of(stub_for(content.peek(64)))
                elif strips and entry.target and entry.size > LARGEST_STUB:
                    content, reason = strip_object(content, self._spill_folder)
                    kept_whole += filter(None, [reason])
                contents[place] = content
            entries.append((entry.id, contents[place]))
        alignment = math.gcd(_PAGE, *(entry.offset for entry in bundle.entries if entry.size))
        pieces = bundle_pieces(entries, alignment, unaligned_up_to=LARGEST_STUB)
        is_changed = any(new.size != old.size for (_, new), old in zip(entries, bundle.entries))
        if bundle.envelope and is_changed:
            pieces = bundle.envelope.around(pieces, self._settings.level, self._spill_folder)
        if is_changed and sum(piece.size for piece in pieces) < bundle.size:
            ends = [_ends(name, content) for name, content in entries]
            return _NewBundle(pieces, ends, kept_whole, strips or bundle.envelope is not None)
        old = [_ends(entry.id, _content(raw, entry)) for entry in bundle.entries]
        return _NewBundle([self._code.sub(bundle.offset, bundle.size)], old, kept_whole)

    def check(self, after: Image) -> None:
        """The ELF check has compared every byte with our pieces. Now read it as a runtime would."""
        old = read_fat_code(self.image, find_wrappers(self.image)).bundles
        new = read_fat_code(after, find_wrappers(after))
        if len(old) != len(new.bundles):
            refuse_faults(["its wrappers are not the ones that it had"])
        for was, now in dict.fromkeys(zip(old, new.bundles)):
            raw = now.raw(after.region.sub(new.start), self._spill_folder, _IN_MEMORY)
            if [_ends(e.id, _content(raw, e)) for e in now.entries] != self._entries[was.offset]:
                refuse_faults(["a wrapper does not lead to the code that was planned for it"])


def _held(item: tuple[Bundle, Region]) -> int:
    return min(item[1].size, 2 * _IN_MEMORY)


def _content(raw: Region, entry: Entry) -> Region:
    return raw.sub(entry.offset if entry.size else 0, entry.size)


def _ends(name: str, content: Region) -> Ends:
    return (
        name,
        content.size,
        content.peek(_ENDS),
        content.peek(_ENDS, max(content.size - _ENDS, 0)),
    )


def _chunks(pieces: Sequence[Region]) -> Iterator[bytes]:
    return (chunk for piece in pieces for chunk in piece.chunks())
