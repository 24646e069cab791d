"""An RPM machine. docs/rpm.md explains the selectors."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence

from kpack_pkg.distro import names, tools
from kpack_pkg.distro.machine import hosts
from kpack_pkg.distro.package import Package
from kpack_pkg.distro.rpm import query
from kpack_pkg.groups import ALL
from kpack_pkg.targets import is_processor


def installed(root: str | None = None) -> list[Package]:
    """Only those that mention a package of ours: a machine has thousands of others."""
    options = [] if root is None else ["--root", os.path.abspath(root)]
    text = tools.output("rpm", *options, "-qa", "--queryformat", query.FORMAT + r"\n")
    return [
        query.package_of(part.splitlines(), "") for part in text.split("\n\n") if "-gfx" in part
    ]


def commands(processors: Collection[str] | None, options: Sequence[str]) -> list[list[str]]:
    """Add first, then remove: the other way round, dnf would take the libraries away too."""
    present = installed()
    have = {package.name for package in present}
    selectors = (
        set() if processors is None else set(map(names.selector, processors)) or {names.NONE}
    )
    add, remove = set(selectors), {name for name in have if _is_selector(name)}
    for host in hosts.hosts(present):
        everything = names.package(host.name, ALL)
        accepted = {item.name for choices in host.requires for item in choices}
        # A host that does not know kpack-gfx-none does not know the members of its generics either.
        is_served = names.NONE in accepted or selectors <= accepted
        wanted = {
            package for name, package in host.choices.items() if names.selector(name) in selectors
        }
        if not (selectors and is_served) or everything in wanted:
            add.add(everything)
            continue
        if not selectors & accepted:  # it has code for none of them, and would else take all
            add.add(names.NONE)
        own = hosts.devices(host.name, present)
        remove |= {package.name for package in own} - hosts.with_needs(wanted, own)
    steps = [
        (["dnf", "install", *options], add - have),
        (["dnf", "remove", *options, "--setopt=clean_requirements_on_remove=False"], remove - add),
    ]
    return [[*command, *sorted(packages)] for command, packages in steps if packages]


def _is_selector(name: str) -> bool:
    rest = name.removeprefix(names.OWN_PREFIX)
    return name == names.NONE or (rest != name and is_processor(rest))
