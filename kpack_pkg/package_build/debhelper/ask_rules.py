"""Ask debian/rules which GPU targets it builds for."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from typing import NamedTuple

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError, UsageError, blame
from kpack_pkg.gpu.targets import parse_processors

LISTER = "rocm-target-arch"
_RULES, _FIXED = "debian/rules", "ROCM_TARGET_ARCH_FIXED"
_ASKING = "KPACK_ASKING_RULES"
_FLAG = re.compile(
    r"""-D(?:AMDGPU_TARGETS|GPU_TARGETS|GPU_ARCHS|CMAKE_HIP_ARCHITECTURES)(?::\w+)?="""
    r"""("[^"]*"|'[^']*'|[^\s"']+)"""
)
_ASK = f'kpack-targets: ; @echo "$${_FIXED}"; ! command -v {LISTER} >/dev/null || {LISTER}'


class Targets(NamedTuple):
    processors: tuple[str, ...]
    is_guess: bool  # nothing shows that the build uses this list


def build_targets() -> Targets | None:
    """A list that the rules hand to CMake says most. Next comes what the lister prints in the
    environment that the rules set, which is only a guess unless they use the lister at all.
    """
    if os.path.isfile(_RULES) and shutil.which("make") and _ASKING not in os.environ:
        with suppress(KpackError):  # the rules may include a file that is not installed
            commands = _make("--dry-run", "override_dh_auto_configure")
            if passed := _passed_to_cmake(commands):
                return Targets(passed, is_guess=False)
            fixed, _, listed = _make("--eval", _ASK, "kpack-targets").partition("\n")
            is_used = bool(fixed) or LISTER in commands or _rules_name_lister()
            if processors := parse_processors(listed or fixed):
                return Targets(processors, is_guess=not is_used)
    if not shutil.which(LISTER):
        return None
    with blame(LISTER, "give --arches"):
        return Targets(parse_processors(programs.output(LISTER)), is_guess=True)


def _make(*words: str) -> str:
    # The rules may call us themselves, and that call must not ask them again.
    options = ["--silent", "--no-builtin-rules", "--no-print-directory", "--file", _RULES]
    return programs.output("env", "MAKEFLAGS=", f"{_ASKING}=1", "make", *options, *words)


def _rules_name_lister() -> bool:
    with open(_RULES, encoding="utf-8", errors="replace") as file:
        return any(LISTER in line.partition("#")[0] for line in file)


def _passed_to_cmake(commands: str) -> tuple[str, ...]:
    lists = set()
    for value in _FLAG.findall(commands):
        with suppress(UsageError):  # the shell would still have to expand it
            lists.add(parse_processors(value))
    return lists.pop() if len(lists) == 1 else ()
