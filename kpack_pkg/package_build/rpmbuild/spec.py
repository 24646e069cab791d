"""The macros of the spec that is being built."""

from __future__ import annotations

import base64
import glob
import json
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from kpack_pkg.base.errors import KpackError, UsageError
from kpack_pkg.base.lists import split_names
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu.groups import is_group_name
from kpack_pkg.gpu.targets import parse_processors
from kpack_pkg.package_build.record import Record
from kpack_pkg.package_files import names
from kpack_pkg.settings import FrontEnd, Settings, rows_of
from kpack_pkg.subpackages.rpm import NAME, VERSION, RpmHost

T = TypeVar("T")


class Declaration(NamedTuple):
    """What one call of %kpack_requires or %kpack_packages saw. The macros may change later."""

    processors: Sequence[str]
    groups: Mapping[str, tuple[str, ...]]
    takes_undeclared: bool
    bridge: bool

    def word(self, step: str, host: str) -> str:
        """Encode it as one word, which rpm and the shell leave alone."""
        return f"{step}:{host}:{base64.b64encode(json.dumps(self).encode()).decode()}"


class Spec(NamedTuple):
    """The macros of the spec being built, and the host that a call is about."""

    macros: Mapping[str, str]
    named_host: str = ""

    @property
    def host(self) -> str:
        name = self.named_host or self.macros["_kpack_name"]
        if not re.fullmatch(NAME, name):
            raise UsageError(f"{name!r} is not a package name; give one with -n, or set Name first")
        return name

    @property
    def option(self) -> str:
        """How a packager names this host to a macro."""
        return "" if self.host == self.macros["_kpack_name"] else f" -n {self.host}"

    @property
    def version(self) -> str:
        if not re.fullmatch(VERSION, self.macros["_kpack_evr"]):
            raise KpackError("the kpack macros must come after the Version and Release tags")
        return self.macros["_kpack_evr"]

    @property
    def state(self) -> str:
        return self.macros["_kpack_state"]

    @property
    def settings(self) -> Settings:
        """The settings that macros give. %kpack_offload adds its options to them."""
        settings = replace(Settings.of(FrontEnd.RPM), jobs=self.cpus)
        for name, row in rows_of(FrontEnd.RPM).items():
            if row.macro and (text := self.macros[row.macro].strip().strip("\"'")):
                try:
                    settings = settings.with_values([(name, text)], spelling="")
                except UsageError as error:
                    raise KpackError(f"%{row.macro}: {error}") from None
        return settings

    @property
    def disabled(self) -> bool:
        return bool(self.macros["_kpack_off"])

    @property
    def host_debug(self) -> str:
        """What becomes of the host code's debug information: split, drop or keep."""
        steps = self.macros["_kpack_post"]
        # From 4.20, rpm adds its debuginfo package only when %install starts.
        part = os.path.join(self.macros["specpartsdir"] or os.devnull, "rpm-debuginfo.specpart")
        is_added = os.path.isfile(part) and open_region(part).contains(b"%package")
        if is_added or "debuginfo" in steps.split():
            return "split"
        is_idle = os.path.basename(self.macros["__strip"].strip()) in ("", ":", "true")
        return "drop" if "strip" in steps.split() and not is_idle else "keep"

    @property
    def turns_generators_off(self) -> bool:
        """Whether the spec may have AutoReq off. No macro tells, so we read its text."""
        if not os.path.isfile(self.macros["_kpack_spec"]):
            return True
        text = open_region(self.macros["_kpack_spec"]).read()
        return re.search(rb"(?im)^\s*autoreq(prov)?\s*:\s*(no|0|false|off)\b", text) is not None

    def filters(self, requirement: str) -> bool:
        pattern = self.macros["__requires_exclude"]
        with suppress(re.error), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about POSIX classes, which Python does not have
            return bool(pattern and re.search(pattern, requirement))
        return False

    @property
    def obsolete(self) -> list[str]:
        """The suffixes of the packages that an earlier release had: processors, or groups."""

        def parse(text: str) -> list[str]:
            words = split_names(text)
            groups = [
                w for w in words if is_group_name(w) and not re.search("xnack|sramecc|spirv", w)
            ]
            return [*parse_processors(" ".join(w for w in words if w not in groups)), *groups]

        return self._parsed("kpack_obsolete_arches", parse)

    @property
    def can_generate(self) -> bool:
        """Whether this is rpm 4.19 or later."""
        return bool(self.macros["specpartsdir"])

    @property
    def cpus(self) -> int | None:
        # rpm 4.14 has only the second of these.
        match = re.search("[1-9][0-9]*", "{_smp_build_ncpus} {_smp_mflags}".format_map(self.macros))
        return int(match[0]) if match else None

    def unknown_value(self) -> str:
        """Say which value that the subpackages need is not known yet, if any.

        rpm reads a spec to learn its build requirements, and one of those may define the value.
        """
        labels = {"_kpack_name": "Name", "_kpack_evr": "the version"}
        labels.update((name, f"%{name}") for name in self.macros if name.startswith("kpack_"))
        values = {label: self.macros[name] for name, label in labels.items()}
        for label, value in {**values, "-n": self.named_host}.items():
            if "%" in value:
                return f"{label} is {value.strip()!r}, which has a macro that is not defined"
        if not self.disabled and not split_names(self.macros["kpack_arches"]):
            return "the spec needs the GPU targets: add '%global kpack_arches …' at its top"
        return ""

    def processors(self) -> tuple[str, ...]:
        return self._parsed("kpack_arches", parse_processors)

    def _parsed(self, macro: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.macros[macro])
        except UsageError as error:
            raise KpackError(f"%{macro}: {error}") from None

    def rpm_host(self, declared: Declaration | None) -> RpmHost:
        """Describe the host for its relations. `declared` is None if we generate its packages."""
        return RpmHost(
            version=self.version,
            isa=self.macros["_isa"],
            obsolete=self.obsolete,
            stays_fat=self.disabled,
            takes_undeclared=declared is not None and declared.takes_undeclared,
        )

    def file_list(self, suffix: str) -> str:
        return f"{self.state}/{names.package(self.host, suffix)}.files"

    def record_file(self) -> str:
        return f"{self.state}/{self.host}.json"

    def records(self) -> list[Record]:
        """Read the records of the hosts that have been split so far."""
        return list(map(Record.read, sorted(glob.glob(f"{glob.escape(self.state)}/*.json"))))

    def declaration(self, step: str) -> Declaration | None:
        for word in self.macros["_kpack_seen"].split():
            if word.startswith(f"{step}:{self.host}:"):
                return Declaration(*json.loads(base64.b64decode(word.rpartition(":")[2])))
        return None
