"""The runtime guard: can the libamdhip64 that a binary links to load archives?"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.elf import constants as c
from kpack_pkg.elf.image import Image
from kpack_pkg.errors import KpackError, shown
from kpack_pkg.fs.region import open_region

# A capable runtime links to the loader, opens it by name, or has it built in.
_SIGNS = (b"librocm_kpack", b"kpack_load_code_object", b"ROCM_KPACK_PATH")
_DEFAULT_FOLDERS = ("/usr/lib64", "/lib64", "/usr/lib", "/lib", "/opt/rocm/lib")


class RuntimeLink(NamedTuple):
    soname: str | None
    rpath: tuple[str, ...]  # searched before LD_LIBRARY_PATH
    runpath: tuple[str, ...]  # and after it
    machine: int


def runtime_link(image: Image) -> RuntimeLink:
    needed = (n for n in image.dynamic_strings(c.DT_NEEDED) if "libamdhip64.so" in n)
    rpath, runpath = (
        tuple(":".join(image.dynamic_strings(tag)).split(":")) for tag in (c.DT_RPATH, c.DT_RUNPATH)
    )
    return RuntimeLink(
        next(needed, None), () if any(runpath) else rpath, runpath, image.header.e_machine
    )


class Verdict(NamedTuple):
    """Each is a message about the first binary that it is true of."""

    incapable: str | None
    unknown: str | None


def inspect_runtimes(tree: str, binaries: Iterable[tuple[str, RuntimeLink]]) -> Verdict:
    incapable = unknown = None
    seen = set()
    for path, link in binaries:
        origin = os.path.dirname(os.path.join(tree, path))
        if (origin, link) in seen:
            continue
        seen.add((origin, link))
        found = _find(tree, origin, link)
        if found is None:
            unknown = unknown or (
                f"{shown(path)}: found no {shown(link.soname or 'libamdhip64')} to inspect; "
                "the binary will need a HIP runtime that can load kpack archives"
            )
        elif not _can_load(found[1]):
            incapable = incapable or (
                f"{shown(path)} links to {shown(found[0])}, which cannot load kpack archives, "
                "so with that runtime it would find no GPU code"
            )
    return Verdict(incapable, unknown)


def _find(tree: str, origin: str, link: RuntimeLink) -> tuple[str, Image] | None:
    if link.soname is None:
        return None
    system = [*_configured("/etc/ld.so.conf"), *_DEFAULT_FOLDERS]
    folders = [*link.rpath, *os.environ.get("LD_LIBRARY_PATH", "").split(":"), *link.runpath]
    for folder in filter(None, folders + system):
        folder = re.sub(r"\$ORIGIN\b|\$\{ORIGIN\}", lambda _: origin, folder)
        path = os.path.join(folder, link.soname)
        for candidate in (os.path.join(tree, path.lstrip("/")), path):  # the tree may bring one
            try:
                image = Image.parse(open_region(candidate))
            except (OSError, KpackError):
                continue
            if image.header.e_machine == link.machine:
                return os.path.normpath(candidate), image
    return None


def _configured(conf: str, above: Sequence[str] = ()) -> Iterator[str]:
    from glob import glob

    try:
        with open(conf, errors="surrogateescape") as file:
            lines = [line.partition("#")[0].split() for line in file]
    except OSError:
        return
    for words in lines:
        if words[:1] != ["include"]:
            yield from words
        elif conf not in above:
            for pattern in words[1:]:
                for included in sorted(glob(os.path.join(os.path.dirname(conf), pattern))):
                    yield from _configured(included, (*above, conf))


def _can_load(image: Image) -> bool:
    strings = [image.content(s) for s in image.sections if s.name in (".dynstr", ".rodata")]
    return any(region.contains(sign) for region in strings or [image.region] for sign in _SIGNS)
