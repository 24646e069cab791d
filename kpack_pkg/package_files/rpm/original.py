"""Unpack a finished .rpm, and write the new ones that are made of it."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu.groups import ALL
from kpack_pkg.gpu.targets import sort_names
from kpack_pkg.package_files import names
from kpack_pkg.package_files.extract import Extractor, tar_from
from kpack_pkg.package_files.original import Effort, NewPackage, Original
from kpack_pkg.package_files.rpm import tags
from kpack_pkg.package_files.rpm.filelists import FileListWriter
from kpack_pkg.package_files.rpm.header import LEAD_SIZE, Header, Kind, Value, lead_for, read_header
from kpack_pkg.package_files.rpm.read import check_digests, read_rpm
from kpack_pkg.package_files.rpm.write import RpmFile, add_relation, write_rpm

# It sorts above the original, and below the same release with any number after it.
_RELEASE_SUFFIX = ".kpack1"
_ZSTD_LEVELS = {Effort.LEAST: 1, Effort.USUAL: 9, Effort.MOST: 19}
_MD5 = 1  # the digest of files where the header names none


def unpack_rpm(path: str, root: str, tag: str) -> OriginalRpm:
    """Unpack the package into `root`. The new packages' release will end in `tag`."""
    package, command = read_rpm(path, root)
    check_digests(path)
    label = f"{package.name}-{package.version}.{package.architecture}"
    if not re.fullmatch(r"\w[\w.+:~^-]*", label, re.ASCII):  # it becomes a file's name
        raise FormatError("damaged: its header has no valid name, version and architecture")

    region = open_region(path)
    _, signature_end = read_header(region, LEAD_SIZE)
    header, _ = read_header(region, signature_end + -signature_end % 8)
    (algorithm,) = _values(header, tags.DIGEST_ALGORITHM) or [_MD5]
    if algorithm not in tags.DIGEST_NAMES:
        raise UnsupportedError(f"its files have digests of the unknown kind {algorithm}")
    with tar_from(command, path, scratch=root) as tar:
        Extractor(root).extract(tar)

    paths = _paths_in(header)
    flags = _values(header, tags.FLAGS)
    return OriginalRpm(
        root=root,
        name=package.name,
        version=package.version,
        new_version=f"{package.version}{_RELEASE_SUFFIX}.{tag}",
        architecture=package.architecture,
        paths=paths,
        config_files={path for path, flag in zip(paths, flags) if flag & tags.CONFIG},
        prefixes=[prefix.strip("/") for prefix in _values(header, tags.PREFIXES)],
        libdir="usr/lib" if package.architecture == "noarch" else "usr/lib64",
        installed_size=sum(_values(header, tags.LONG_SIZE) or _values(header, tags.SIZE)),
        lead=region.read(0, LEAD_SIZE),
        header=header,
        isa=_isa_of(package.name, header),
        algorithm=algorithm,
        positions={path: position for position, path in enumerate(paths)},
    )


@dataclass(frozen=True)
class OriginalRpm(Original):
    kind = "rpm"

    lead: bytes
    header: Header
    isa: str  # such as (x86-64), or nothing for noarch
    algorithm: int  # of the files' digests
    positions: Mapping[str, int]  # of each path in the header's lists

    def relations_on_earlier_repacks(self, processors: Iterable[str]) -> dict[str, list[str]]:
        """Obsolete the device packages of release 0.2's repack, which took the loose files.

        The version is exact, since a distribution may have packages of such names too.
        """
        packages = (names.package(self.name, suffix) for suffix in (ALL, *sort_names(processors)))
        return {"Obsoletes": [f"{name} = {self.version}{_RELEASE_SUFFIX}" for name in packages]}

    def _write(self, package: NewPackage, folder: str) -> tuple[str, int]:
        is_host = package.name == self.name
        architecture = self.architecture if is_host or package.paths else "noarch"
        # The host keeps all that it provided, so a -devel package of the old version can stay.
        header = dict(self.header) if is_host else self._sibling_header(package, architecture)
        header[tags.RELEASE] = Value(Kind.STRING, [self.new_version.rpartition("-")[2]])
        add_relation(header, "Provides", f"{package.name} = {self.new_version}")
        if architecture != "noarch":
            add_relation(header, "Provides", f"{package.name}{self.isa} = {self.new_version}")
        for kind, relations in package.relations.items():
            for relation in relations:
                add_relation(header, kind, relation)

        files = [self._describe_file(path, is_host) for path in package.paths]
        for path in self._new_folders(package.paths):
            values = {**self._file_values(None, is_host), tags.MODES: stat.S_IFDIR | 0o755}
            files.append(RpmFile(path, values, 0))

        version = self.new_version.rpartition(":")[2]
        path = os.path.join(folder, f"{package.name}-{version}.{architecture}.rpm")
        level = _ZSTD_LEVELS[package.effort]
        installed_size = write_rpm(path, lead_for(package.name, self.lead), header, files, level)
        return path, installed_size

    def _sibling_header(self, package: NewPackage, architecture: str) -> Header:
        """Make the header of another package from the same source."""
        header = {tag: self.header[tag] for tag in tags.OF_THE_SOURCE if tag in self.header}
        # rpm refuses to relocate a package that has files outside its prefixes.
        prefixes = tuple(os.path.join("/", prefix, "") for prefix in self.prefixes)
        if not all(f"/{path}".startswith(prefixes) for path in package.paths):
            header.pop(tags.PREFIXES, None)
        header[tags.NAME] = Value(Kind.STRING, [package.name])
        header[tags.ARCHITECTURE] = Value(Kind.STRING, [architecture])
        header[tags.SUMMARY] = Value(Kind.TRANSLATED, [package.summary])
        header[tags.DESCRIPTION] = Value(Kind.TRANSLATED, ["\n".join(package.description)])
        header[tags.DIGEST_ALGORITHM] = Value(Kind.INT32, [self.algorithm])
        return header

    def _new_folders(self, paths: Sequence[str]) -> list[str]:
        """Return the folders that a package must own, so that they go when its new files do."""
        new_files = [path for path in paths if path not in self.positions]
        old_folders = {os.path.dirname(path) for path in self.paths} - self.positions.keys()
        not_ours = [self.libdir, f"usr/lib/debug/{self.libdir}", *old_folders]
        not_ours += map(os.path.dirname, self.prefixes)
        folders = FileListWriter(self.root, not_ours, literal_quotes=True).folders(new_files)
        return [folder for folder in folders if folder not in self.positions]

    def _file_values(self, position: int | None, is_host: bool) -> dict[int, Any]:
        """Return what each tag says of the file at `position`, or else of a new file."""
        values = {}
        for tag, (_, default) in tags.PER_FILE.items():
            if _values(self.header, tag) and (is_host or tag not in tags.OF_THE_HOST_ALONE):
                values[tag] = default if position is None else self.header[tag].items[position]
        if position is None:
            (values[tags.TIMES],) = _values(self.header, tags.BUILD_TIME) or [0]
        return values

    def _describe_file(self, path: str, is_host: bool) -> RpmFile:
        position = self.positions.get(path)
        values = self._file_values(position, is_host)
        has_content = stat.S_ISREG(values[tags.MODES]) and not values[tags.FLAGS] & tags.GHOST
        if position is not None and not has_content:
            sizes = self.header.get(tags.LONG_FILE_SIZES) or self.header[tags.FILE_SIZES]
            return RpmFile(path, values, sizes.items[position])
        content = os.path.join(self.root, path)
        region = open_region(content)
        digest = hashlib.new(tags.DIGEST_NAMES[self.algorithm], usedforsecurity=False)
        for chunk in region.chunks():
            digest.update(chunk)
        return RpmFile(path, {**values, tags.DIGESTS: digest.hexdigest()}, region.size, content)


def _values(header: Header, tag: int) -> list[Any]:
    return header[tag].items if tag in header else []


def _paths_in(header: Header) -> list[str]:
    """List the files' paths, without the leading slash. That of the root folder is empty."""
    folders = _values(header, tags.FOLDER_NAMES)
    entries = zip(_values(header, tags.FOLDER_INDEXES), _values(header, tags.BASE_NAMES))
    return [(folders[index] + name).lstrip("/") for index, name in entries]


def _isa_of(name: str, header: Header) -> str:
    names_tag, _, _ = tags.RELATIONS["Provides"]
    for provided in _values(header, names_tag):
        if match := re.fullmatch(rf"{re.escape(name)}(\([\w-]+-\d\d\))", provided):
            return match[1]
    return ""
