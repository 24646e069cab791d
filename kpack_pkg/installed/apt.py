"""A Debian machine: what dpkg has, what apt offers, and the one command that makes a choice."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterable, Sequence

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.fs.tree import Listing
from kpack_pkg.installed.database import Database, Effect, PackageId, Step, listed
from kpack_pkg.installed.hosts import InstalledHost, Piece, hosts_in
from kpack_pkg.installed.wanted import Choice, Wishes, effect_of, report_gaps
from kpack_pkg.package_files import names
from kpack_pkg.package_files.deb.control import fields_of
from kpack_pkg.package_files.deb.read import package_of
from kpack_pkg.package_files.package import Package
from kpack_pkg.subpackages import debian_selection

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


def _folder(root: str | None) -> str:
    """That of dpkg's database: in the tree at `root`, or where apt is configured to look."""
    if root is None:
        return os.path.dirname(_setting("Dir::State::status/f")) or _USUAL_DATABASE
    return os.path.join(root, _USUAL_DATABASE.lstrip("/"))


def _query(root: str | None, *words: str, may_fail: bool = False) -> str:
    folder = _folder(root)
    options = [] if os.path.normpath(folder) == _USUAL_DATABASE else [f"--admindir={folder}"]
    return programs.output("dpkg-query", *options, *words, may_fail=may_fail)


def _package(stanza: str) -> Package:
    return package_of(fields_of(stanza.split("\n")), "", Listing([], [], []))


def installed(root: str | None = None) -> Database:
    form = "".join(f"{key}: ${{{key}}}\\n" for key in _FIELDS) + "\\n"
    ids, ours, held, unfinished = set(), [], set(), set()
    for stanza in _query(root, "--show", f"--showformat={form}").split("\n\n")[:-1]:
        status, *identity = (line.partition(": ")[2] for line in stanza.split("\n")[:4])
        wish, _, state = status.split()
        if state in ("not-installed", "config-files"):
            continue
        package = PackageId(*identity)
        ids.add(package)
        if wish == "hold":
            held.add(package)
        if state != "installed":
            unfinished.add(package)
        if "-gfx" in stanza:  # a machine has thousands of others, which are slow to parse
            ours.append(_package(stanza))
    return Database(frozenset(ids), ours, held, unfinished)


def files(root: str, packages: Collection[PackageId]) -> list[str]:
    wanted = (f"{item.name}:{item.architecture}" for item in packages)
    lines = _query(root, "--listfiles", *wanted, may_fail=True).splitlines()
    return [line for line in lines if line.startswith("/")]


def _show(wanted: Iterable[str]) -> list[Piece]:
    """Every version that apt can fetch. It also shows installed ones, which have no file."""
    words = sorted(set(wanted))
    text = (
        programs.output("apt-cache", "show", "--all-versions", *words, may_fail=True)
        if words
        else ""
    )
    return [Piece.of(_package(part)) for part in text.split("\n\n") if "\nFilename: " in part]


def _offers(database: Database) -> list[Piece]:
    """A host without selectors does not name its device packages, but its H-gfx-all does."""
    found = _show(
        f"{name}:{host.package.architecture}"
        for host in hosts_in(database)
        for name in (host.everything, *host.packages.values())
    )
    return found + _show(
        f"{name}:{host.package.architecture}"
        for host in hosts_in(database, found)
        if host.everything in host.pieces
        for name in host.pieces[host.everything].needs
        if name not in host.packages.values()
    )


def offers_for_advice(root: str, database: Database) -> list[Piece]:
    """Nothing, unless apt is there and works on this very tree."""
    try:
        is_same = os.path.samefile(_folder(root), _folder(None))
    except (OSError, KpackError):
        return []
    return _offers(database) if is_same else []


def wishes(hosts: Sequence[InstalledHost], processors: Sequence[str] | None) -> Wishes:
    """A host that is not in the result stays as it is."""
    found = {host: _wanted(host, processors) for host in hosts}
    return {host: wanted for host, wanted in found.items() if wanted is not None}


def _wanted(host: InstalledHost, processors: Sequence[str] | None) -> set[str] | None:
    is_served = processors is not None and all(map(host.packages_for, processors))
    if not (host.is_known_in_full or is_served):
        # What is missing may be in a package that we have not heard of.
        return {host.everything} if host.in_other_versions else None
    if processors is None:
        return {*host.pieces, *host.packages.values()}
    unchosen, excuses = debian_selection.unchosen(processors), debian_selection.provides(processors)
    wanted = {package for name, package in host.packages.items() if name not in unchosen}
    wanted.update(name for processor in processors for name in host.packages_for(processor))
    for device, *others in host.package.requires:  # what the host itself will insist on
        alternatives = {item.name for item in others}
        is_optional = any(name.startswith(names.skip("")) for name in alternatives)
        if is_optional and alternatives.isdisjoint(excuses):
            wanted.add(device.name)
    return wanted if wanted or host.package.choices else None


def steps(database: Database, choice: Choice, scratch: str, reporter: Reporter) -> list[Step]:
    """One transaction that puts the selection in place, and adds and removes device packages."""
    hosts = hosts_in(database, _offers(database))
    wanted = wishes(hosts, choice.processors)
    report_gaps(hosts, choice, reporter)
    for host in hosts:
        if host not in wanted and host.is_known_in_full:
            reporter.note(f"{host.name} was built without selectors, so it must keep some GPU code")
        elif host not in wanted:
            reporter.warn(
                f"apt offers no GPU code of {host.name}, so that keeps what it has; "
                "run apt update if it lacks some"
            )
    devices = effect_of(wanted, database)
    file = f"{scratch}/{names.SELECTION}.deb"
    record = _unrecording(database) if choice.is_undo else _recording(database, choice, file)
    effect = Effect(devices.add | record.add, devices.remove | record.remove)
    _refuse_obstacles(database, effect)
    if not effect:
        return []
    command = ["apt-get", "install", *_EXACTLY]
    if choice.is_undo and record.remove:
        command.append("--allow-remove-essential")  # the selection is Protected
    command += (file if p.name == names.SELECTION else exact(p) for p in sorted(effect.add))
    command += (f"{_qualified(package)}-" for package in sorted(effect.remove))
    return [Step(command, effect)]


def _named(database: Database, name: str) -> Package | None:
    return next((package for package in database.ours if package.name == name), None)


def _recording(database: Database, choice: Choice, file: str) -> Effect:
    current, default = _named(database, names.SELECTION), _named(database, names.DEFAULT)
    provided = set(debian_selection.provides(choice.processors))
    if current and {item.name for item in current.provides} == provided:
        return Effect()
    os.chmod(os.path.dirname(file), 0o755)  # apt reads it as another user
    version = debian_selection.write_selection(
        file, choice.processors, current.version if current else ""
    )
    new = PackageId(names.SELECTION, "all", version)
    return Effect.of([new], [PackageId.of(default)] if default else [])


def _unrecording(database: Database) -> Effect:
    """Put back the default package, if any host needs it."""
    current = _named(database, names.SELECTION)
    if current is None:
        return Effect()
    alternatives = (choices for package in database.ours for choices in package.requires)
    if not any(item.name == names.DEFAULT for choices in alternatives for item in choices):
        return Effect.of([], [PackageId.of(current)])
    candidate = programs.output(
        "apt-cache", "show", "--no-all-versions", names.DEFAULT, may_fail=True
    )
    if "\nFilename: " not in candidate:
        raise KpackError(
            f"the libraries need {names.DEFAULT} in place of the selection, but it is not on "
            "offer; run apt update, or run kpack-pkg select all"
        )
    return Effect.of([PackageId.of(_package(candidate.strip()))], [PackageId.of(current)])


def _refuse_obstacles(database: Database, effect: Effect) -> None:
    """apt would finish any interrupted package along with ours, and can be set to ignore holds."""
    ours = set(map(PackageId.of, database.ours))
    if unfinished := [item for item in database.unfinished if effect or item in ours]:
        raise KpackError(
            f"dpkg has not finished with {listed(unfinished)}; "
            "run dpkg --configure -a, and if need be apt install -f, and try again"
        )
    touched = {package.slot for package in effect.add | effect.remove}
    if held := sorted(package for package in database.held if package.slot in touched):
        cure = shlex.join(["apt-mark", "unhold", *map(_qualified, held)])
        raise KpackError(
            f"this would change {listed(held)}, which you hold; to allow it, run {cure}"
        )


def _qualified(package: PackageId) -> str:
    return package.name if package.architecture == "all" else ":".join(package.slot)


def exact(package: PackageId) -> str:
    return f"{_qualified(package)}={package.version}" if package.version else _qualified(package)


def rehearse(step: Step, database: Database) -> Effect:
    """What apt says that the step would do."""
    done = programs.run(*step.command, "--simulate", env={"LC_ALL": "C"})
    if done.returncode:
        said = re.findall(
            r"^(?: \S+ : | {2,}\S*(?:Depends|Breaks|Conflicts): |E: ).*",
            done.stdout + done.stderr,
            re.MULTILINE,
        )
        raise programs.failure("apt-get", done.returncode, " ".join(" ".join(said).split()))
    return simulated(done.stdout, database, _setting("APT::Architecture"))


def simulated(text: str, database: Database, native: str) -> Effect:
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
    return Effect.of(add, remove)


def install_command(packages: Iterable[str], again: bool) -> list[str]:
    """For the user to run. With --no-remove, apt stops rather than remove anything."""
    return ["apt", "install", *(["--reinstall"] if again else []), "--no-remove", *packages]
