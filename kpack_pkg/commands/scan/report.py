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

    def selects(self, found: ScannedObject) -> bool:
        target = found.target or ""
        return (
            not self.targets or target in self.targets or target.split(":")[0] in self.targets
        ) and (not self.objects or any(f"{found.id}.".startswith(f"{i}.") for i in self.objects))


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

    def mark(self, found: ScannedObject, inspection: str, detail: str) -> None:
        found.inspection, found.detail = inspection, detail
        self.limitations.append(f"object {found.id}: {detail}")
        if inspection in DAMAGED:
            self.discovery = "partial"

    def relabel(self, label: Callable[[str], str]) -> None:
        """Pass each text that can hold a path through `label`."""
        self.path, self.limitations = label(self.path), list(map(label, self.limitations))
        for found in self.objects:
            found.detail = found.detail and label(found.detail)
            if marker := found.marker:
                for key in ("faults", "unreadable_archives"):
                    marker[key] = list(map(label, marker[key]))
                for row in marker["resolves"]:
                    row["archive"] = label(row["archive"])

    @contextmanager
    def inspecting(self, found: ScannedObject) -> Iterator[None]:
        """An error in the block marks this object, and goes no further."""
        try:
            yield
        except LimitError as error:
            self.mark(found, "capacity", str(error))
        except UnsupportedError as error:
            self.mark(found, "unsupported", str(error))
        except KpackError as error:
            self.mark(found, "malformed", str(error))
