"""Decide what is stripped, and which debug archives keep the originals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kpack_pkg.device_code.contents import ArchiveContents
from kpack_pkg.device_code.sources import Code, ObjectOpener, Source, ToStrip
from kpack_pkg.device_code.stripping import strip_object
from kpack_pkg.gpu.targets import Target
from kpack_pkg.split.examine import FatBinary
from kpack_pkg.split.request import Request
from kpack_pkg.split.survey import Survey


def find_debug(request: Request, survey: Survey) -> Survey:
    """Note which binaries have debug information, since markers are planned before any packing."""
    if request.settings.device_debug != "split":
        return survey
    by_binary = {
        binary.file.path: objects_with_debug(binary, request.cures.exclude) for binary in survey.fat
    }
    return survey._replace(
        with_debug={path: objects for path, objects in by_binary.items() if objects}
    )


def objects_with_debug(binary: FatBinary, cure: str) -> set[Source]:
    """Find enough objects with debug information to show which archives will hold any.

    Wrappers with the same targets go to the same archives, so one object for each of those
    targets will do. That spares expanding every compressed bundle twice.
    """
    examples: dict[tuple[frozenset[Target], Target], Source] = {}
    opener = ObjectOpener(None, cure)
    for objects in binary.code:
        opener.forget()
        for target, source in objects.items():
            kind = frozenset(objects), target
            if kind not in examples:
                original = opener.open(source).region()
                if strip_object(original).region is not original:
                    examples[kind] = ToStrip(source)
    return set(examples.values())


def stored_code(request: Request, binary: FatBinary) -> Iterator[Code]:
    """Yield what the ordinary archives get for each of its wrappers."""
    strips = request.settings.device_debug in ("split", "drop")
    for objects in binary.code:
        yield {target: ToStrip(source) if strips else source for target, source in objects.items()}


def plan_debug_archives(
    survey: Survey, archives: Sequence[ArchiveContents]
) -> list[ArchiveContents]:
    """Plan one for each archive that has stripped code, with the same rows and the originals."""
    originals: dict[Source, Source] = {
        ToStrip(source): source
        for binary in survey.fat
        if binary.file.path in survey.with_debug
        for objects in binary.code
        for source in objects.values()
    }
    differing = {source for examples in survey.with_debug.values() for source in examples}
    for processor, debug in survey.old_debug_archives.items():
        old = survey.old_archives.get(processor)
        for row in debug.archive.rows():
            stored = old and old.archive.get(row.key, row.target)
            # Where stripping took nothing, the two have one size.
            if old and stored and stored.size != row.size:
                originals[old.source(stored)] = debug.source(row)
                differing.add(old.source(stored))
    return [
        contents.with_objects([originals.get(source, source) for source in contents.objects])
        for contents in archives
        if any(source in differing for source in contents.objects)
    ]
