"""What the split of one host leaves for the later steps of a package build."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kpack_pkg.subpackages.package_set import DevicePackage, PackageSet, Relations


class Record(NamedTuple):
    """A host that stays fat has one too, with no device packages."""

    packages: PackageSet
    tree: str
    declared: bool
    version: str = ""  # if it is known by then
    relations: Mapping[str, Relations] = {}  # by package
    left_out: Sequence[str] = ()  # declared packages that get no code
    moved_after_strip: Mapping[
        str, str
    ] = {}  # host libraries that move once they are stripped -> suffix
    removed_bytes: int | None = None  # how much smaller the host is than the fat package

    @property
    def host(self) -> str:
        return self.packages.host

    def to_text(self) -> str:
        devices = [device._asdict() for device in self.packages.devices.values()]
        packages = {**self.packages._asdict(), "devices": devices}
        return json.dumps({**self._asdict(), "packages": packages})

    @classmethod
    def read(cls, path: str) -> Record:
        with open(path, encoding="utf-8") as file:
            fields = json.load(file)
        packages = fields.pop("packages")
        devices = {device["suffix"]: DevicePackage(**device) for device in packages.pop("devices")}
        return cls(PackageSet(**packages, devices=devices), **fields)
