"""An RPM machine: what rpm has, what dnf offers, and the commands that make a choice.

dnf 4 and dnf5 share no command that both installs and removes many packages, so a choice takes
two transactions. Adding comes first: the other way round, dnf would take the libraries away too.
For the same reason dnf cannot simulate the removal until the first one is done.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterable

from kpack_pkg.base import programs
from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.installed.database import Change, Database, PackageId, Step
from kpack_pkg.installed.hosts import Candidate, hosts_in
from kpack_pkg.installed.wanted import (
    Choice,
    change_for,
    is_recorded,
    report_missing_code,
    wanted_packages,
)
from kpack_pkg.package_files import names
from kpack_pkg.package_files.rpm import read
from kpack_pkg.subpackages.earlier_releases import is_selector
from kpack_pkg.subpackages.selection import Chosen, write_selection

BRIDGE = names.RPM_BRIDGE
# Each turns off a setting by which dnf would do more than it is asked.
_INSTALL = ["dnf", "install", "--setopt=install_weak_deps=False"]
_REMOVE = ["dnf", "remove", "--setopt=clean_requirements_on_remove=False"]
_SIMULATE = [
    "--assumeno",
    "--setopt=assumeyes=False",
    "--setopt=debuglevel=2",
    "--setopt=color=never",
]
# We read dnf's table. dnf5 cuts its cells to the width that one of these variables gives.
_PLAIN = {"LC_ALL": "C", "LANGUAGE": "", "DNF5_FORCE_COLUMNS": "1000", "FORCE_COLUMNS": "1000"}


def _id(name: str, architecture: str, version: str) -> PackageId:
    return PackageId(name, architecture, version.removeprefix("0:"))


def database_in(root: str) -> str | None:
    """Return the folder of rpm's database, as a path within the tree."""
    for path in ("/usr/lib/sysimage/rpm", "/var/lib/rpm"):
        if glob.glob(f"{glob.escape(root)}{path}/*"):
            return path
    if root != "/":  # in a tree that Debian's rpm filled, it is in the home of whoever ran that
        for folder, _, file_names in os.walk(root):
            if file_names and os.path.basename(folder) == ".rpmdb":
                return f"/{os.path.relpath(folder, root)}"
    return None


def ask_rpm(root: str | None, *words: str, may_fail: bool = False) -> str:
    options = [] if root is None else [f"--root={root}", f"--dbpath={database_in(root)}"]
    return programs.output("rpm", *options, *words, may_fail=may_fail)


def installed(root: str | None = None) -> Database:
    form = r"%{NAME} %{ARCH} %{EVR}\n" + read.FORMAT + r"\n"
    ids, gpu_packages = set(), []
    for part in ask_rpm(root, "-qa", "--queryformat", form).split("\n\n")[:-1]:
        first, *lines = part.splitlines()
        if not first.startswith("gpg-pubkey "):  # a key, which dnf may import at any time
            ids.add(_id(*first.split()))
        if "-gfx" in part:  # a machine has thousands of others, which are slow to parse
            gpu_packages.append(read.package_of(lines))
    return Database(frozenset(ids), gpu_packages)


def files(root: str, packages: Collection[PackageId]) -> list[str]:
    lines = ask_rpm(root, "-ql", *map(exact, packages), may_fail=True).splitlines()
    return [line for line in lines if line.startswith("/")]


def _offers(wanted: Iterable[str]) -> list[Candidate]:
    """Return every version of these packages that dnf can fetch."""
    form = "@ %{name} %{arch} %{evr}\n%{requires}\n"
    query = ["dnf", "repoquery", "--quiet", "--queryformat", form, *sorted(set(wanted))]
    offers = []
    for part in re.split(r"(?m)^@ ", programs.output(*query))[1:]:
        first, *relations = part.splitlines()
        required = {re.split(r"[\s(]", relation)[0] for relation in relations}
        offers.append(Candidate(_id(*first.split()), (), required))
    return offers


def offers_for_advice(root: str, database: Database) -> list[Candidate]:
    """Return nothing, because dnf would go to the network. A host names its packages anyway."""
    return []


def steps(database: Database, choice: Choice, scratch: str, reporter: Reporter) -> list[Step]:
    """Plan to install the selection and the missing code, and then to remove the rest."""
    hosts = hosts_in(database)
    wanted = wanted_packages(hosts, choice.processors)
    if not all(host.has(name) for host, packages in wanted.items() for name in packages):
        known = (name for host in hosts for name in (host.everything, *host.packages.values()))
        hosts = hosts_in(database, _offers(known))
        wanted = wanted_packages(hosts, choice.processors)
    report_missing_code(hosts, choice.processors, reporter)
    devices = change_for(wanted, database)
    _refuse_dependents(devices.remove)

    old_selectors = {package for package in database.ids if is_selector(package.name)}
    device_words = list(map(exact, sorted(devices.add)))
    plan = []
    if not (choice.is_undo or is_recorded(database, choice.processors)):
        file = f"{scratch}/{names.SELECTION}.rpm"
        selection = _new_selection(database, choice.processors, file)
        change = Change.of([selection, *devices.add], old_selectors)  # it obsoletes those
        cure = f"if dnf refuses the unsigned selection, {_how_to_sign(choice.processors)}"
        plan.append(Step([*_INSTALL, file, *device_words], change, cure))
    elif devices.add:
        plan.append(Step([*_INSTALL, *device_words], Change(add=devices.add)))
    if devices.add:  # or they would stay when their library has gone
        plan.append(Step(["dnf", "mark", *_as_dependency(), *device_words]))

    remove, options = set(devices.remove), []
    if choice.is_undo:
        remove |= old_selectors
        if database.selection:
            remove.add(PackageId.of(database.selection))
            options = ["--setopt=protected_packages="]  # the simulation shows that no other goes
    if remove:
        command = [*_REMOVE, *options, *map(exact, sorted(remove))]
        plan.append(Step(command, Change(remove=frozenset(remove))))
    return plan


def _new_selection(database: Database, chosen: Chosen, file: str) -> PackageId:
    """Write the selection to `file`, unless this machine demands a signature."""
    level = programs.output("rpm", "--eval", "%{?_pkgverify_level}").strip()
    if level in ("signature", "all"):  # rpm would refuse the file, but dnf5 would only warn
        raise KpackError(
            f"this machine installs only signed packages, as %_pkgverify_level is {level}; "
            + _how_to_sign(chosen)
        )
    current = database.selection
    version = write_selection(file, "rpm", chosen, current.version if current else "")
    return PackageId(names.SELECTION, "noarch", version)


def _how_to_sign(chosen: Chosen) -> str:
    command = f"kpack-pkg select {'all' if chosen is None else ' '.join(chosen) or 'none'}"
    return (
        "sign it with a key that rpm has imported:\n"
        f"  {command} -o selection.rpm\n"
        "  rpmsign --addsign selection.rpm\n"
        "  dnf install ./selection.rpm\n"
        f"  {command}"
    )


def _as_dependency() -> list[str]:
    """Return the words after `dnf mark` that make packages count as installed by a dependency."""
    is_dnf5 = programs.output("dnf", "--version", env=_PLAIN).startswith("dnf5")
    return ["dependency", "-y"] if is_dnf5 else ["remove"]


def _refuse_dependents(packages: Collection[PackageId]) -> None:
    """Ask rpm what else needs them. The selection will meet the relations in brackets."""
    if not packages:
        return
    said = programs.run("rpm", "-e", "--test", *map(exact, packages), env=_PLAIN).stderr
    if match := re.search(r"(?m)^\s+([^\s(].*) is needed by \(installed\) (\S+)", said):
        raise KpackError(
            f"this would also remove {match[2]}, which needs {match[1]}; "
            "remove it first, or choose the GPUs that it needs too"
        )


def exact(package: PackageId) -> str:
    word = f"{package.name}-{package.version}" if package.version else package.name
    return f"{word}.{package.architecture}" if package.architecture else word


def simulate(step: Step, database: Database) -> Change:
    """Ask dnf what the step would do. Its status is 1 both for a refusal and for our no."""
    done = programs.run(*step.command, *_SIMULATE, env=_PLAIN)
    change = parse_transaction(done.stdout, database)
    if done.returncode and not change:
        raise programs.failure("dnf", done.returncode, " ".join(done.stderr.split()[-80:]))
    return change


def parse_transaction(text: str, database: Database) -> Change:
    """Read dnf's table of a transaction. A long row goes on in the next line.

    Installing dependencies:
     name  arch  version  repository  size
       replacing  name.arch version          (dnf5 has a space for the dot)
    """
    table, has_summary, _ = text.partition("\nTransaction Summary")
    if not has_summary:
        return Change()
    add, remove = set(), set()
    for heading, rows in re.findall(r"(?m)^(\w.*):\n((?: .*\n)+)", table + "\n"):
        packages = {_id(*row) for row in re.findall(r"(?m)^ (\S+)\s+(\S+)\s+(\S+)", rows)}
        if heading.startswith("Removing"):
            remove |= packages
        elif not heading.startswith("Skipping"):
            add |= packages
        for first, second in re.findall(r"(?m)^ {2,}replacing\s+(\S+)\s+(\S+)", rows):
            for package in database.ids:
                if package.slot == (first, second) or ".".join(package.slot) == first:
                    remove.add(package)
    return Change.of(add, remove)


def install_command(packages: Iterable[str], again: bool) -> list[str]:
    """Return a command for the user. Without --allowerasing, dnf removes nothing for it."""
    return ["dnf", "reinstall" if again else "install", *packages]
