"""The GPUs that `doctor` answers for: those that the user names, or those that a binary would see.

Runtimes differ in which GPUs they know and which variables they read, and a wheel may bring its
own. So each binary is judged for the GPUs that its runtime would show it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpack_pkg.base.errors import KpackError, blame, shown
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.commands.doctor.diagnosis import Diagnosis, Status
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.libraries import Finder, Links
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu import topology
from kpack_pkg.gpu.targets import NUMBER, Target

_PROCESSOR = re.compile(rf"gfx{NUMBER}(?:-strict)?(?=[:\0])".encode())
_KNOWN_TO_ALL = {"gfx900", "gfx906", "gfx908", "gfx90a", "gfx1030"}


class CheckedGpu(NamedTuple):
    name: Target  # as the report has it
    target: Target  # with all the features that we can tell
    runtime_fault: str | None = None  # why the runtime cannot use it at all


class GpusToCheck:
    def __init__(self, named: Sequence[Target], reporter: Reporter) -> None:
        """With none named, raise unless programs can use one of this machine's."""
        self._named, self._reporter = named, reporter
        self._runtimes: dict[tuple[str, ...], topology.Runtime] = {}  # by their libraries
        self._checked: dict[topology.Runtime, list[CheckedGpu]] = {}
        self._visible: dict[topology.Gpu, None] = {}  # to any runtime
        self._fatal: set[str] = set()  # the processors on which some runtime aborts
        self._said: set[str] = set()
        # The processors whose code is not spare.
        self.kept = list(dict.fromkeys(gpu.processor for gpu in named))
        if not named:
            with blame("doctor", "or name a processor with --gpu"):
                topology.visible_gpus(Reporter())
                if missing_permission := topology.find_missing_permission():
                    raise KpackError(missing_permission)
            self.kept = topology.processors(Reporter())

    def for_binary(
        self, finder: Finder, path: str, links: Links, version: tuple[int, int] | None
    ) -> list[CheckedGpu]:
        """List the GPUs to judge a binary for. `version` is that of the HIP runtime it loads."""
        if self._named:
            return [CheckedGpu(gpu, gpu) for gpu in self._named]
        libraries = find_runtime(finder, path, links)
        if libraries not in self._runtimes:
            self._runtimes[libraries] = inspect_runtime(libraries, version)
        return self._for_runtime(self._runtimes[libraries], libraries[0] if libraries else "HIP")

    def names(self) -> list[Target]:
        """List the GPUs that any binary was judged for, or else those of any program."""
        if not self._named and not self._checked:
            self._for_runtime(topology.NEWEST, "HIP")
        checked = (gpu.name for gpus in self._checked.values() for gpu in gpus)
        return list(dict.fromkeys([*self._named, *checked]))

    def advise_hiding(self, results: Sequence[Diagnosis]) -> Iterator[str]:
        """Say how to hide a GPU that has no code, since it can make a library fail on all."""
        hopeless = (Status.NOT_BUILT, Status.LEFT_OUT)
        unserved = self._fatal | {result.gpu for result in results if result.status in hopeless}
        # One GPU may have two names, if only some runtimes read its override.
        to_hide = {gpu.node for gpu in self._visible if gpu.processor in unserved}
        others = [gpu for gpu in self._visible if gpu.node not in to_hide]
        if unserved and others:
            yield (
                f"if you do not use the {' or the '.join(sorted(unserved))}, hide it from "
                f"programs, which may else fail on every GPU: "
                f"{topology.advise_showing_only(others)}"
            )

    def _for_runtime(self, runtime: topology.Runtime, library: str) -> list[CheckedGpu]:
        if runtime not in self._checked:
            reporter = _RuntimeReporter(self._reporter, library, self._said)
            self._checked[runtime] = self._look_through(runtime, shown(library), reporter)
        return self._checked[runtime]

    def _look_through(
        self, runtime: topology.Runtime, library: str, reporter: Reporter
    ) -> list[CheckedGpu]:
        try:
            visible = topology.visible_gpus(reporter, runtime)
        except KpackError as error:  # a newer runtime would have shown some
            lost = topology.visible_gpus(Reporter()).gpus
            return [_checked(gpu, f"with {library}, {error}") for gpu in lost]
        self._visible.update(dict.fromkeys(visible.gpus))
        checked = [_checked(gpu) for gpu in visible.gpus]
        for gpu in [*visible.unknown_to_hsa, *visible.unknown_to_hip]:
            if gpu in visible.unknown_to_hip and (5, 2) < runtime.version < (6, 0):
                self._fatal.add(gpu.processor)
                checked.append(_checked(gpu, f"{library} does not know this GPU, and may crash"))
            elif not visible.gpus:
                checked.append(_checked(gpu, f"{library} does not know this GPU"))
            else:
                reporter.warn(f"it does not know the {gpu.processor}, so programs do not see that")
        return list(dict.fromkeys(checked))


def _checked(gpu: topology.Gpu, runtime_fault: str | None = None) -> CheckedGpu:
    return CheckedGpu(Target(gpu.processor), gpu.target, runtime_fault)


class _RuntimeReporter(Reporter):
    """Names the runtime in warnings, and makes each note once however many runtimes share it."""

    def __init__(self, reporter: Reporter, library: str, said: set[str]) -> None:
        self._reporter, self._library, self._said = reporter, library, said

    def warn(self, message: str) -> None:
        self._reporter.warn(f"{shown(self._library)}: {message}")

    def note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._reporter.note(message)


def find_runtime(finder: Finder, path: str, links: Links) -> tuple[str, ...]:
    """Return the HIP library that a binary loads, followed by those of HSA, or else nothing."""
    loaded = [library.path for library in finder.closure(path, links) if library.path]
    hip = [file for file in loaded if os.path.basename(file).startswith("libamdhip64")]
    if not hip:
        return ()
    hsa = [file for file in loaded if os.path.basename(file).startswith(("libhsa-", "libhsakmt"))]
    return (hip[0], *hsa)


def inspect_runtime(libraries: Sequence[str], version: tuple[int, int] | None) -> topology.Runtime:
    """Tell how a runtime finds GPUs from the strings in its HIP library, and then in HSA's."""
    runtime = topology.NEWEST
    if version:
        runtime = runtime._replace(version=version, reads_node_override=version >= (6, 2))
    if not libraries:
        return runtime
    hip_strings, *more = map(_read_strings, libraries)
    hsa_strings = b"".join(more)
    runtime = runtime._replace(hip_processors=_known_processors(hip_strings))
    if hsa_processors := _known_processors(hsa_strings):
        refuses_old = b"deprecated doorbell type" in hsa_strings
        runtime = runtime._replace(
            hsa_processors=hsa_processors,
            reads_node_override=f"{topology.OVERRIDE}_%d".encode() in hsa_strings,
            takes_old_doorbells=not refuses_old,
            fails_on_old_doorbells=refuses_old and b"Skipping unsupported GPU" not in hsa_strings,
        )
    return runtime


def _read_strings(path: str) -> bytes:
    image = Image.parse(open_region(path))
    section = image.find(".rodata")
    return image.content(section).read() if section else b""


def _known_processors(strings: bytes) -> frozenset[str] | None:
    """Return the processors that a library names, or None if it seems to hold no table of them."""
    names = frozenset(name.decode() for name in _PROCESSOR.findall(strings))
    return names if names >= _KNOWN_TO_ALL else None
