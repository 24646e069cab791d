"""Unpack a finished .deb, and write the new ones that are made of it."""

from __future__ import annotations

import copy
import hashlib
import os
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError
from kpack_pkg.fs.links import folders_above
from kpack_pkg.fs.region import open_region
from kpack_pkg.package_files.deb.control import Control, Stanza
from kpack_pkg.package_files.deb.write import Content, TarMembers, write_deb
from kpack_pkg.package_files.extract import Extractor, tar_from
from kpack_pkg.package_files.original import NewPackage, Original

_DOCS = "usr/share/doc"
_CPUS = {"amd64": "x86_64", "arm64": "aarch64", "ppc64el": "powerpc64le", "riscv64": "riscv64"}
_INHERITED_FIELDS = (
    *("Source", "Version", "Architecture", "Multi-Arch", "Maintainer", "Section", "Priority"),
    *("Homepage", "Built-Using", "Static-Built-Using"),
)
_VALID_FIELDS = {  # each becomes part of a file's name
    "Package": r"[a-z0-9][a-z0-9+.-]+",
    "Version": r"[0-9][A-Za-z0-9.+~:-]*",
    "Architecture": r"[a-z0-9-]+",
}

ControlFiles = Mapping[str, tuple[tarfile.TarInfo, "bytes | None"]]


def unpack_deb(path: str, root: str, tag: str) -> OriginalDeb:
    """Unpack the package into `root`. The new packages' version will end in `tag`."""
    path = os.path.abspath(path)
    control_files = dict(_read_control_files(path, root))
    stanza = _stanza_in(control_files)
    for key, pattern in _VALID_FIELDS.items():
        if not re.fullmatch(pattern, stanza.get(key)):
            raise FormatError(f"damaged: its control file has no valid {key}")
    with tar_from(["dpkg-deb", "--fsys-tarfile", path], path, scratch=root) as tar:
        Extractor(root).extract(tar)
        members = {_path_of(member.name): member for member in tar.getmembers()}
    cpu = _CPUS.get(stanza.get("Architecture"))
    # A line of conffiles may start with a flag, such as remove-on-upgrade.
    conffiles = re.findall(r"(?m)^(?:\S+ +)??/(.*?)\s*$", _text_of(control_files, "conffiles"))
    return OriginalDeb(
        root=root,
        name=stanza.get("Package"),
        version=stanza.get("Version"),
        new_version=f"{stanza.get('Version')}{_version_suffix(stanza)}.{tag}",
        architecture=stanza.get("Architecture"),
        paths=list(members),
        config_files=frozenset(conffiles),
        prefixes=(),
        libdir=f"usr/lib/{cpu}-linux-gnu" if cpu else "usr/lib",
        installed_size=_installed_size(members.values()),
        control_files=control_files,
        members=members,
        time=int(max((member.mtime for member in members.values()), default=0)),
    )


@dataclass(frozen=True)
class OriginalDeb(Original):
    kind = "deb"

    control_files: ControlFiles
    members: Mapping[str, tarfile.TarInfo]  # by path
    time: int  # all that is new has it, so that the result is reproducible

    @property
    def stanza(self) -> Stanza:
        """Return a copy of its control file."""
        return _stanza_in(self.control_files)

    def _write(self, package: NewPackage, folder: str) -> tuple[str, int]:
        data = self._data_members(package)
        installed_size = _installed_size(member for member, _ in data)
        stanza = self._new_stanza(package)
        stanza.set("Installed-Size", str(installed_size // 1024))

        control = dict(self.control_files) if package.name == self.name else {}
        control.setdefault("", (self._new_member("", tarfile.DIRTYPE), None))
        for name, text in (("control", "".join(stanza.lines)), ("md5sums", self._md5sums(data))):
            content = text.encode("utf-8", "surrogateescape")
            member = self._new_member(name, tarfile.REGTYPE)
            member.size = len(content)
            control[name] = member, content

        version = self.new_version.rpartition(":")[2]
        path = os.path.join(folder, f"{package.name}_{version}_{self.architecture}.deb")
        write_deb(path, list(control.values()), data, self.time, package.effort)
        return path, installed_size

    def _new_stanza(self, package: NewPackage) -> Stanza:
        stanza = self.stanza
        source = stanza.get("Source") or self.name
        stanza.set("Source", source if "(" in source else f"{source} ({self.version})")
        stanza.set("Version", self.new_version)
        if package.name == self.name:
            # The -dev and debug packages need exactly the old version, and can so stay installed.
            _add_relations(stanza, "Provides", [f"{self.name} (= {self.version})"])
        else:
            stanza = _sibling_stanza(package, stanza)
        for key, relations in package.relations.items():
            _add_relations(stanza, key, relations)
        return stanza

    def _data_members(self, package: NewPackage) -> TarMembers:
        """List the members of data.tar, in the order that dpkg-deb would give them."""
        origins = {path: path for path in package.paths}  # path -> where its content is
        is_host = package.name == self.name
        links = {}
        if package.is_debug:  # it depends on a package that has the copyright file
            (parent,) = package.relations["Depends"]
            links[f"{_DOCS}/{package.name}"] = parent.split()[0]
        elif not is_host:
            origins.update(self._copies_of_docs(package.name))
        new_paths = [p for p in (*origins, *links) if not (is_host and p in self.members)]
        folders = {"", *(folder for path in new_paths for folder in folders_above(path))}

        members: list[tuple[tarfile.TarInfo, Content]] = []
        first_names: dict[int, str] = {}  # by inode
        for path in sorted({*origins, *links, *folders}, key=lambda path: path.split("/")):
            if path in origins:
                members.append(self._file_member(path, origins[path], first_names))
            elif path in links:
                link = self._new_member(path, tarfile.SYMTYPE)
                link.linkname = links[path]
                members.append((link, None))
            elif path in self.members and self.members[path].isdir():
                members.append((copy.copy(self.members[path]), None))
            else:
                members.append((self._new_member(path, tarfile.DIRTYPE), None))
        # Symlinks come last, so that none is unpacked before what it leads to.
        return sorted(members, key=lambda member: member[0].issym())

    def _copies_of_docs(self, name: str) -> dict[str, str]:
        """Map the copyright file and changelog of a new package to those of the original."""
        folder = f"{_DOCS}/{self.name}/"
        wanted = f"{folder}copyright", f"{folder}changelog.Debian"
        return {
            f"{_DOCS}/{name}/{path.removeprefix(folder)}": path
            for path, member in self.members.items()
            if member.isfile() and path.startswith(wanted)
        }

    def _new_member(self, path: str, kind: bytes) -> tarfile.TarInfo:
        member = tarfile.TarInfo(f"./{path}")
        member.type, member.mtime = kind, self.time
        member.mode = {tarfile.DIRTYPE: 0o755, tarfile.SYMTYPE: 0o777, tarfile.REGTYPE: 0o644}[kind]
        member.uname = member.gname = "root"
        return member

    def _file_member(
        self, path: str, origin: str, first_names: dict[int, str]
    ) -> tuple[tarfile.TarInfo, Content]:
        """Describe `path` as the original describes `origin`, with the size that it has now.

        Hard links are found anew, since the name that held their content may be gone.
        """
        if origin in self.members:
            member = copy.copy(self.members[origin])
            member.name = f"./{path}"
        else:
            member = self._new_member(path, tarfile.REGTYPE)
        if member.islnk() and (first := self.members[_path_of(member.linkname)]).issym():
            member.type, member.linkname = tarfile.SYMTYPE, first.linkname
        content = os.path.join(self.root, origin)
        if not (member.isfile() or (member.islnk() and os.path.exists(content))):
            return member, None  # a hard link to a special file was not unpacked
        status = os.stat(content)
        first_name = first_names.setdefault(status.st_ino, member.name)
        if first_name != member.name:
            member.type, member.size, member.linkname = tarfile.LNKTYPE, 0, first_name
            return member, None
        member.type, member.size, member.linkname = tarfile.REGTYPE, status.st_size, ""
        return member, content

    def _md5sums(self, data: TarMembers) -> str:
        """List the files' checksums. Configuration files are listed only if they were before."""
        old_lines = _text_of(self.control_files, "md5sums").split("\n")
        were_listed = {line.partition("  ")[2] for line in old_lines}
        checksums, lines = {}, []
        for member, content in data:
            if isinstance(content, str):
                digest = hashlib.md5(usedforsecurity=False)
                for chunk in open_region(content).chunks():
                    digest.update(chunk)
                checksums[member.name] = digest.hexdigest()
            checksum = checksums.get(member.linkname if member.islnk() else member.name)
            path = _path_of(member.name)
            if checksum and (path in were_listed or path not in self.config_files):
                lines.append(f"{checksum}  {path}\n")
        return "".join(lines)


def _sibling_stanza(package: NewPackage, host: Stanza) -> Stanza:
    """Make the stanza of another package from the same source."""
    lines = [f"Package: {package.name}", f"Description: {package.summary}"]
    lines += (f" {line}" for line in package.description)
    stanza = Stanza([f"{line}\n" for line in lines])
    for key in _INHERITED_FIELDS:
        stanza.set(key, host.get(key))
    if package.is_debug:  # as debhelper makes them
        component = host.get("Section").rpartition("/")[0]
        stanza.set("Section", "debug" if component in ("", "main") else f"{component}/debug")
        stanza.set("Priority", "optional")
        stanza.set("Multi-Arch", "same" if host.get("Multi-Arch") == "same" else "")
        stanza.set("Auto-Built-Package", "debug-symbols")
    return stanza


def _add_relations(stanza: Stanza, key: str, relations: Iterable[str]) -> None:
    stanza.set(key, ", ".join(filter(None, [stanza.get(key), *relations])))


def _version_suffix(stanza: Stanza) -> str:
    """Return what sorts above the original, but below a rebuild, an update and the next revision.

    Ubuntu adds its own name to a version, and any letter sorts below a plus.
    """
    return "a0kpack1" if "ubuntu" in stanza.get("Maintainer").lower() else "+0kpack1"


def _read_control_files(
    path: str, root: str
) -> Iterator[tuple[str, tuple[tarfile.TarInfo, bytes | None]]]:
    with tar_from(["dpkg-deb", "--ctrl-tarfile", path], path, scratch=root) as tar:
        total = 0
        for member in tar:
            total += member.size
            if total > limits.TABLE_BYTES:
                raise LimitError(f"its control files pass the limit of {limits.TABLE_BYTES} bytes")
            file = tar.extractfile(member) if member.isfile() else None
            yield _path_of(member.name), (member, file.read() if file else None)


def _text_of(control_files: ControlFiles, name: str) -> str:
    _, content = control_files.get(name, (None, None))
    return (content or b"").decode("utf-8", "surrogateescape")


def _stanza_in(control_files: ControlFiles) -> Stanza:
    stanzas = Control(_text_of(control_files, "control").rstrip("\n") + "\n").stanzas
    return stanzas[0] if stanzas else Stanza([])


def _path_of(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def _installed_size(members: Iterable[tarfile.TarInfo]) -> int:
    """Count as dpkg-gencontrol does: whole KiB for a file, and one for all but a hard link."""
    kibibytes = 0
    for member in members:
        if member.isfile():
            kibibytes += (member.size + 1023) // 1024
        elif not member.islnk():
            kibibytes += 1
    return 1024 * kibibytes
