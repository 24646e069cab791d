"""A Debian machine: what dpkg has, what apt offers, and the one command that makes a choice."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterable

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.installed.database import Change, Database, PackageId, Step, list_names
from kpack_pkg.installed.hosts import Candidate, hosts_in
from kpack_pkg.installed.wanted import (
    Choice,
    change_for,
    is_recorded,
    report_missing_code,
    wanted_packages,
)
from kpack_pkg.package_files import names
from kpack_pkg.package_files.deb.control import fields_of
from kpack_pkg.package_files.deb.read import package_of
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import names_in
from kpack_pkg.subpackages.earlier_releases import DEFAULT
from kpack_pkg.subpackages.selection import write_selection

BRIDGE = names.DEBIAN_BRIDGE
_FIELDS = ("Status", "Package", "Architecture", "Version", "Depends", "Provides")
_USUAL_DATABASE = "/var/lib/dpkg"
# Each turns off a setting by which apt would do more than it is asked, or only a part of it.
_EXACTLY = [
    "--no-install-recommends",
    "--no-install-suggests",
    "--no-auto-remove",
    "--no-fix-missing",
]


def _setting(name: str) -> str:
    return "".join(shlex.split(programs.output("apt-config", "shell", "x", name))).partition("=")[2]


def _database_folder(root: str | None) -> str:
    """Return the folder of dpkg's database in the tree at `root`, or else the one that apt uses."""
    if root is None:
        return os.path.dirname(_setting("Dir::State::status/f")) or _USUAL_DATABASE
    return os.path.join(root, _USUAL_DATABASE.lstrip("/"))


def _query(root: str | None, *words: str, may_fail: bool = False) -> str:
    folder = _database_folder(root)
    options = [] if os.path.normpath(folder) == _USUAL_DATABASE else [f"--admindir={folder}"]
    return programs.output("dpkg-query", *options, *words, may_fail=may_fail)


def _parse_stanza(stanza: str) -> Package:
    return package_of(fields_of(stanza.split("\n")))


def installed(root: str | None = None) -> Database:
    form = "".join(f"{key}: ${{{key}}}\\n" for key in _FIELDS)
    form += "Description: ${binary:Summary}\\n\\n"
    ids, gpu_packages, held, unfinished = set(), [], set(), set()
    for stanza in _query(root, "--show", f"--showformat={form}").split("\n\n")[:-1]:
        status, *identity = (line.partition(": ")[2] for line in stanza.split("\n")[:4])
        action, _, state = status.split()
        if state in ("not-installed", "config-files"):
            continue
        package = PackageId(*identity)
        ids.add(package)
        if action == "hold":
            held.add(package)
        if state != "installed":
            unfinished.add(package)
        if "-gfx" in stanza:  # a machine has thousands of others, which are slow to parse
            gpu_packages.append(_parse_stanza(stanza))
    return Database(frozenset(ids), gpu_packages, held, unfinished)


def files(root: str, packages: Collection[PackageId]) -> list[str]:
    wanted = (f"{package.name}:{package.architecture}" for package in packages)
    lines = _query(root, "--listfiles", *wanted, may_fail=True).splitlines()
    return [line for line in lines if line.startswith("/")]


def _available_versions(wanted: Collection[str]) -> list[Candidate]:
    """Return every version of these packages that apt can fetch."""
    if not wanted:
        return []
    text = programs.output("apt-cache", "show", "--all-versions", *sorted(wanted), may_fail=True)
    # apt also shows the installed versions, which have no file.
    stanzas = (stanza for stanza in text.split("\n\n") if "\nFilename: " in stanza)
    return [Candidate.of(_parse_stanza(stanza)) for stanza in stanzas]


def _offers(database: Database) -> list[Candidate]:
    """Return the device packages that apt offers for the installed hosts."""
    named: set[str] = set()
    for host in hosts_in(database):
        packages = (host.everything, *host.packages.values())
        named.update(f"{name}:{host.package.architecture}" for name in packages)
    offers = _available_versions(named)
    # An old host without selectors does not name its device packages, but its H-gfx-all does.
    indirect: set[str] = set()
    for host in hosts_in(database, offers):
        if host.everything in host.candidates:
            packages = tuple(host.candidates[host.everything].requires)
            indirect.update(f"{name}:{host.package.architecture}" for name in packages)
    return offers + _available_versions(indirect - named)


def offers_for_advice(root: str, database: Database) -> list[Candidate]:
    """Return nothing, unless apt is there and works on this very tree."""
    try:
        is_same = os.path.samefile(_database_folder(root), _database_folder(None))
    except (OSError, KpackError):
        return []
    return _offers(database) if is_same else []


def steps(database: Database, choice: Choice, scratch: str, reporter: Reporter) -> list[Step]:
    """Plan one transaction that installs the selection, and adds and removes device packages."""
    hosts = hosts_in(database, _offers(database))
    wanted = wanted_packages(hosts, choice.processors)
    report_missing_code(hosts, choice.processors, reporter)
    for host in hosts:
        if host not in wanted and host.is_known_in_full:
            reporter.note(f"{host.name} was built without selectors, so it must keep some GPU code")
        elif host not in wanted:
            reporter.warn(
                f"apt offers no GPU code of {host.name}, so that keeps what it has; "
                "run apt update if it lacks some"
            )
    devices = change_for(wanted, database)
    file = f"{scratch}/{names.SELECTION}.deb"
    record = (
        _remove_selection(database) if choice.is_undo else _new_selection(database, choice, file)
    )
    change = Change(devices.add | record.add, devices.remove | record.remove)
    _refuse_obstacles(database, change)
    if not change:
        return []
    # A manual mark would keep a device package after its library has gone.
    command = ["apt-get", "install", "--mark-auto", *_EXACTLY]
    if choice.is_undo and record.remove:
        command.append("--allow-remove-essential")  # the selection is Protected
    command += (file if p.name == names.SELECTION else exact(p) for p in sorted(change.add))
    command += (f"{_qualified(package)}-" for package in sorted(change.remove))
    return [Step(command, change)]


def _new_selection(database: Database, choice: Choice, file: str) -> Change:
    """Write the selection to `file`, unless the machine has it already."""
    if is_recorded(database, choice.processors):
        return Change()
    os.chmod(os.path.dirname(file), 0o755)  # apt reads it as another user
    current, default = database.selection, database.named(DEFAULT)
    version = write_selection(file, "deb", choice.processors, current.version if current else "")
    new = PackageId(names.SELECTION, "all", version)
    return Change.of([new], [PackageId.of(default)] if default else [])


def _remove_selection(database: Database) -> Change:
    """Remove the selection. Hosts of releases 0.1 and 0.2 need kpack-gfx-default in its place."""
    if database.selection is None:
        return Change()
    selection = PackageId.of(database.selection)
    required = (r.name for p in database.gpu_packages for r in names_in(p.relations.requires))
    if DEFAULT not in required:
        return Change.of([], [selection])
    candidate = programs.output("apt-cache", "show", "--no-all-versions", DEFAULT, may_fail=True)
    if "\nFilename: " not in candidate:
        raise KpackError(
            f"the libraries need {DEFAULT} in place of the selection, but it is not on "
            "offer; run apt update, or run kpack-pkg select all"
        )
    return Change.of([PackageId.of(_parse_stanza(candidate.strip()))], [selection])


def _refuse_obstacles(database: Database, change: Change) -> None:
    """Refuse unfinished packages, which apt would finish too, and holds, which it may ignore."""
    ours = set(map(PackageId.of, database.gpu_packages))
    if unfinished := [package for package in database.unfinished if change or package in ours]:
        raise KpackError(
            f"dpkg has not finished with {list_names(unfinished)}; "
            "run dpkg --configure -a, and if need be apt install -f, and try again"
        )
    touched = {package.slot for package in change.add | change.remove}
    if held := sorted(package for package in database.held if package.slot in touched):
        cure = shlex.join(["apt-mark", "unhold", *map(_qualified, held)])
        raise KpackError(
            f"this would change {list_names(held)}, which you hold; to allow it, run {cure}"
        )


def _qualified(package: PackageId) -> str:
    return package.name if package.architecture == "all" else ":".join(package.slot)


def exact(package: PackageId) -> str:
    return f"{_qualified(package)}={package.version}" if package.version else _qualified(package)


def simulate(step: Step, database: Database) -> Change:
    """Ask apt what the step would do."""
    done = programs.run(*step.command, "--simulate", env={"LC_ALL": "C"})
    if done.returncode:
        said = re.findall(
            r"^(?: \S+ : | {2,}\S*(?:Depends|Breaks|Conflicts): |E: ).*",
            done.stdout + done.stderr,
            re.MULTILINE,
        )
        raise programs.failure("apt-get", done.returncode, " ".join(" ".join(said).split()))
    return parse_simulation(done.stdout, database, _setting("APT::Architecture"))


def parse_simulation(text: str, database: Database, native: str) -> Change:
    """Read the lines of --simulate, which give an architecture only if it is a foreign one:

    Inst name:arch [old version] (new version, its origins [arch])
    Remv name:arch [version]
    """
    inst = r"^Inst ([^\s:]+)\S* (?:\[\S+\] )?\((\S+) .*?\[([^\s\]]+)\]\)"
    add = [PackageId(m[1], m[3], m[2]) for m in re.finditer(inst, text, re.MULTILINE)]
    remove = []
    for name, foreign in re.findall(r"^(?:Remv|Purg) ([^\s:]+):?(\S*)", text, re.MULTILINE):
        slots = [(name, foreign)] if foreign else [(name, native), (name, "all")]
        remove += [package for package in database.ids if package.slot in slots]
    if len(add) != len(re.findall("^Inst ", text, re.MULTILINE)):
        raise KpackError("apt-get describes its plan in a form that we cannot read")
    return Change.of(add, remove)


def install_command(packages: Iterable[str], again: bool) -> list[str]:
    """Return a command for the user. With --no-remove, apt stops rather than remove anything."""
    return ["apt", "install", "--reinstall" if again else "--mark-auto", "--no-remove", *packages]
