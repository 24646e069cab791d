"""Every setting, described once.

Each field of `Settings` is one row of the table. The command line, debian/H.kpack, dh_kpack,
the RPM macros and the Python API all take their names, defaults and checks from these rows.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, fields, replace
from enum import Flag, auto
from typing import Any, Callable, NamedTuple

from kpack_pkg.base.errors import UsageError, blame
from kpack_pkg.base.parallel import cpu_count
from kpack_pkg.gpu.groups import parse_generics, parse_groups


class FrontEnd(Flag):
    OFFLOAD = auto()  # the command, and offload_tree
    DEBIAN = auto()  # dh_kpack, and debian/H.kpack
    RPM = auto()  # the options of %kpack_offload, and some macros
    REPACK = auto()  # the command, and repack_packages
    PRUNE = auto()  # the command, and prune_paths


BUILDS = FrontEnd.DEBIAN | FrontEnd.RPM
SPLITTERS = FrontEnd.OFFLOAD | BUILDS | FrontEnd.REPACK
EVERYWHERE = SPLITTERS | FrontEnd.PRUNE

SWITCH_WORDS = {
    **dict.fromkeys(("yes", "true", "on", "1"), True),
    **dict.fromkeys(("no", "false", "off", "0"), False),
}


def switch(text: str) -> bool:
    if text.lower() not in SWITCH_WORDS:
        raise UsageError(f"{text!r} is not yes or no")
    return SWITCH_WORDS[text.lower()]


def auto_switch(text: str) -> str:
    if text.lower() == "auto":
        return "auto"
    if text.lower() not in SWITCH_WORDS:
        raise UsageError(f"{text!r} is not auto, yes or no")
    return "yes" if switch(text) else "no"


def one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise UsageError(f"{text!r} is not {', '.join(words[:-1])} or {words[-1]}")
        return text.lower()

    return parse


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 100 and int(text)):
        raise UsageError(f"{text!r} is not a whole number above 0")
    return int(text)


def zstd_level(text: str) -> int:
    if text.lstrip("0") not in map(str, range(1, 23)):
        raise UsageError(f"{text!r} is not a level from 1 to 22")
    return int(text)


def one_line(text: str) -> str:
    return " ".join(text.split())


class Setting(NamedTuple):
    help: str
    parse: Callable[[str], Any] = str  # of a list, it reads one item
    metavar: str = ""
    front_ends: FrontEnd = SPLITTERS
    defaults: Mapping[FrontEnd, Any] = {}  # for the front ends whose default is another
    keyword: str = ""  # in the Python API, if that is not the setting's name
    macro: str = ""  # for what a spec must know before %install
    has_paths: bool = False

    @property
    def is_switch(self) -> bool:
        """Whether it has the options --NAME and --no-NAME, which take no value."""
        return self.parse in (switch, auto_switch)


def _row(default: Any, *args: Any, **kwargs: Any) -> Any:
    """Describe a setting. One whose default is a tuple is a list, and may be given many times."""
    return field(default=default, metadata={"row": Setting(*args, **kwargs)})


@dataclass(frozen=True)
class Settings:
    gpu: tuple[str, ...] = _row(
        (),
        "keep only the code for this processor, or with native for this machine's GPUs",
        metavar="PROCESSOR",
        front_ends=FrontEnd.REPACK | FrontEnd.PRUNE,
        keyword="gpus",
    )
    exclude: tuple[str, ...] = _row(
        (),
        "leave alone the files that have ITEM anywhere in their path",
        metavar="ITEM",
        front_ends=EVERYWHERE,
        has_paths=True,
    )
    include: tuple[str, ...] = _row(
        (), "take only these files", metavar="GLOB", front_ends=FrontEnd.RPM
    )
    archive_dir: str | None = _row(
        None,
        "the archives' folder within the tree (default: .kpack, or in a package <libdir>/kpack)",
        metavar="DIR",
        has_paths=True,
    )
    compression: str = _row("zstd", "how to store code", one_of("zstd", "none"), "zstd|none")
    level: int = _row(9, "the zstd level, from 1 to 22", zstd_level, "N", EVERYWHERE)
    device_debug: str | None = _row(
        None,  # a package build follows its distribution's switches
        "keep the debug information in device code, split it into debug archives, or drop it",
        one_of("keep", "split", "drop"),
        "keep|split|drop",
        front_ends=EVERYWHERE,
        defaults={FrontEnd.OFFLOAD: "keep", FrontEnd.REPACK: "split", FrontEnd.PRUNE: "keep"},
        macro="kpack_device_debug",
    )
    drop_spirv: bool = _row(False, "split binaries that hold SPIR-V, and lose that code", switch)
    loose_files: bool = _row(
        True,
        "sort the loose kernel files of rocBLAS and other known libraries by GPU",
        switch,
        front_ends=EVERYWHERE,
    )
    loose_pattern: tuple[str, ...] = _row(
        (),
        "also take these for kernel files, each of the processor that its path names",
        front_ends=EVERYWHERE,
        metavar="GLOB",
        keyword="loose_patterns",
        has_paths=True,
    )
    generic: tuple[str, ...] = _row(
        (),
        "the processor P, which this tool does not know, runs the generic code G, or none",
        metavar="P=G",
        front_ends=EVERYWHERE,
        keyword="generics",
    )
    group: tuple[str, ...] = _row(
        (),
        "keep several processors together: NAME=P,P…, a family such as gfx110x, or families",
        metavar="GROUP",
        keyword="groups",
        macro="kpack_groups",
    )
    shard: tuple[str, ...] = _row(
        (),
        "add the device code and loose files of another builder's staged tree",
        metavar="TREE",
        front_ends=FrontEnd.OFFLOAD | BUILDS,
        keyword="shards",
        has_paths=True,
    )
    shard_may_lack: tuple[str, ...] = _row(
        (),
        "a shard may lack kernels of the binaries that have ITEM anywhere in their path",
        metavar="ITEM",
        front_ends=FrontEnd.OFFLOAD | BUILDS,
        has_paths=True,
    )
    bridge: str = _row(
        "auto",
        "load the code through libhipkpack; --bridge=auto does so if the runtime needs it",
        auto_switch,
        defaults={FrontEnd.REPACK: "yes"},
        macro="kpack_bridge",
    )
    runtime_depends: str | None = _row(
        None,
        "a relation on a HIP runtime that can load archives, or none",
        one_line,
        "RELATION",
        front_ends=BUILDS | FrontEnd.REPACK,
        macro="kpack_runtime_requires",
    )
    undeclared: str = _row(
        "error",
        "what becomes of code for a processor that has no declared package",
        one_of("error", "all"),
        "error|all",
        front_ends=BUILDS,
        macro="kpack_undeclared",
    )
    skip_empty: bool = _row(
        False, "leave out declared packages that get no code", switch, front_ends=FrontEnd.DEBIAN
    )
    jobs: int | None = _row(
        None,
        "work on N threads (default: one per CPU)",
        positive,
        "N",
        front_ends=EVERYWHERE & ~FrontEnd.DEBIAN,  # Debian has parallel=N for this
    )

    @classmethod
    def of(cls, front_end: FrontEnd) -> Settings:
        """Return that front end's defaults."""
        rows = rows_of(front_end).items()
        defaults = {
            name: row.defaults[front_end] for name, row in rows if front_end in row.defaults
        }
        return cls(**defaults)

    def with_values(self, words: Iterable[tuple[str, str]], spelling: str = "--{}") -> Settings:
        """Apply each (name, text). A list grows, and any other value is replaced.

        `spelling` is how an error names the setting.
        """
        values: dict[str, Any] = {}
        for name, text in words:
            with blame(spelling.format(option_name(name))) if spelling else nullcontext():
                value = ROWS[name].parse(text)
            if is_list(name):
                value = (*values.get(name, getattr(self, name)), value)
            values[name] = value
        settings = replace(self, **values)
        parse_groups(settings.group)
        parse_generics(settings.generic)
        return settings

    @property
    def workers(self) -> int:
        return self.jobs or cpu_count()

    @property
    def bridge_mode(self) -> str:
        """A packager who names a runtime, or none, has answered the question that auto asks."""
        return "no" if self.bridge == "auto" and self.runtime_depends is not None else self.bridge

    @property
    def runtime_relation(self) -> str | None:
        relation = self.runtime_depends
        return None if relation is None or relation.lower() == "none" else relation


ROWS: dict[str, Setting] = {item.name: item.metadata["row"] for item in fields(Settings)}


def rows_of(front_end: FrontEnd) -> dict[str, Setting]:
    return {name: row for name, row in ROWS.items() if front_end in row.front_ends}


def is_list(name: str) -> bool:
    return isinstance(getattr(Settings, name), tuple)


def option_name(name: str) -> str:
    return name.replace("_", "-")
