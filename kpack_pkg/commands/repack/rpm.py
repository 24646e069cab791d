"""A finished .rpm, and the new ones that are made of it."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from typing import Any

from kpack_pkg.base.errors import FormatError, UnsupportedError
from kpack_pkg.commands.repack.contents import Member, NewPackage, Original, WrittenPackage
from kpack_pkg.fs.region import open_region
from kpack_pkg.gpu.groups import ANY
from kpack_pkg.package_files import names
from kpack_pkg.package_files.extract import Extractor, tar_from
from kpack_pkg.package_files.rpm import tags
from kpack_pkg.package_files.rpm.filelists import Lister
from kpack_pkg.package_files.rpm.header import LEAD_SIZE, Header, Kind, Value, lead_for, read_header
from kpack_pkg.package_files.rpm.read import check_digests, read_rpm
from kpack_pkg.package_files.rpm.write import RpmFile, add_relation, write_rpm
from kpack_pkg.subpackages import rpm
from kpack_pkg.subpackages.package_set import PackageSet, Relations

# It sorts above the original, and below the same release with any number after it.
_RELEASE_SUFFIX = ".kpack1"
_LEVEL, _QUICK_LEVEL = 9, 1


class OriginalRpm(Original):
    def __init__(self, path: str, root: str) -> None:
        package, command = read_rpm(path, root)
        check_digests(path)
        region = open_region(path)
        _, end = read_header(region, LEAD_SIZE)
        self._header, _ = read_header(region, end + -end % 8)
        self._lead = region.read(0, LEAD_SIZE)
        self.root, self.name, self._old_version = root, package.name, package.version
        self._architecture = package.architecture
        provided = self._items(tags.RELATIONS["Provides"][0])
        isa = re.compile(rf"{re.escape(self.name)}\([\w-]+-\d\d\)")
        with_isa = filter(isa.fullmatch, provided)
        self._host = rpm.RpmHost(
            self.name, package.version + _RELEASE_SUFFIX, next(with_isa, "").removeprefix(self.name)
        )
        # These three become part of a file's name.
        if not (re.fullmatch(rpm.NAME, self.name) and re.fullmatch(rpm.VERSION, package.version)):
            raise FormatError("damaged: its header has no valid name and version")
        if not re.fullmatch(r"\w+", self._architecture):
            raise FormatError("damaged: its header has no valid architecture")
        self._label = self._host.version.rpartition(":")[2]
        self.libdir = "usr/lib" if self._architecture == "noarch" else "usr/lib64"
        self.debug_tag = f"-{self._label}.{self._architecture}"
        self._read_files()
        with tar_from(command, path, scratch=root) as tar:
            Extractor(root, lambda *_: True).extract(tar)

    def _items(self, tag: int) -> list[Any]:
        return self._header[tag].items if tag in self._header else []

    def _read_files(self) -> None:
        folders, indexes = self._items(tags.FOLDER_NAMES), self._items(tags.FOLDER_INDEXES)
        paths = (folders[n] + name for n, name in zip(indexes, self._items(tags.BASE_NAMES)))
        self.paths = [path.lstrip("/") for path in paths]
        self._positions = {path: position for position, path in enumerate(self.paths)}
        self._sizes = self._items(tags.LONG_FILE_SIZES) or self._items(tags.FILE_SIZES)
        self.fixed = [
            p for p, flags in zip(self.paths, self._items(tags.FLAGS)) if flags & tags.CONFIG
        ]
        self.installed_size = sum(self._items(tags.LONG_SIZE) or self._items(tags.SIZE))
        (algorithm,) = self._items(tags.DIGEST_ALGORITHM) or [1]
        if algorithm not in tags.DIGEST_NAMES:
            raise UnsupportedError(f"its files have digests of the unknown kind {algorithm}")
        self._algorithm = algorithm

    def also_needed(self, packages: PackageSet) -> list[str]:
        return [names.RPM_BRIDGE] if packages.bridge else []

    def write(self, new: NewPackage, packages: PackageSet, folder: str) -> WrittenPackage:
        header, members = dict(self._header), list(new.members)
        name, architecture = self.name, self._architecture
        if new.suffix is not None:
            name = packages.name(new.suffix) + ("-debuginfo" if new.is_debug else "")
            architecture = architecture if new.suffix in packages.devices else "noarch"
            header = self._new_header(name, new, architecture)
        header[tags.RELEASE] = Value(Kind.STRING, [self._label.rpartition("-")[2]])
        isa = self._host.isa if architecture != "noarch" else ""
        for provided in (name, name + isa):  # the host also keeps those of its old version
            add_relation(header, "Provides", f"{provided} = {self._host.version}")
        for kind, items in self._relations(new, packages).items():
            for item in items:
                add_relation(header, kind, item)
        files = [self._file(member, is_host=new.suffix is None) for member in members]
        added = [member.path for member in members if member.path not in self._positions]
        shared = [self.libdir, "usr/lib/debug/" + self.libdir, *self._prefixes()]
        for path in sorted(
            {*Lister(self.root, shared, True).folders(added)} - {m.path for m in members}
        ):
            facts = {**self._facts(None, new.suffix is None), tags.MODES: stat.S_IFDIR | 0o755}
            files.append(RpmFile(path, facts, 0))
        path = os.path.join(folder, f"{name}-{self._label}.{architecture}.rpm")
        lead = lead_for(name, self._lead)
        size = write_rpm(path, lead, header, files, _QUICK_LEVEL if new.is_compressed else _LEVEL)
        return WrittenPackage(path, name, os.path.getsize(path), size, new.is_debug)

    def _prefixes(self) -> list[str]:
        return [os.path.dirname(prefix.strip("/")) for prefix in self._items(tags.PREFIXES)]

    def _new_header(self, name: str, new: NewPackage, architecture: str) -> Header:
        header = {tag: self._header[tag] for tag in tags.OF_THE_SOURCE if tag in self._header}
        suffix, device = new.suffix or "", name.removesuffix("-debuginfo")
        summary, lines = names.summary(self.name, suffix), names.description(self.name, suffix)
        if new.is_debug:
            summary = f"Debug information for package {device}"
            lines = [f"This package has the GPU code of {device}, with its debug information."]
        # rpm refuses to relocate a package that has files outside its prefixes.
        prefixes = tuple(os.path.join(prefix, "") for prefix in self._items(tags.PREFIXES))
        if not all(f"/{member.path}".startswith(prefixes) for member in new.members):
            header.pop(tags.PREFIXES, None)
        return {
            **header,
            tags.NAME: Value(Kind.STRING, [name]),
            tags.ARCHITECTURE: Value(Kind.STRING, [architecture]),
            tags.SUMMARY: Value(Kind.TRANSLATED, [summary]),
            tags.DESCRIPTION: Value(Kind.TRANSLATED, ["\n".join(lines)]),
            tags.DIGEST_ALGORITHM: Value(Kind.INT32, [self._algorithm]),
        }

    def _relations(self, new: NewPackage, packages: PackageSet) -> Relations:
        """Those of a build, except that the host, and not a device package, ties their versions.

        dnf removes nothing to make way for an upgrade, so a device package that required exactly
        this host would hold back the next official one.
        """
        host = self._host
        isa = host.isa
        any_device = packages.name(ANY) + isa
        if new.suffix is None:
            others = [f"{any_device} {sign} {host.version}" for sign in "<>"]
            return {**rpm.relations(host, packages), "Conflicts": others}
        if new.is_debug:
            return {}
        found = rpm.subpackage_relations(host, packages, new.suffix)
        if new.suffix in packages.devices:
            exact, lenient = host.exact(self.name), f"{self.name}{isa} >= {self._old_version}"
            found["Requires"] = [lenient if item == exact else item for item in found["Requires"]]
            found["Provides"] = [*found["Provides"], f"{any_device} = {host.version}"]
        return found

    def _facts(self, origin: str | None, is_host: bool) -> dict[int, Any]:
        facts = {}
        for tag, (_, usual) in tags.PER_FILE.items():
            if self._items(tag) and (is_host or tag not in tags.OF_THE_HOST_ALONE):
                facts[tag] = usual if origin is None else self._items(tag)[self._positions[origin]]
        if origin is None:
            (facts[tags.TIMES],) = self._items(tags.BUILD_TIME) or [0]
        return facts

    def _file(self, member: Member, is_host: bool) -> RpmFile:
        facts = self._facts(member.origin, is_host)
        if member.link is not None:
            usual = (tags.DIGESTS, tags.COLOURS, tags.CAPABILITIES)
            facts.update((tag, tags.PER_FILE[tag][1]) for tag in usual if tag in facts)
            facts.update({tags.MODES: stat.S_IFLNK | 0o777, tags.LINKS: member.link})
            return RpmFile(member.path, facts, len(os.fsencode(member.link)))
        if member.origin and (
            facts[tags.FLAGS] & tags.GHOST or not stat.S_ISREG(facts[tags.MODES])
        ):
            return RpmFile(member.path, facts, self._sizes[self._positions[member.origin]])
        content = member.content(self.root)
        digest = hashlib.new(tags.DIGEST_NAMES[self._algorithm], usedforsecurity=False)
        region = open_region(content)
        for chunk in region.chunks():
            digest.update(chunk)
        return RpmFile(
            member.path, {**facts, tags.DIGESTS: digest.hexdigest()}, region.size, content
        )
