"""What the dh commands know of the build, and leave for each other."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from debian.substvars import Substvars

from kpack_pkg.distro import names
from kpack_pkg.distro.debian.control import Control
from kpack_pkg.distro.shelter import bring_back
from kpack_pkg.fs.atomic import write_text


class Build(NamedTuple):
    """As Dh_Lib sees it. Paths count from the top of the source package."""

    control: Control
    trees: dict[str, str]  # the packages to act on
    buildable: frozenset[str]  # for this architecture and these profiles
    compat: int
    multiarch: str
    destdir: str


class Split(NamedTuple):
    """What dh_kpack did with a host."""

    host: str
    tree: str
    processors: list[str]
    declared: bool
    relations: dict[str, dict[str, list[str]]]  # package -> field -> relations
    withdrawn: list[str]  # declared packages that must not ship

    @property
    def suffixes(self) -> list[str]:
        return [names.ALL, *self.processors] if self.processors else []

    def root(self, suffix: str) -> str:
        return device_prefix(self.host, self.declared) + suffix

    def unshelter(self) -> None:
        for processor in self.processors:
            bring_back(shelter(self.host, processor), self.root(processor))

    def save(self) -> None:
        write_text(f"{folder(self.host)}/split.json", json.dumps(self._asdict()))


def folder(host: str) -> str:
    return f"debian/.debhelper/generated/{host}/kpack"  # dh_prep and dh_clean remove it


def shelter(host: str, processor: str) -> str:
    return f"{folder(host)}/sheltered/{processor}"


def device_prefix(host: str, declared: bool) -> str:
    return f"debian/{host}-" if declared else f"{folder(host)}/packages/"


def load_split(host: str) -> Split | None:
    try:
        with open(f"{folder(host)}/split.json", encoding="utf-8") as file:
            return Split(**json.load(file))
    except FileNotFoundError:
        return None


def substvars_file(package: str) -> str:
    return f"debian/{package}.substvars"


def add_relations(path: str, relations: Mapping[str, Iterable[str]]) -> None:
    with Substvars.load_from_path(path, missing_ok=True) as substvars:
        for key, items in relations.items():
            substvars.setdefault(f"misc:{key}", "")  # dpkg warns of one that is not defined
            for item in items:
                substvars.add_dependency(f"misc:{key}", item)
            substvars.as_substvar[f"misc:{key}"].assignment_operator = "=" if items else "?="


def drop_dependency(package: str, on: str) -> None:
    if os.path.exists(substvars_file(package)):
        with Substvars.load_from_path(substvars_file(package)) as substvars:
            items = map(str.strip, substvars.get("misc:Depends", "").split(","))
            substvars["misc:Depends"] = ", ".join(i for i in items if i.partition(" ")[0] != on)


def offer_targets(package: str, targets: Iterable[str]) -> None:
    with Substvars.load_from_path(substvars_file(package), missing_ok=True) as substvars:
        substvars["kpack:Targets"] = " ".join(targets)
        substvars.as_substvar["kpack:Targets"].assignment_operator = "?="  # it may go unused
