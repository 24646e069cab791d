"""Add what the package database knows to the doctor's findings, and work out the cure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kpack_pkg import gpus
from kpack_pkg.distro import names
from kpack_pkg.distro.machine import hosts, managers
from kpack_pkg.distro.package import Package
from kpack_pkg.groups import ALL
from kpack_pkg.ops.doctor import Diagnosis, Status
from kpack_pkg.targets import Target


def by_relations(
    packages: Sequence[Package], targets: Sequence[Target], found: Sequence[Diagnosis]
) -> Iterator[Diagnosis]:
    """For hosts with only loose files, which have no marker to say what they were built for."""
    judged = {item.host for item in found}
    for host in (host for host in hosts.hosts(packages) if host.name not in judged):
        own = hosts.devices(host.name, packages)
        have = {name for package in own for name in hosts.served(host.name, package)}
        is_whole = any(package.name == names.package(host.name, ALL) for package in own)
        for gpu in targets:
            wanted = gpus.names_for(gpu.processor)
            built = [name for name in wanted if name in {*host.choices, *have}]
            if built:
                status = Status.OK if built[0] in have else Status.NOT_INSTALLED
            else:  # without a list, we cannot tell the two apart
                status = Status.NOT_BUILT if host.choices or is_whole else Status.NOT_INSTALLED
            yield Diagnosis(
                gpu=str(gpu),
                status=status,
                path=host.name,
                host=host.name,
                processor=(built or wanted)[0],
            )


def commands(manager: str, found: Sequence[Diagnosis]) -> list[str]:
    missing, faulty = [], []
    for item in found:
        package = item.host and item.processor and names.package(item.host, item.processor)
        if item.status is Status.NO_BRIDGE:
            missing.append(managers.bridge_package(manager))
        elif item.status is Status.NOT_INSTALLED and package:
            missing.append(package)
        elif item.status in (Status.OTHER_BUILD, Status.DAMAGED) and item.host and package:
            faulty += [item.host, package]
    return [
        managers.install_command(manager, packages, again)
        for packages, again in ((missing, False), (faulty, True))
        if packages
    ]
