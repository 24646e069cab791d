"""Ask debian/rules which GPU targets it builds for.

make prints the commands that would configure and build the source, without running them. In

    dh_auto_configure -- -DBUILD_TESTS=ON -DGPU_TARGETS="$(rocm-target-arch --sep ';')"

the last word sets a variable whose name speaks of GPU targets, so the shell expands that word,
and the result is the list. If no command has one, the variables that the rules export are
searched in the same way. Where the rules leave room for doubt, the answer says so.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError, UsageError, shown
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu.targets import parse_processors, sort_names

RULES = "debian/rules"
_LISTER, _FIXED_LIST = "rocm-target-arch", "ROCM_TARGET_ARCH_FIXED"  # Debian's own list
_ASKING = "KPACK_ASKING_RULES"  # the rules may call us, and that call must not ask them again
_GOALS = [
    "build-arch",
    "binary-arch",
    *(
        f"{hook}_dh_auto_{step}{ending}"
        for step in ("configure", "build", "install")
        for hook in ("execute_before", "override", "execute_after")
        for ending in ("", "-arch")
    ),
]

# GPU_TARGETS, CMAKE_HIP_ARCHITECTURES:STRING, PYTORCH_ROCM_ARCH, --offload-arch, and their like.
_NAME = (
    r"(?<![\w-])(?![\w-]*test)[\w-]*?(?:gpu|rocm|hip|gfx|offload)[\w-]*?[_-]"
    r"(?:targets?|archs?|arches|architectures?)(?::\w+)?"
)
_SETTING = re.compile(rf"""({_NAME})=["']?([^\s"']*(?:\s+gfx[^\s"']*)*)""", re.IGNORECASE)
_PROCESSOR = re.compile(r"gfx[0-9][0-9a-f]{2,3}(?![0-9a-z])|gfx[0-9-]+generic", re.IGNORECASE)
_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`"
_SHELL_WORD = re.compile(
    rf"""(?:{_SUBSTITUTION}|"(?:{_SUBSTITUTION}|\\.|[^"\\])*"|'[^']*'|\\.|[^\s;&|()"'`\\])+"""
)


class Targets(NamedTuple):
    processors: tuple[str, ...]
    doubt: str = ""  # why the list is only a guess, or why there is none


def build_targets() -> Targets:
    """Return the processors that debian/rules builds for, or else the best guess."""
    try:
        return _ask_rules()
    except KpackError as error:
        return Targets(_distribution_list(os.environ), doubt=str(error))


def _ask_rules() -> Targets:
    if _ASKING in os.environ:
        raise KpackError("it calls this command itself")
    if not os.path.isfile(RULES):
        raise KpackError("that file is missing")
    text = open_region(RULES).read().decode("utf-8", "surrogateescape")
    environment, exported = _environment_of_rules()
    commands = _dry_run(text, environment)

    lists = _lists_in_commands(commands, environment)
    lists = lists or {_list_in([f"{name}={value}"]) for name, value in exported.items()} - {()}
    if len(lists) == 1:
        return Targets(lists.pop())
    if lists:
        union = sort_names(name for processors in lists for name in processors)
        return Targets(union, "it gives different lists in different places")

    # No setting that we know holds the list, but the rules may still hand on Debian's.
    usual = _distribution_list(environment)
    code = re.sub(r"#.*", "", text)
    if _FIXED_LIST in exported and usual:
        return Targets(usual)
    mentioned = sort_names(_PROCESSOR.findall(commands.lower()))
    if mentioned and mentioned != usual:
        return Targets(mentioned, f"it names {', '.join(mentioned)} in no setting that we know")
    if _LISTER not in code + commands:
        return Targets(usual, "it sets no list, so the source's own default applies")
    if not usual:
        return Targets((), f"it calls {_LISTER}, which gives no list; install pkg-rocm-tools")
    if not mentioned and _PROCESSOR.search(code):
        return Targets(usual, f"it calls {_LISTER}, but may change that list")
    return Targets(usual)


def _environment_of_rules() -> tuple[dict[str, str], dict[str, str]]:
    """Return the environment in which dh runs the override targets, and the rules' part of it."""
    ours = {"MAKEFLAGS": "", _ASKING: "1"}
    goal = "--eval=kpack-environment: ; @env -0", "kpack-environment"
    printed = programs.output(
        "dpkg-architecture", "--command", *_make_command(RULES), *goal, env=ours
    )
    pairs = (entry.partition("=") for entry in printed.split("\0") if entry)
    # A $(info) in the rules prints its lines before the first name.
    environment = {name.rpartition("\n")[2]: value for name, _, value in pairs}
    exported = {name: text for name, text in environment.items() if os.environ.get(name) != text}
    return {**environment, **ours}, exported


def _make_command(rules: str) -> list[str]:
    return ["make", "--silent", "--no-builtin-rules", "--no-print-directory", "--file", rules]


def _dry_run(rules_text: str, environment: Mapping[str, str]) -> str:
    """Return the commands of the targets that configure and build."""
    # Even a dry run would run a line that has $(MAKE) or starts with "+", so make reads a copy.
    harmless = re.sub(r"\$[({]MAKE[)}]", "make", rules_text)
    harmless = re.sub(r"(?m)(^\t|;)([@\s-]*)\+", r"\1\2", harmless)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as copy:
        copy.write(harmless)
        copy.flush()
        command = _make_command(RULES if harmless == rules_text else copy.name)
        # The rules need not have every goal, so a failure says nothing.
        options = "--dry-run", "--keep-going"
        return programs.output(*command, *options, *_GOALS, env=environment, may_fail=True)


def _lists_in_commands(commands: str, environment: Mapping[str, str]) -> set[tuple[str, ...]]:
    lists = set()
    for line in commands.replace("\\\n", " ").splitlines():
        if not line.lstrip().startswith("#"):
            words = filter(_SETTING.search, _SHELL_WORD.findall(line))
            lists.add(_list_in(_expand(word, environment) for word in words))
    return lists - {()}


def _expand(word: str, environment: Mapping[str, str]) -> str:
    done = programs.run("sh", "-uc", f"printf '%s ' {word}", env=environment)
    if done.returncode or done.stderr:
        raise KpackError(f"only the build can expand {shown(word)}")
    return done.stdout


def _list_in(words: Iterable[str]) -> tuple[str, ...]:
    """Return the processors that the settings among one command's words name."""
    values: dict[str, str] = {}
    for word in words:
        for name, value in _SETTING.findall(word):
            # The compiler's options add up. Any other setting replaces its earlier value.
            earlier = values.get(name, "") if name in ("--offload-arch", "--amdgpu-target") else ""
            values[name] = f"{earlier} {value}"
    processors: list[str] = []
    for name, value in values.items():
        try:
            listed = parse_processors(value)
        except UsageError:
            raise KpackError(f"it sets {name} to {value.strip()!r}, which is no list") from None
        if not listed:
            hint = "" if shutil.which(_LISTER) else f"; is {_LISTER} (pkg-rocm-tools) missing?"
            raise KpackError(f"it leaves {name} empty{hint}")
        processors += listed
    return sort_names(processors)


def _distribution_list(environment: Mapping[str, str]) -> tuple[str, ...]:
    """Return what rocm-target-arch prints, or nothing if it is missing or fails."""
    try:
        fixed = environment.get(_FIXED_LIST)
        return parse_processors(fixed or programs.output(_LISTER, env=environment))
    except KpackError:
        return ()
