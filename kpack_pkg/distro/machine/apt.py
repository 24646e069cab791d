"""A Debian machine. docs/debian.md explains the selection package."""

from __future__ import annotations

import os
import shlex
import tempfile
import time
from collections.abc import Collection, Sequence

from kpack_pkg import gpus
from kpack_pkg.distro import names, tools
from kpack_pkg.distro.debian.control import fields_of
from kpack_pkg.distro.debian.deb import package_of
from kpack_pkg.distro.machine import hosts
from kpack_pkg.distro.package import Package
from kpack_pkg.errors import KpackError
from kpack_pkg.fs.atomic import replacing, write_text
from kpack_pkg.fs.tree import Listing
from kpack_pkg.groups import ALL
from kpack_pkg.reporter import Reporter

_FIELDS = ("Package", "Version", "Architecture", "Depends", "Provides")
_USUAL_DATABASE = "/var/lib/dpkg"


def _packages(text: str) -> list[Package]:
    """Only the stanzas that mention a package of ours: a machine has thousands of others."""
    stanzas = (stanza for stanza in text.split("\n\n") if "-gfx" in stanza)
    return [package_of(fields_of(s.split("\n")), "", Listing([], [], [])) for s in stanzas]


def installed(root: str | None = None) -> list[Package]:
    """In the tree at `root`, or else in the one that apt is configured to work on."""
    if root is None:
        said = tools.output("apt-config", "shell", "status", "Dir::State::status/f")
        folder = os.path.dirname("".join(shlex.split(said)).partition("=")[2]) or _USUAL_DATABASE
    else:
        folder = os.path.join(root, _USUAL_DATABASE.lstrip("/"))
    options = [] if os.path.normpath(folder) == _USUAL_DATABASE else [f"--admindir={folder}"]
    form = "".join(f"{key}: ${{{key}}}\\n" for key in ("Status", *_FIELDS)) + "\\n"
    stanzas = tools.output("dpkg-query", *options, "--show", f"--showformat={form}").split("\n\n")
    return _packages("\n\n".join(s for s in stanzas if s.partition("\n")[0].endswith(" installed")))


def available(host: Package) -> list[Package]:
    """The host's device packages that apt knows of, with H-gfx-all."""

    def show(wanted: Sequence[str]) -> list[Package]:
        try:
            qualified = (f"{name}:{host.architecture}" for name in wanted)
            return _packages(tools.output("apt-cache", "show", "--no-all-versions", *qualified))
        except KpackError:  # they came from files, not from an archive
            return []

    everything = show([names.package(host.name, ALL)])
    parts = [choices[0].name for package in everything for choices in package.requires]
    return everything + (show(parts) if parts else [])


def skipped(processors: Collection[str] | None) -> list[str]:
    """The known processors that are not wanted. None stands for all, and skips nothing."""
    if processors is None:
        return []
    wanted = {name for processor in processors for name in gpus.names_for(processor)}
    for name in (name for name in processors if name not in gpus.GPUS):  # it may run any of these
        wanted.update(n for n in gpus.GPUS if n.startswith(f"{name[:-2]}-") and gpus.is_generic(n))
    return [name for name in gpus.GPUS if name not in wanted]


def write_selection(path: str, processors: Collection[str] | None) -> None:
    choice = "every GPU" if processors is None else ", ".join(processors) or "no GPU"
    provides = ", ".join(map(names.skip, skipped(processors)))
    fields = {
        "Package": names.SELECTION,
        "Version": f"1.{time.time_ns()}",  # each choice must be newer than the one before
        "Architecture": "all",
        "Multi-Arch": "foreign",
        "Maintainer": "kpack-pkg select <root@localhost>",
        "Section": "metapackages",
        "Priority": "optional",
        "Protected": "yes",  # or apt would drop it to satisfy a later library
        "Conflicts": names.DEFAULT,
        "Provides": provides,
        "Description": f"this machine's choice of GPU code: {choice}\n"
        " Split libraries bring only that code. To change it, run kpack-pkg select.",
    }
    with tempfile.TemporaryDirectory() as root, replacing(path, 0o644) as temporary:
        text = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
        write_text(f"{root}/DEBIAN/control", text, 0o644)
        for folder in (root, f"{root}/DEBIAN"):
            os.chmod(folder, 0o755)
        tools.output("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", root, temporary)


def commands(
    processors: Collection[str] | None, scratch: str, options: Sequence[str], reporter: Reporter
) -> list[list[str]]:
    """One transaction that puts the selection in place, and adds and removes device packages."""
    present, skip = installed(), set(skipped(processors))
    changes: list[str] = []
    current = next((package for package in present if package.name == names.SELECTION), None)
    if current is None or {item.name for item in current.provides} != set(map(names.skip, skip)):
        os.chmod(scratch, 0o755)  # apt reads it as another user
        changes.append(f"{scratch}/{names.SELECTION}.deb")
        write_selection(changes[0], processors)
    changes += (f"{package.name}-" for package in present if package.name == names.DEFAULT)
    is_mixed = len({package.architecture for package in present} - {"all"}) > 1
    for host in hosts.hosts(present):
        own = [p for p in hosts.devices(host.name, present) if p.architecture == host.architecture]
        known = [*own, *available(host)]
        wanted = {package for name, package in host.choices.items() if name not in skip}
        wanted.update(
            item.name for item in known if hosts.served(host.name, item) - skip or not skip
        )
        if not (wanted or host.choices):
            reporter.note(f"{host.name} was built without selectors, so it must keep some GPU code")
            continue
        wanted, have = hosts.with_needs(wanted, known), {package.name for package in own}
        kind = f":{host.architecture}" if is_mixed else ""
        changes += (f"{name}{kind}" for name in sorted(wanted - have))
        changes += (f"{name}{kind}-" for name in sorted(have - wanted))
    return [["apt-get", "install", *options, *changes]] if changes else []
