"""The package that records a Debian machine's choice. docs/debian.md explains its relations."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
import time
from collections.abc import Collection

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.fs.atomic import replacing, write_text
from kpack_pkg.gpu.table import GPUS, is_generic, names_for, siblings_of
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_files import names

_NANOSECONDS = 10**9


def unchosen(processors: Collection[str] | None) -> list[str]:
    """The known processors that are no name of a chosen GPU. None stands for all."""
    if processors is None:
        return []
    wanted = {name for processor in processors for name in names_for(processor)}
    for name in processors:
        if name not in GPUS:  # it may run any generic of its generation
            wanted.update(filter(is_generic, _of_generation(name[:-2])))
    return [name for name in GPUS if name not in wanted]


def _of_generation(start: str) -> list[str]:
    return [name for name in GPUS if name.startswith(f"{start}-")]


def provides(processors: Collection[str] | None) -> list[str]:
    siblings = {name for processor in processors or () for name in siblings_of(processor)}
    return [
        names.sibling(name) if name in siblings else names.skip(name)
        for name in unchosen(processors)
    ]


def write_selection(path: str, processors: Collection[str] | None, after: str = "") -> str:
    """Return its version, which is newer than `after`.

    The version holds the time, so that a later choice is an upgrade. Two choices that are made
    with one SOURCE_DATE_EPOCH have the same time, so it also holds a digest of the choice.
    """
    choice = "every GPU" if processors is None else ", ".join(sort_names(processors)) or "no GPU"
    provided = ", ".join(provides(processors))
    now, earlier = _now(), re.match(r"1\.([0-9]+)", after)
    stamp = max(now, int(earlier[1]) + 1) if earlier else now
    fields = {
        "Package": names.SELECTION,
        "Version": f"1.{stamp}+{hashlib.sha256(provided.encode()).hexdigest()[:8]}",
        "Architecture": "all",
        "Multi-Arch": "foreign",
        "Maintainer": "kpack-pkg select <root@localhost>",
        "Section": "metapackages",
        "Priority": "optional",
        "Protected": "yes",  # or apt would drop it to satisfy a later library
        "Conflicts": names.DEFAULT,
        "Provides": provided,
        "Description": f"this machine's choice of GPU code: {choice}\n"
        " Split libraries bring only that code. To change it, run kpack-pkg select.",
    }
    with tempfile.TemporaryDirectory() as root, replacing(path, 0o644) as temporary:
        text = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
        write_text(f"{root}/DEBIAN/control", text, 0o644)
        for folder in (root, f"{root}/DEBIAN"):
            os.chmod(folder, 0o755)
        for entry in (root, f"{root}/DEBIAN", f"{root}/DEBIAN/control"):
            os.utime(entry, ns=(now, now))
        command = ["dpkg-deb", "--root-owner-group", "-Zgzip", "--build", root, temporary]
        programs.output(*command, env={"SOURCE_DATE_EPOCH": str(now // _NANOSECONDS)})
    return fields["Version"]


def _now() -> int:
    text = os.environ.get("SOURCE_DATE_EPOCH")
    if not text:
        return time.time_ns()
    if not re.fullmatch("[0-9]{1,10}", text):
        raise KpackError(
            f"SOURCE_DATE_EPOCH is '{shown(text)}', which is not a number of seconds; "
            "mend it or unset it"
        )
    return int(text) * _NANOSECONDS
