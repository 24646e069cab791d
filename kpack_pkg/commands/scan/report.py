"""The report on one file. The fields are the keys of `scan --json`: see scan.schema.json."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

from kpack_pkg.base import limits
from kpack_pkg.base.errors import KpackError, LimitError, UnsupportedError

FILE = "file"  # the parent of an outermost object
DAMAGED = ("malformed", "capacity")
# Without --kernels, the time of a scan must not follow the size of the payload.
QUICK_BYTES = 64 * limits.MIB


class ScanOptions(NamedTuple):
    kernels: bool = False
    targets: Sequence[str] = ()
    objects: Sequence[str] = ()
    hash_files: bool = False
    samples: bool = False  # whether to try how well the code compresses
    max_object_bytes: int = limits.OBJECT_BYTES
    max_objects: int = 1_000_000
    max_kernels: int = 2_000_000

    def selects(self, scanned: ScannedObject) -> bool:
        target = scanned.target or ""
        return (
            not self.targets or target in self.targets or target.split(":")[0] in self.targets
        ) and (not self.objects or any(f"{scanned.id}.".startswith(f"{i}.") for i in self.objects))


@dataclass
class ScannedObject:
    id: str
    parent: str
    kind: str
    name: str | None
    target: str | None
    offset: int
    size: int
    compression: str
    decoded_size: int
    inspection: str = "complete"
    detail: str | None = None
    sha256: str | None = None
    payload_target: str | None = None
    target_agreement: str | None = None
    marker: dict[str, Any] | None = None
    debug_size: int | None = None


@dataclass
class Sample:
    """Some pieces of a file's code, without debug information, before and after compression."""

    raw: int = 0
    packed: int = 0

    @property
    def ratio(self) -> float:
        return min(self.packed / self.raw, 1) if self.raw else 1


@dataclass
class FileReport:
    path: str
    size: int = 0
    sha256: str | None = None
    format: str = "unknown"
    discovery: str = "complete"
    objects: list[ScannedObject] = field(default_factory=list)
    kernels: list[dict[str, Any]] = field(default_factory=list)
    limitations: list[str] = field(default_factory=list)
    sample: Sample = field(default_factory=Sample)  # not a key of the JSON

    def mark(self, scanned: ScannedObject, inspection: str, detail: str) -> None:
        scanned.inspection, scanned.detail = inspection, detail
        self.limitations.append(f"object {scanned.id}: {detail}")
        if inspection in DAMAGED:
            self.discovery = "partial"

    def relabel(self, label: Callable[[str], str]) -> None:
        """Pass each text that can hold a path through `label`."""
        self.path, self.limitations = label(self.path), list(map(label, self.limitations))
        for scanned in self.objects:
            scanned.detail = scanned.detail and label(scanned.detail)
            if marker := scanned.marker:
                for key in ("faults", "unreadable_archives"):
                    marker[key] = list(map(label, marker[key]))
                for row in marker["resolves"]:
                    row["archive"] = label(row["archive"])

    @contextmanager
    def inspecting(self, scanned: ScannedObject) -> Iterator[None]:
        """Mark this object with any error of the block, and let the scan go on."""
        try:
            yield
        except LimitError as error:
            self.mark(scanned, "capacity", str(error))
        except UnsupportedError as error:
            self.mark(scanned, "unsupported", str(error))
        except KpackError as error:
            self.mark(scanned, "malformed", str(error))
