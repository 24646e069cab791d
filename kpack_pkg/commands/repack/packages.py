"""Say which packages are made of a split one, and what files and relations each of them has.

No path of the original ever leaves the host. Its next official version has the same paths and
knows nothing of our packages, and it must be able to replace the host without removing anything.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from kpack_pkg.base.errors import blame
from kpack_pkg.package_files import names
from kpack_pkg.package_files.original import Effort, NewPackage, Original, remaining_paths
from kpack_pkg.package_files.rpm.original import OriginalRpm
from kpack_pkg.package_files.rpm.rich_relations import split_relations
from kpack_pkg.settings import Settings
from kpack_pkg.subpackages import rpm
from kpack_pkg.subpackages.package_set import PackageSet, Relations
from kpack_pkg.subpackages.plan import HostPlan

if TYPE_CHECKING:
    from kpack_pkg.package_files.deb.original import OriginalDeb


def one_package(original: Original, plans: Sequence[HostPlan]) -> list[NewPackage]:
    """Describe the host with its archives inside, and one package for all its debug archives."""
    devices = [device for plan in plans for device in plan.packages.devices.values()]
    surveys = [plan.job.plan.survey for plan in plans]
    archives = [path for device in devices for path in device.archives]
    unneeded = {path for survey in surveys for path in survey.unneeded}
    paths = [*remaining_paths(original, unneeded), *archives]

    host = plans[0].packages._replace(devices={}, bridge=any(p.packages.bridge for p in plans))
    relations = _relations(original, host).get(original.name, {})
    if archives and host.runtime:
        _add_runtime(original, relations, host.runtime)
    built = (processor for survey in surveys for processor in survey.built)
    relations.update(original.relations_on_earlier_repacks(built))
    is_compressed = host.is_compressed and 2 * _size(original, archives) > _size(original, paths)
    packages = [
        NewPackage(original.name, paths, relations, effort=Effort.for_content(is_compressed))
    ]

    debug_archives = [path for device in devices for path in device.debug_archives]
    if debug_archives:
        # Its name is not that of the host's own debug package, which still fits. It needs no exact
        # version of the host, since that would hold back the next official one.
        debug = _debug_package(original, f"{original.name}-gfx", original.name, debug_archives)
        packages.append(debug._replace(effort=Effort.for_content(host.is_compressed)))
    return packages


def package_set(original: Original, plans: Sequence[HostPlan]) -> list[NewPackage]:
    """Describe the host, H-gfx-all, the device packages and their debug packages."""
    (plan,) = plans
    split = plan.packages
    relations = _relations(original, split._replace(runtime=None))
    if split.runtime:
        _add_runtime(original, relations[original.name], split.runtime)
    packages = [NewPackage(original.name, original.paths, relations[original.name])]
    for suffix in split.suffixes:
        name, device = split.name(suffix), split.devices.get(suffix)
        empty_kind = "metapackage" if original.kind == "deb" else "package"
        package = NewPackage(
            name=name,
            paths=device.archives if device else [],
            relations=relations[name],
            summary=names.summary(original.name, suffix),
            description=names.description(original.name, suffix, empty_kind),
            effort=Effort.for_content(split.is_compressed and device is not None),
        )
        packages.append(package)
        if device and device.debug_archives:
            needed = f"{name} (= {original.new_version})" if original.kind == "deb" else None
            debug = _debug_package(original, name, needed, device.debug_archives)
            packages.append(debug._replace(effort=Effort.for_content(split.is_compressed)))
    return packages


def _debug_package(
    original: Original, stem: str, needed: str | None, debug_archives: Sequence[str]
) -> NewPackage:
    deb_name, rpm_name = names.debug_packages(stem)
    is_deb = original.kind == "deb"
    return NewPackage(
        name=deb_name if is_deb else rpm_name,
        paths=debug_archives,
        relations={"Depends" if is_deb else "Requires": [needed]} if needed else {},
        summary=f"debug symbols for {stem}" if is_deb else f"Debug information for package {stem}",
        description=[f"This package has GPU code of {original.name}, with its debug information."],
        is_debug=True,
    )


def _size(original: Original, paths: Sequence[str]) -> int:
    places = (os.path.join(original.root, path) for path in paths)
    return sum(os.lstat(place).st_size for place in places if os.path.isfile(place))


def _relations(original: Original, split: PackageSet) -> dict[str, Relations]:
    """Return the relations that a build would give each package, by its name."""
    if isinstance(original, OriginalRpm):
        return rpm.render(split, rpm.RpmHost(original.new_version, original.isa))

    from kpack_pkg.subpackages import debian  # RPM systems lack python-debian

    staying = debian.processors_of_files(original.paths, any_name=False) if split.devices else ()
    stanza = cast("OriginalDeb", original).stanza
    return debian.render(split, debian.DebianHost(original.new_version, stanza, staying))


def _add_runtime(original: Original, relations: Relations, runtime: str) -> None:
    if original.kind == "deb":
        relations.setdefault("Depends", []).append(runtime.strip(", "))
    else:
        relations.setdefault("Requires", []).extend(split_relations(runtime))


def check_runtime_relation(kind: str, settings: Settings) -> None:
    """Refuse a --runtime-depends that is not in the syntax of this format."""
    if settings.runtime_relation is None:
        return
    if kind == "deb":
        from kpack_pkg.package_build.debhelper.settings_file import with_words

        with_words(settings, [("runtime_depends", settings.runtime_relation)], "--{}")
        return
    with blame("--runtime-depends"):
        split_relations(settings.runtime_relation)
