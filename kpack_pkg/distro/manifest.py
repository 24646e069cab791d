"""The file in which a host lists the loose files that it gave away. docs/formats.md defines it.

A split binary's marker says which archives it needs. Nothing says that of loose files, so
without a manifest nobody could tell that one is missing, or is another build's.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from kpack_pkg import limits
from kpack_pkg.distro.package import content_of
from kpack_pkg.errors import FormatError, LimitError, UnsupportedError
from kpack_pkg.fs.atomic import write_text
from kpack_pkg.fs.region import open_region
from kpack_pkg.store.loose import folders_above, gpu_folders
from kpack_pkg.targets import is_processor, sort_names

if TYPE_CHECKING:
    from kpack_pkg.distro.packages import PackageSet

_FOLDER, _ENDING = "kpack-manifests", ".json"
_SCHEMA = 1


class Share(NamedTuple):
    """What one device package got."""

    processors: Sequence[str]  # the GPUs that open its files
    needs: Sequence[str]  # the suffixes of the packages whose files those GPUs open too
    files: Mapping[str, str | None]  # path -> its content, if that was known


class Manifest(NamedTuple):
    host: str
    shares: Mapping[str, Share]  # by suffix


def is_manifest(path: str) -> bool:
    return path.endswith(_ENDING) and os.path.basename(os.path.dirname(path)) == _FOLDER


def manifest_path(packages: PackageSet, archive_dir: str) -> str:
    """Within the host's tree. It is empty if no loose file moves.

    The manifest lies beside the archives' folder and not in it, since many specs `%exclude` that.
    """
    if not packages.loose:
        return ""
    first = packages.loose[0]
    has_archives = any(device.archives for device in packages.devices.values())
    if not (has_archives or first.startswith("usr/")):  # stay within its private prefix
        parent = next((f for f in folders_above(first) if f not in gpu_folders(first)), "")
    elif archive_dir.count("/") < 2:  # beside opt/foo is no place of the package's
        parent = archive_dir
    else:
        parent = os.path.dirname(archive_dir)
    return os.path.normpath(os.path.join(parent, _FOLDER, packages.host + _ENDING))


def write_manifest(packages: PackageSet, tree: str, tree_of: Callable[[str], str] | None) -> None:
    """Put the manifest into the host's `tree`, if it needs one.

    `tree_of` gives each device package's tree by its suffix. Pass None if the files may still
    change: their contents are then left out.
    """
    if not packages.manifest:
        return

    def content(suffix: str, path: str) -> str | None:
        if tree_of and os.path.lexists(os.path.join(tree_of(suffix), path)):
            return content_of(tree_of(suffix), path)
        return None

    shares = {
        suffix: Share(
            processors=sort_names([*device.processors, *device.aliases]),
            needs=sorted(device.needs),
            files={path: content(suffix, path) for path in device.loose},
        )._asdict()
        for suffix, device in packages.devices.items()
    }
    fields = {"schema": _SCHEMA, "host": packages.host, "packages": shares}
    place = os.path.join(tree, packages.manifest)
    new_folders = [folder for folder in folders_above(packages.manifest) if not _has(tree, folder)]
    write_text(place, json.dumps(fields, indent=1, sort_keys=True) + "\n", 0o644)
    for folder in new_folders:  # whatever the umask
        os.chmod(os.path.join(tree, folder), 0o755)


def _has(tree: str, path: str) -> bool:
    return os.path.exists(os.path.join(tree, path))


def read_manifest(path: str) -> Manifest:
    region = open_region(path)
    if region.size > limits.TEXT_BYTES:
        raise LimitError(f"it has {region.size} bytes, past the limit of {limits.TEXT_BYTES}")
    try:
        fields = json.loads(region.read())
        if _typed(fields["schema"], int) > _SCHEMA:
            raise UnsupportedError("a later release of kpack-pkg wrote it; use that release")
        shares = {suffix: _share(item) for suffix, item in _typed(fields["packages"], dict).items()}
        if not all(other in shares for share in shares.values() for other in share.needs):
            raise ValueError
        return Manifest(_typed(fields["host"], str), shares)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise FormatError("this manifest is damaged; build the package again") from None


def _share(fields: Any) -> Share:
    share = Share(
        processors=_typed(fields["processors"], list),
        needs=_typed(fields["needs"], list),
        files=_typed(fields["files"], dict),
    )
    is_text = all(item is None or isinstance(item, str) for item in share.files.values())
    if not (is_text and share.processors and all(map(is_processor, share.processors))):
        raise ValueError
    return share


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value
