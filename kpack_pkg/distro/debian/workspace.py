"""What the dh commands know of the build, and leave for each other."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.distro.debian.control import Control
from kpack_pkg.distro.debian.relations import Relations
from kpack_pkg.distro.packages import PackageSet
from kpack_pkg.distro.shelter import bring_back

HOST = "host"  # in place of a suffix


class Build(NamedTuple):
    """As Dh_Lib sees it. Paths count from the top of the source package."""

    control: Control
    trees: dict[str, str]  # the packages to act on
    buildable: frozenset[str]  # for this architecture and these profiles
    compat: int
    multiarch: str
    destdir: str

    def tree(self, package: str) -> str:
        return self.trees.get(package, f"debian/{package}")


class Split(NamedTuple):
    """What dh_kpack did with one package, even if that was nothing."""

    packages: PackageSet
    tree: str
    declared: bool
    relations: Mapping[str, Relations] = {}  # by package
    withdrawn: Sequence[str] = ()  # declared packages that get no code
    late: Mapping[str, str] = {}  # host libraries that move once they are stripped -> suffix

    @property
    def host(self) -> str:
        return self.packages.host

    def root(self, suffix: str) -> str:
        return self.tree if suffix == HOST else device_prefix(self.host, self.declared) + suffix

    def shelter(self, suffix: str) -> str:
        return f"{folder(self.host)}/sheltered/{'' if suffix == HOST else 'for-'}{suffix}"

    def unshelter(self) -> None:
        for suffix in (HOST, *self.packages.devices):
            bring_back(self.shelter(suffix), self.root(suffix))

    def to_text(self) -> str:
        return json.dumps({**self._asdict(), "packages": self.packages.to_json()})


def folder(host: str) -> str:
    return f"debian/.debhelper/generated/{host}/kpack"  # dh_prep and dh_clean remove it


def record_file(host: str) -> str:
    return f"{folder(host)}/record.json"


def bridge_link(host: str) -> str:
    return f"debian/{host}.kpack-bridge.debhelper"  # they remove this too


def device_prefix(host: str, declared: bool) -> str:
    return f"debian/{host}-" if declared else f"{folder(host)}/packages/"


def load_split(host: str) -> Split | None:
    if not os.path.exists(record_file(host)):
        return None
    with open(record_file(host), encoding="utf-8") as file:
        fields = json.load(file)
    return Split(**{**fields, "packages": PackageSet.from_json(fields["packages"])})


def load_splits(build: Build) -> list[Split]:
    return list(filter(None, map(load_split, build.trees)))
