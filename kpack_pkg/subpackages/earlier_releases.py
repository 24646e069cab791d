"""The names and relations that releases 0.1 and 0.2 wrote, and that machines still have.

On Debian such a host has `H-gfx-all | H-gfx-any`. With selectors it also has our dependencies on
each device package, but with kpack-gfx-default as one more alternative.

With RPM a machine chose its GPUs through empty *selector* packages, and a host has these:

    (H-gfx-all or (H-gfxA and H-gfxB) or kpack-gfxA or kpack-gfxB or kpack-gfx-none)
    (H-gfxA if kpack-gfxA)        one for each device package
"""

from __future__ import annotations

from collections.abc import Iterable

from kpack_pkg.gpu.groups import ANY
from kpack_pkg.gpu.targets import is_real_processor, sort_names
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Compound, Named, names_in

DEFAULT = "kpack-gfx-default"
_PREFIX = "kpack-"
_NO_GPU = "kpack-gfx-none"


def selectors_for(processors: Iterable[str]) -> list[str]:
    """Name the selectors of these processors, and the one that lets a host do without any."""
    return [*(_PREFIX + name for name in sort_names(processors)), _NO_GPU]


def selected_processor(name: str) -> str | None:
    """Return the processor that a selector of this name chooses."""
    processor = name.removeprefix(_PREFIX)
    return processor if processor != name and is_real_processor(processor) else None


def is_selector(name: str) -> bool:
    return name == _NO_GPU or selected_processor(name) is not None


def has_earlier_relations(package: Package) -> bool:
    """Say whether this is a host with the relations of release 0.1 or 0.2."""
    any_device = names.package(package.name, ANY)
    required = (relation.name for relation in names_in(package.relations.requires))
    return any(name == any_device or is_selector(name) for name in required)


def packages_by_selector(host: Package) -> dict[str, str]:
    """Map each processor to the package that its selector makes an RPM host bring."""
    packages = {}
    for term in host.relations.requires:
        if isinstance(term, Compound) and term.word == "if" and isinstance(term.parts[0], Named):
            for selector in names_in(term.parts[1:]):
                if processor := selected_processor(selector.name):
                    packages[processor] = term.parts[0].plain_name
    return packages
