"""The spec text of a host's relations and device subpackages."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.distro import guard, names
from kpack_pkg.errors import KpackError, UsageError
from kpack_pkg.gpus import GENERIC_OF
from kpack_pkg.targets import parse_processors

Relations = dict[str, list[str]]


class Declaration(NamedTuple):
    """What one call of %kpack_requires or %kpack_packages said."""

    processors: tuple[str, ...]
    with_generic: bool


class Spec(NamedTuple):
    """The macros of the spec being built, and the host that a call is about."""

    macros: Mapping[str, str]
    named_host: str = ""

    @property
    def host(self) -> str:
        name = self.named_host or self.macros["_kpack_name"]
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*", name):
            raise UsageError(f"{name!r} is not a package name; give one with -n, or set Name first")
        return name

    @property
    def option(self) -> str:
        """How a packager names this host to a macro."""
        return "" if self.host == self.macros["_kpack_name"] else f" -n {self.host}"

    @property
    def version(self) -> str:
        if not re.fullmatch(r"(\d+:)?[\w.+~^]+-[\w.+~^]+", self.macros["_kpack_evr"]):
            raise KpackError("the kpack macros must come after the Version and Release tags")
        return self.macros["_kpack_evr"]

    @property
    def state(self) -> str:
        return self.macros["_kpack_state"]

    @property
    def archive_dir(self) -> str:
        return f"{self.macros['_libdir'].strip('/')}/kpack"

    @property
    def runtime(self) -> str | None:
        answer = " ".join(self.macros["kpack_runtime_requires"].split()).strip("\"'")
        return answer or None

    @property
    def disabled(self) -> bool:
        return bool(self.macros["_without_kpack"])

    @property
    def can_generate(self) -> bool:
        """Whether this is rpm 4.19 or later."""
        return bool(self.macros["specpartsdir"])

    @property
    def cpus(self) -> int | None:
        # rpm 4.14 has only the second of these.
        match = re.search("[1-9][0-9]*", "{_smp_build_ncpus} {_smp_mflags}".format_map(self.macros))
        return int(match[0]) if match else None

    def processors(self, macro: str = "kpack_arches") -> tuple[str, ...]:
        try:
            return parse_processors(self.macros[macro])
        except UsageError as error:
            raise KpackError(f"%{macro}: {error}") from None

    def exact(self, package: str) -> str:
        return f"{package}{self.macros['_isa']} = {self.version}"

    def file_list(self, suffix: str) -> str:
        return f"{self.state}/{names.package(self.host, suffix)}.files"

    def declaration(self, step: str) -> Declaration | None:
        for word in self.macros["_kpack_seen"].split():
            if word.startswith(f"{step}:{self.host}:"):
                _, _, processors, flag = word.split(":")
                return Declaration(tuple(filter(None, processors.split(","))), flag == "g")
        return None


def selector(processor: str) -> str:
    return f"kpack-{processor}"


def relations(spec: Spec, processors: Sequence[str]) -> Relations:
    """docs/rpm.md says why each is there."""
    everything = names.package(spec.host, names.ALL)
    dropped = [name for name in spec.processors("kpack_obsolete_arches") if name not in processors]
    if spec.disabled:  # an upgrade from the split packages must be able to remove them
        return {"Obsoletes": _older(spec, [names.ALL, *processors, *dropped])}
    choices = [f"{everything} = {spec.version}", *map(selector, processors)]
    return {
        "Requires": [
            f"({' or '.join(choices)})",
            *(
                f"({spec.exact(names.package(spec.host, name))} if {selector(name)})"
                for name in processors
            ),
            *guard.relation_of(spec.runtime),
        ],
        "Suggests": [everything],
        "Obsoletes": _older(spec, dropped),
    }


def _older(spec: Spec, suffixes: Sequence[str]) -> list[str]:
    return [f"{names.package(spec.host, suffix)} < {spec.version}" for suffix in suffixes]


def subpackages(
    spec: Spec, processors: Sequence[str], with_generic: Collection[str], generated: bool
) -> Iterator[str]:
    """`with_generic` are the processors whose package needs their generic's too."""
    for suffix in (*processors, names.ALL):
        name = names.package(spec.host, suffix)
        yield f"%package -n {name}"
        yield f"Summary: {names.summary(spec.host, suffix)}"
        yield "AutoReqProv: no"
        if suffix == names.ALL:
            # rpmlint wants an empty package to be noarch, and that may name no ISA.
            yield "BuildArch: noarch"
            for other in processors:
                yield f"Requires: {names.package(spec.host, other)} = {spec.version}"
        else:
            yield f"Requires: {spec.exact(spec.host)}"
        if suffix in with_generic:
            yield f"Requires: {spec.exact(names.package(spec.host, GENERIC_OF[suffix]))}"
        yield f"%description -n {name}"
        yield from names.description(spec.host, suffix)
        file_list = spec.file_list(suffix).replace("%", "%%")
        if generated:  # a spec part is expanded once more, and %files is a macro by then
            yield f"%%files -n {name} -f {file_list.replace('%', '%%')}"
        else:
            yield f"%files -n {name} -f %{{_kpack_restore_summary}}{file_list}"


def declare(spec: Spec, step: str, with_generic: bool) -> list[str]:
    """The word that later calls will see in %_kpack_seen, then the lines for the spec."""
    processors = spec.processors()
    if not spec.disabled and not processors:
        raise KpackError(f"%kpack_{step} needs the GPU targets: add '%global kpack_arches …' above")
    if step == "requires":
        found = relations(spec, processors)
        lines = [f"{tag}: {item}" for tag, items in found.items() for item in items]
    elif spec.disabled:
        lines = []
    elif "offload" in spec.macros["_kpack_seen"].split():
        raise KpackError("%kpack_packages must come before %install")
    else:
        paired = [
            name for name in processors if with_generic and GENERIC_OF.get(name) in processors
        ]
        lines = list(subpackages(spec, processors, paired, generated=False))
    return [f"{step}:{spec.host}:{','.join(processors)}:{'g' * with_generic}", *lines]
