"""Find a GPU that has a library's code, but none of the loose files that the library opens."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator

from kpack_pkg.base.errors import shown
from kpack_pkg.device_code.loose_files import LooseRules, is_optional, library_folder, library_of
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.gpu.choice import own_file_owners
from kpack_pkg.gpu.table import members
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.split.earlier_run import device_trees
from kpack_pkg.split.request import Request
from kpack_pkg.split.survey import Survey


def missing_loose_files(request: Request, survey: Survey) -> Iterator[str]:
    """Yield a warning for each folder of kernel files that lacks a GPU of its library.

    A folder is taken to serve the binaries that are named after its library, even from another
    package of the build. If there are none, it serves all those of its own package.
    """
    built = {
        binary.file.path: {target.processor for objects in binary.code for target in objects}
        for binary in survey.fat
    }
    if not built:
        return
    in_this_package = _owners([*survey.paths, *survey.imported, *_paths_in(device_trees(request))])
    folders = {folder: set(owners) for folder, owners in in_this_package.items()}
    if any(library_of(os.path.basename(path)) for path in built):
        elsewhere = [*request.other_trees, *request.shards]  # other packages may take from those
        for folder, owners in _owners(_paths_in(elsewhere)).items():
            folders.setdefault(folder, set()).update(owners)
    for folder, owners in sorted(folders.items()):
        library = library_of(folder)
        users = [
            path for path in built if library and library_of(os.path.basename(path)) == library
        ]
        if not users and folder in in_this_package:
            users = list(built)
        processors = sort_names(name for path in users for name in built[path])
        if lacking := [name for name in processors if not _is_served(name, owners)]:
            user = next(path for path in users if lacking[0] in built[path])
            yield (
                f"{shown(user)} has code for {', '.join(lacking)}, but {shown(folder)} has kernel "
                "files only for other GPUs, so the library will probably fail there; "
                "build both for the same targets"
            )


def _paths_in(roots: Iterable[str]) -> Iterator[str]:
    for listing in map(list_tree, roots):
        yield from (*listing.files, *listing.symlinks)


def _owners(paths: Iterable[str]) -> dict[str, set[str]]:
    """Map each folder that a library needs to the GPUs that it has files or links for."""
    rules = LooseRules()
    by_folder: dict[str, set[str]] = {}
    for path in paths:
        if owner := rules.link_owner(path):  # it may link to a folder
            folder = library_folder(f"{path}/file" if rules.owner(path) is None else path)
            if folder and not is_optional(folder):
                by_folder.setdefault(folder, set()).add(owner)
    return by_folder


def _is_served(processor: str, owners: Collection[str]) -> bool:
    """Return whether the processor, or any GPU that runs this generic, has files to open."""
    return any(own_file_owners(name, owners) for name in [processor, *members(processor)])
