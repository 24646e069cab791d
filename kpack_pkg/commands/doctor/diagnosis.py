"""What `doctor` says about one file or folder, for one GPU."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Status(str, Enum):
    OK = "ok"
    NOT_INSTALLED = "not-installed"
    NOT_BUILT = "not-built"
    LEFT_OUT = "left-out"  # it was built, but `prune` or `repack --gpu` dropped it
    OTHER_BUILD = "other-build"
    DAMAGED = "damaged"
    NO_RUNTIME = "runtime-cannot-load"
    NO_BRIDGE = "bridge-missing"


class Diagnosis(NamedTuple):
    gpu: str
    status: Status
    path: str  # a binary, a folder of loose files, or a debug archive
    host: str | None = None  # its package, if it is split
    processor: str | None = None  # whose package has, or should have, the code
    detail: str | None = None
