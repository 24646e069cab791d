"""The package that records a machine's choice of GPUs. docs/relations.md explains it.

It provides `kpack-skip-PROCESSOR` for each processor that the machine does not want. No package
in any repository does, so a package manager can never leave out code of its own accord.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Collection
from typing import NamedTuple, Optional

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError, shown
from kpack_pkg.fs.atomic import replacing, write_text
from kpack_pkg.gpu.choice import own_processors
from kpack_pkg.gpu.table import GPUS, siblings_of
from kpack_pkg.gpu.targets import REAL_PROCESSOR, sort_names
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Compound, Named, Term, names_in
from kpack_pkg.package_files.rpm import tags
from kpack_pkg.package_files.rpm.header import Header, Kind, Value, lead_for
from kpack_pkg.package_files.rpm.write import RpmFile, add_relation, write_rpm
from kpack_pkg.subpackages import earlier_releases

# The processors that a machine has chosen. None stands for every GPU.
Chosen = Optional[Collection[str]]

_NANOSECONDS = 10**9
_SUMMARY = "this machine's choice of GPU code: "
_DESCRIPTION = "Split libraries bring only that code. To change it, run kpack-pkg select."
# With these files, dnf refuses to remove the selection, and zypper heeds it in a dist-upgrade.
_PROTECTING_FILES = {
    f"etc/dnf/protected.d/{names.SELECTION}.conf": f"{names.SELECTION}\n",
    f"etc/zypp/systemCheck.d/{names.SELECTION}.check": f"requires:{names.SELECTION}\n",
}
# An RPM starts with its magic, its format, 70 bytes that we fill, and "Linux, signed in a header".
_RPM_LEAD = b"\xed\xab\xee\xdb\3\0" + bytes(70) + b"\0\1\0\5" + bytes(16)
_SIBLINGS = {sibling for processor in GPUS for sibling in siblings_of(processor)}


class CodeDependency(NamedTuple):
    """A host's dependency on a device package, which a selection can lift."""

    package: Named
    processor: str
    alternatives: Collection[str]  # any of these names lifts it


def code_dependency(package: Named, processor: str) -> Term:
    """Make the relation by which a host needs `package`, unless the processor is skipped."""
    alternatives = [names.skip(processor)]
    if processor in _SIBLINGS:
        alternatives.append(names.sibling(processor))
    return Compound("or", (package, *map(Named, alternatives)))


def read_code_dependency(term: Term) -> CodeDependency | None:
    """Read what `code_dependency` made. Return None for any other relation."""
    if isinstance(term, Named) or term.word != "or":
        return None
    package, *others = names_in([term])
    alternatives = [other.name for other in others]
    for name in alternatives:
        if name.startswith(names.SKIP_PREFIX):
            return CodeDependency(package, name.removeprefix(names.SKIP_PREFIX), alternatives)
    return None


def provided_names(kind: str, chosen: Chosen) -> list[str]:
    """List the names that a selection of these processors provides, in this format.

    It skips every known processor but the chosen ones, their other names and their generics.
    A sibling of a chosen GPU is skipped under another name, which hosts of release 0.1 do not
    accept. They would not bring that sibling's code otherwise.
    """
    if chosen is None:
        return []
    wanted = {name for processor in chosen for name in own_processors(processor, GPUS)}
    siblings = {name for processor in chosen for name in siblings_of(processor)}
    provided = [
        names.sibling(name) if name in siblings else names.skip(name)
        for name in GPUS
        if name not in wanted
    ]
    if kind == "rpm":
        provided += earlier_releases.selectors_for({*chosen, *wanted, *siblings})
    return provided


def chosen_by(selection: Package) -> Chosen:
    """Read the choice that a selection records."""
    if selection.summary == summary_of(None):
        return None
    return re.findall(REAL_PROCESSOR, selection.summary)


def summary_of(chosen: Chosen) -> str:
    if chosen is None:
        return f"{_SUMMARY}every GPU"
    return _SUMMARY + (", ".join(sort_names(chosen)) or "no GPU")


def write_selection(path: str, kind: str, chosen: Chosen, after: str = "") -> str:
    """Write a selection in the format `kind`. Return its version, which is newer than `after`.

    The version holds the time, so that a later choice is an upgrade. Two choices that are made
    with one SOURCE_DATE_EPOCH have the same time, so it also holds a digest of the choice.
    """
    now = _now()
    earlier = re.match(r"1\.([0-9]+)", after)
    stamp = max(now, int(earlier[1]) + 1) if earlier else now
    provided = provided_names(kind, chosen)
    digest = hashlib.sha256(", ".join(provided).encode()).hexdigest()[:8]
    version = f"1.{stamp}+{digest}" if kind == "deb" else f"1.{stamp}-1.{digest}"
    write = _write_deb if kind == "deb" else _write_rpm
    with tempfile.TemporaryDirectory() as scratch, replacing(path, 0o644) as temporary:
        write(temporary, version, summary_of(chosen), provided, now // _NANOSECONDS, scratch)
    return version


def _write_deb(
    path: str, version: str, summary: str, provided: list[str], seconds: int, scratch: str
) -> None:
    fields = {
        "Package": names.SELECTION,
        "Version": version,
        "Architecture": "all",
        "Multi-Arch": "foreign",
        "Maintainer": "kpack-pkg select <root@localhost>",
        "Section": "metapackages",
        "Priority": "optional",
        "Protected": "yes",
        "Conflicts": earlier_releases.DEFAULT,
        "Provides": ", ".join(provided),
        "Description": f"{summary}\n {_DESCRIPTION}",
    }
    control = f"{scratch}/DEBIAN/control"
    write_text(control, "".join(f"{key}: {text}\n" for key, text in fields.items() if text), 0o644)
    for folder in (scratch, os.path.dirname(control)):
        os.chmod(folder, 0o755)
    for entry in (scratch, os.path.dirname(control), control):
        os.utime(entry, (seconds, seconds))
    command = ["dpkg-deb", "--root-owner-group", "-Zgzip", "--build", scratch, path]
    programs.output(*command, env={"SOURCE_DATE_EPOCH": str(seconds)})


def _write_rpm(
    path: str, version: str, summary: str, provided: list[str], seconds: int, scratch: str
) -> None:
    number, _, release = version.partition("-")
    texts = {
        tags.NAME: names.SELECTION,
        tags.VERSION: number,
        tags.RELEASE: release,
        tags.BUILD_HOST: "localhost",
        tags.LICENSE: "MIT",
        tags.SYSTEM: "linux",
        tags.ARCHITECTURE: "noarch",
        tags.SOURCE_RPM: f"{names.SELECTION}-{version}.src.rpm",  # it marks a binary package
    }
    header: Header = {tag: Value(Kind.STRING, [text]) for tag, text in texts.items()}
    header[tags.LANGUAGES] = Value(Kind.STRINGS, ["C"])
    header[tags.SUMMARY] = Value(Kind.TRANSLATED, [summary])
    header[tags.DESCRIPTION] = Value(Kind.TRANSLATED, [_DESCRIPTION])
    header[tags.GROUP] = Value(Kind.TRANSLATED, ["Unspecified"])
    header[tags.BUILD_TIME] = Value(Kind.INT32, [seconds])
    header[tags.DIGEST_ALGORITHM] = Value(Kind.INT32, [tags.SHA256])
    for name in (f"{names.SELECTION} = {version}", *provided):
        add_relation(header, "Provides", name)
    for name in earlier_releases.selectors_for(GPUS):
        add_relation(header, "Obsoletes", name)

    files = [_rpm_file(name, text, seconds, scratch) for name, text in _PROTECTING_FILES.items()]
    lead = lead_for(names.SELECTION, _RPM_LEAD)
    write_rpm(f"{scratch}/selection.rpm", lead, header, files, level=3)
    shutil.copyfile(f"{scratch}/selection.rpm", path)


def _rpm_file(path: str, text: str, seconds: int, scratch: str) -> RpmFile:
    content = os.path.join(scratch, os.path.basename(path))
    write_text(content, text)
    values = {tag: default for tag, (_, default) in tags.PER_FILE.items()}
    for tag in (*tags.OF_THE_HOST_ALONE, tags.CAPABILITIES):
        del values[tag]
    values[tags.MODES] = stat.S_IFREG | 0o644
    values[tags.TIMES] = seconds
    values[tags.DIGESTS] = hashlib.sha256(text.encode()).hexdigest()
    return RpmFile(path, values, len(text), content)


def _now() -> int:
    """Return the time in nanoseconds, or else the one that a reproducible build asks for."""
    text = os.environ.get("SOURCE_DATE_EPOCH")
    if not text:
        return time.time_ns()
    if not re.fullmatch("[0-9]{1,10}", text) or int(text) >= 1 << 32:
        raise KpackError(
            f"SOURCE_DATE_EPOCH is '{shown(text)}', which is not a number of seconds; "
            "mend it or unset it"
        )
    return int(text) * _NANOSECONDS
