"""What each call of %kpack_offload leaves for later calls, and for the last check."""

from __future__ import annotations

import glob
import json
from collections.abc import Sequence
from typing import NamedTuple

from kpack_pkg.distro.packages import PackageSet


class Split(NamedTuple):
    """Paths are within the build root."""

    packages: PackageSet
    version: str
    requires: Sequence[str]

    @property
    def loose(self) -> list[str]:
        return [path for device in self.packages.devices.values() for path in device.loose]

    def to_text(self) -> str:
        return json.dumps({**self._asdict(), "packages": self.packages.to_json()})


def load_splits(state: str) -> list[Split]:
    splits = []
    for path in sorted(glob.glob(f"{glob.escape(state)}/*.json")):
        with open(path, encoding="utf-8") as file:
            fields = json.load(file)
        splits.append(Split(**{**fields, "packages": PackageSet.from_json(fields["packages"])}))
    return splits
