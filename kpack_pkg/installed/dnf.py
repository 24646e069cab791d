"""An RPM machine: what rpm has, what dnf offers, and the commands that make a choice.

docs/rpm.md explains the selectors. dnf 4 and dnf5 share no command that both installs and removes,
so a choice takes two steps. Adding comes first: the other way round, dnf would take the libraries
away too. For the same reason dnf cannot rehearse the removal until the first step is done.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterable, Sequence

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu.table import needed_by, siblings_of
from kpack_pkg.gpu.targets import REAL_PROCESSOR, is_processor
from kpack_pkg.installed.database import Database, Effect, PackageId, Step
from kpack_pkg.installed.hosts import InstalledHost, Piece, hosts_in
from kpack_pkg.installed.wanted import Choice, Wishes, effect_of, report_gaps
from kpack_pkg.package_files import names
from kpack_pkg.package_files.rpm import read

BRIDGE = names.RPM_BRIDGE
# Each turns off a setting by which dnf would do more than it is asked.
_INSTALL = ["dnf", "install", "--setopt=install_weak_deps=False"]
_REMOVE = ["dnf", "remove", "--setopt=clean_requirements_on_remove=False"]
_REHEARSAL = [
    "--assumeno",
    "--setopt=assumeyes=False",
    "--setopt=debuglevel=2",
    "--setopt=color=never",
]
_PLAIN = {"LC_ALL": "C", "LANGUAGE": ""}


def _is_selector(name: str) -> bool:
    rest = name.removeprefix(names.OWN_PREFIX)
    return name == names.NONE or (rest != name and is_processor(rest))


def _id(name: str, architecture: str = "", version: str = "") -> PackageId:
    """A selector is empty, so any build of it will do."""
    if _is_selector(name):
        return PackageId(name, "", "")
    return PackageId(name, architecture, version.removeprefix("0:"))


def database_in(root: str) -> str | None:
    """The folder of rpm's database, as a path within the tree."""
    for path in ("/usr/lib/sysimage/rpm", "/var/lib/rpm"):
        if glob.glob(f"{glob.escape(root)}{path}/*"):
            return path
    if root != "/":  # in a tree that Debian's rpm filled, it is in the home of whoever ran that
        for folder, _, held in os.walk(root):
            if held and os.path.basename(folder) == ".rpmdb":
                return f"/{os.path.relpath(folder, root)}"
    return None


def ask_rpm(root: str | None, *words: str, may_fail: bool = False) -> str:
    options = [] if root is None else [f"--root={root}", f"--dbpath={database_in(root)}"]
    return programs.output("rpm", *options, *words, may_fail=may_fail)


def installed(root: str | None = None) -> Database:
    form = r"%{NAME} %{ARCH} %{EVR}\n" + read.FORMAT + r"\n"
    ids, ours = set(), []
    for part in ask_rpm(root, "-qa", "--queryformat", form).split("\n\n")[:-1]:
        first, *lines = part.splitlines()
        if not first.startswith("gpg-pubkey "):  # a key, which dnf may import at any time
            ids.add(_id(*first.split()))
        if "-gfx" in part:  # a machine has thousands of others, which are slow to parse
            ours.append(read.package_of(lines, ""))
    return Database(frozenset(ids), ours)


def files(root: str, packages: Collection[PackageId]) -> list[str]:
    lines = ask_rpm(root, "-ql", *map(exact, packages), may_fail=True).splitlines()
    return [line for line in lines if line.startswith("/")]


def _repoquery(*words: str) -> list[tuple[PackageId, list[str]]]:
    """The packages on offer that match, each with its Requires."""
    form = "@ %{name} %{arch} %{evr}\n%{requires}\n"
    text = programs.output("dnf", "repoquery", "--quiet", "--queryformat", form, *words)
    parts = (part.splitlines() for part in re.split(r"(?m)^@ ", text)[1:])
    return [(_id(*first.split()), list(filter(None, lines))) for first, *lines in parts]


def _offers(wanted: Iterable[str]) -> list[Piece]:
    return [
        Piece(package, (), {re.split(r"[\s(]", line)[0] for line in lines})
        for package, lines in _repoquery(*sorted(set(wanted)))
    ]


def offers_for_advice(root: str, database: Database) -> list[Piece]:
    """Nothing, because dnf would go to the network. A host names all its packages anyway."""
    return []


def _needed_siblings(processors: Sequence[str], accepted: Collection[str]) -> set[str]:
    """The siblings that a host must be told to bring, as one of release 0.1 does not know them."""
    needed = ((name, needed_by(name, accepted)) for name in processors)
    return {other for name, others in needed for other in others if other in siblings_of(name)}


def _siblings_on_offer(processors: Sequence[str]) -> set[str]:
    """The same for the hosts that may be installed later."""
    siblings = [names.selector(other) for name in processors for other in siblings_of(name)]
    if not siblings:
        return set()
    selector = re.compile(rf"(?<![\w-]){names.OWN_PREFIX}({REAL_PROCESSOR})")
    hosts = _repoquery("--latest-limit=1", f"--whatrequires={','.join(siblings)}")
    accepted = (selector.findall(" ".join(lines)) for _, lines in hosts)
    return {name for own in accepted for name in _needed_siblings(processors, own)}


def _selectors(hosts: Sequence[InstalledHost], processors: Sequence[str] | None) -> set[str]:
    if processors is None:
        return set()
    siblings = {
        name for host in hosts for name in _needed_siblings(processors, host.package.choices)
    }
    return set(map(names.selector, {*processors, *siblings})) or {names.NONE}


def _accepted(host: InstalledHost) -> set[str]:
    return {item.name for choices in host.package.requires for item in choices}


def _wishes(hosts: Sequence[InstalledHost], selectors: set[str]) -> dict[InstalledHost, set[str]]:
    found = {}
    for host in hosts:
        # A host that does not know kpack-gfx-none does not know the members of its generics either.
        accepted, choices = _accepted(host), host.package.choices
        if selectors and (names.NONE in accepted or selectors <= accepted):
            found[host] = {choices[name] for name in choices if names.selector(name) in selectors}
        else:
            found[host] = {host.everything, *choices.values()}
    return found


def wishes(hosts: Sequence[InstalledHost], processors: Sequence[str] | None) -> Wishes:
    return _wishes(hosts, _selectors(hosts, processors))


def steps(database: Database, choice: Choice, scratch: str, reporter: Reporter) -> list[Step]:
    hosts = hosts_in(database)
    selectors = _selectors(hosts, choice.processors)
    # A host that has code for no selector takes all its code, unless there is kpack-gfx-none.
    for host, wanted in _wishes(hosts, selectors).items():
        if host.everything not in wanted and selectors.isdisjoint(_accepted(host)):
            selectors.add(names.NONE)
    # With one selector that is harmless. With more, a later host may be content with too little.
    if len(selectors) > 1:
        selectors.update(map(names.selector, _siblings_on_offer(choice.processors or ())))
    lacks = (not host.has(name) for host, own in _wishes(hosts, selectors).items() for name in own)
    if any(lacks):
        known = (name for host in hosts for name in (host.everything, *host.packages.values()))
        hosts = hosts_in(database, _offers(known))
    report_gaps(hosts, choice, reporter)
    devices = effect_of(_wishes(hosts, selectors), database)
    present, chosen = {p for p in database.ids if _is_selector(p.name)}, set(map(_id, selectors))
    add, remove = devices.add | (chosen - present), devices.remove | (present - chosen)
    _refuse_dependents(remove)
    found = []
    if add:
        command = [*_INSTALL, *map(exact, sorted(add))]
        found.append(Step(command, Effect(add=add), reversal=_removal(add)))
    if remove:
        found.append(_removal(remove))
    return found


def _removal(packages: frozenset[PackageId]) -> Step:
    return Step([*_REMOVE, *map(exact, sorted(packages))], Effect(remove=packages))


def _refuse_dependents(packages: Collection[PackageId]) -> None:
    """Ask rpm what else needs them. Relations in brackets may be met by the first step."""
    if packages:
        said = programs.run("rpm", "-e", "--test", *map(exact, packages), env=_PLAIN).stderr
        if found := re.findall(r"(?m)^\s+([^\s(].*) is needed by \(installed\) (\S+)", said):
            wanted, other = found[0]
            raise KpackError(
                f"this would also remove {other}, which needs {wanted}; "
                "remove it first, or choose the GPUs that it needs too"
            )


def exact(package: PackageId) -> str:
    word = f"{package.name}-{package.version}" if package.version else package.name
    return f"{word}.{package.architecture}" if package.architecture else word


def rehearse(step: Step, database: Database) -> Effect:
    """What dnf says that the step would do. Its status is 1 both for a refusal and for our no."""
    done = programs.run(*step.command, *_REHEARSAL, env=_PLAIN)
    effect = tabled(done.stdout, database)
    if done.returncode and not effect:
        raise programs.failure("dnf", done.returncode, " ".join(done.stderr.split()[-80:]))
    return effect


def tabled(text: str, database: Database) -> Effect:
    """Read dnf's table of a transaction. A long row goes on in the next line.

    Installing dependencies:
     name  arch  version  repository  size
       replacing  name.arch version          (dnf5 has a space for the dot)
    """
    table, is_there, _ = text.partition("\nTransaction Summary")
    add, remove = set(), set()
    for heading, rows in re.findall(
        r"(?m)^(\w.*):\n((?: .*\n)+)", table + "\n" if is_there else ""
    ):
        found = {_id(*row) for row in re.findall(r"(?m)^ (\S+)\s+(\S+)\s+(\S+)", rows)}
        if heading.startswith("Removing"):
            remove |= found
        elif not heading.startswith("Skipping"):
            add |= found
        for name, other in re.findall(r"(?m)^ {2,}replacing\s+(\S+)\s+(\S+)", rows):
            remove |= {
                p for p in database.ids if p.slot == (name, other) or ".".join(p.slot) == name
            }
    return Effect.of(add, remove)


def install_command(packages: Iterable[str], again: bool) -> list[str]:
    """For the user to run. dnf removes nothing for it, unless it is given --allowerasing."""
    return ["dnf", "reinstall" if again else "install", *packages]
