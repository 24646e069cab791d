"""A finished .deb, and the new ones that are made of it."""

from __future__ import annotations

import copy
import hashlib
import os
import re
import tarfile
from collections.abc import Iterator, Sequence

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError
from kpack_pkg.commands.repack.contents import Member, NewPackage, Original, WrittenPackage
from kpack_pkg.device_code.loose_files import folders_above
from kpack_pkg.fs.region import open_region
from kpack_pkg.package_build.debhelper import dbgsym
from kpack_pkg.package_build.debhelper.docs import FOLDER
from kpack_pkg.package_build.debhelper.settings_file import with_words
from kpack_pkg.package_files import names
from kpack_pkg.package_files.deb.control import Control, Stanza
from kpack_pkg.package_files.deb.write import Content, TarMembers, write_deb
from kpack_pkg.package_files.extract import Extractor, tar_from
from kpack_pkg.settings import Settings
from kpack_pkg.subpackages import debian
from kpack_pkg.subpackages.package_set import PackageSet, Relations

_CPUS = {"amd64": "x86_64", "arm64": "aarch64", "ppc64el": "powerpc64le", "riscv64": "riscv64"}
_INHERITED = (
    "Source",
    "Version",
    "Architecture",
    "Multi-Arch",
    "Maintainer",
    "Section",
    "Priority",
)
_OF_THE_SOURCE = ("Homepage", "Built-Using", "Static-Built-Using")
_FORMS = {
    "Package": r"[a-z0-9][a-z0-9+.-]+",
    "Version": r"[0-9][A-Za-z0-9.+~:-]*",
    "Architecture": r"[a-z0-9-]+",
}


class OriginalDeb(Original):
    def __init__(self, path: str, root: str, settings: Settings) -> None:
        self.root, self._selectors = root, settings.selectors
        if settings.runtime_depends is not None:
            with_words(settings, [("runtime_depends", settings.runtime_depends)], "--{}")
        path = os.path.abspath(path)
        self._control = dict(_control_members(path, root))
        self._text = self._control_text("control")
        self._fields = fields = next(iter(Control(self._text).stanzas), Stanza([]))
        for key, form in _FORMS.items():  # each becomes part of a file's name
            if not re.fullmatch(form, fields.get(key)):
                raise FormatError(f"damaged: its control file has no valid {key}")
        self.name, self._old_version = fields.get("Package"), fields.get("Version")
        self._version = self._old_version + _version_suffix(fields)
        cpu = _CPUS.get(fields.get("Architecture"))
        self.libdir = f"usr/lib/{cpu}-linux-gnu" if cpu else "usr/lib"
        self.debug_tag = "-" + self._version.rpartition(":")[2]
        self.fixed = re.findall(r"(?m)^(?:\S+ +)??/(.*?)\s*$", self._control_text("conffiles"))
        with tar_from(["dpkg-deb", "--fsys-tarfile", path], path, scratch=root) as tar:
            Extractor(root, lambda *_: True).extract(tar)
            self._members = {_path_of(member.name): member for member in tar.getmembers()}
        self.paths = list(self._members)
        # All that is new has this time, so that the result is reproducible.
        self._time = int(max((member.mtime for member in self._members.values()), default=0))
        self.installed_size = _installed_size(list(self._members.values()))

    def _control_text(self, name: str) -> str:
        _, content = self._control.get(name, (None, None))
        return (content or b"").decode("utf-8", "surrogateescape")

    def _has_selectors(self, packages: PackageSet) -> bool:
        return packages.bridge if self._selectors is None else self._selectors

    def also_needed(self, packages: PackageSet) -> list[str]:
        needed = [names.DEBIAN_BRIDGE] if packages.bridge else []
        if packages.devices and self._has_selectors(packages):
            needed.append(names.DEFAULT)
        return needed

    def write(self, new: NewPackage, packages: PackageSet, folder: str) -> WrittenPackage:
        stanza = self._stanza(new, packages)
        name = stanza.get("Package")
        members = list(new.members)
        if new.suffix is not None:
            members += self._docs(name, new.is_debug)
        data = self._tar_members(members, is_host=new.suffix is None)
        installed = _installed_size([member for member, _ in data])
        stanza.set("Installed-Size", str(installed // 1024))
        texts = {"control": "".join(stanza.lines), "md5sums": self._md5sums(data)}
        control = dict(self._control) if new.suffix is None else {}
        control.setdefault("", (self._new(""), None))
        for file, text in texts.items():
            member, content = self._new(file), text.encode("utf-8", "surrogateescape")
            member.type, member.mode, member.size = tarfile.REGTYPE, 0o644, len(content)
            control[file] = member, content
        version, architecture = self._version.rpartition(":")[2], stanza.get("Architecture")
        path = os.path.join(folder, f"{name}_{version}_{architecture}.deb")
        write_deb(path, list(control.values()), data, self._time, new.is_compressed)
        return WrittenPackage(path, name, os.path.getsize(path), installed, new.is_debug)

    def _stanza(self, new: NewPackage, packages: PackageSet) -> Stanza:
        host = Control(self._text.rstrip("\n") + "\n").stanzas[0]
        source = host.get("Source") or self.name
        host.set("Source", source if "(" in source else f"{source} ({self._old_version})")
        host.set("Version", self._version)
        stanza, name = host, self.name
        if new.suffix is not None:
            name = packages.name(new.suffix)
            description = names.description(self.name, new.suffix, "metapackage")
            stanza = Stanza(
                [f"Package: {name}\n", f"Description: {names.summary(self.name, new.suffix)}\n"]
            )
            stanza.lines += (f" {line}\n" for line in description)
            for key in _INHERITED if new.is_debug else (*_INHERITED, *_OF_THE_SOURCE):
                stanza.set(key, host.get(key))
        if new.is_debug:
            for key, value in dbgsym.fields(stanza).items():
                stanza.set(key, value)
            return stanza
        for key, items in self._relations(packages, name).items():
            own = (item.replace(debian.VERSION, self._version) for item in items)
            stanza.set(key, ", ".join(filter(None, [stanza.get(key), *own])))
        return stanza

    def _relations(self, packages: PackageSet, name: str) -> Relations:
        """Those of a build, but for what the two versions of the host change.

        The host provides its old version, for the -dev and debug packages that need exactly that.
        So a device package must not break it. The next official version knows nothing of the
        device packages, and apt removes them for it only if they conflict with it.
        """
        # In their new places, the loose files are in no other package's way.
        devices = {suffix: item._replace(loose=[]) for suffix, item in packages.devices.items()}
        rendered = debian.render(
            packages._replace(devices=devices), self._fields, self._has_selectors(packages)
        )
        found = dict(rendered.get(name, {}))
        if name == self.name:
            found["Provides"] = [f"{name} (= {self._old_version})"]
        elif "Breaks" in found:
            found["Breaks"] = [f"{self.name} (<< {self._old_version})"]
            found["Conflicts"] = [*found["Conflicts"], f"{self.name} (>> {self._version})"]
        return found

    def _docs(self, name: str, is_debug: bool) -> Iterator[Member]:
        if is_debug:
            yield Member(f"{FOLDER}/{name}", link=name.removesuffix(dbgsym.SUFFIX))
            return
        own = f"{FOLDER}/{self.name}/"
        for path, member in self._members.items():
            if member.isfile() and path.startswith((f"{own}copyright", f"{own}changelog.Debian")):
                yield Member(f"{FOLDER}/{name}/{path.removeprefix(own)}", path)

    def _new(self, path: str) -> tarfile.TarInfo:
        """A folder, until the caller makes it something else."""
        member = tarfile.TarInfo(f"./{path}")
        member.type, member.mode, member.mtime = tarfile.DIRTYPE, 0o755, self._time
        member.uname = member.gname = "root"
        return member

    def _tar_members(self, members: Sequence[Member], is_host: bool) -> TarMembers:
        paths = {member.path for member in members}
        added = [member for member in members if not is_host or member.origin is None]
        folders = {"", *(folder for member in added for folder in folders_above(member.path))}
        found: list[tuple[tarfile.TarInfo, Content]] = []
        first_names: dict[int, str] = {}  # by inode
        everything = [*members, *(Member(folder) for folder in folders - paths)]
        for member in sorted(everything, key=lambda member: member.path.split("/")):
            if member.path not in paths:
                found.append(
                    (copy.copy(self._members.get(member.path)) or self._new(member.path), None)
                )
            else:
                found.append(self._tar_member(member, first_names))
        # dpkg-deb puts symlinks last, so that none is unpacked before what it leads to.
        return sorted(found, key=lambda item: item[0].issym())

    def _tar_member(
        self, member: Member, first_names: dict[int, str]
    ) -> tuple[tarfile.TarInfo, Content]:
        if member.origin is None:
            new = self._new(member.path)
            new.type, new.mode = tarfile.REGTYPE, 0o644
        else:
            new = copy.copy(self._members[member.origin])
            if new.islnk() and (first := self._members[_path_of(new.linkname)]).issym():
                new.type, new.linkname = tarfile.SYMTYPE, first.linkname
        new.name = f"./{member.path}"
        if member.link is not None:
            new.type, new.mode, new.size, new.linkname = tarfile.SYMTYPE, 0o777, 0, member.link
        content = member.content(self.root)
        if not (new.isfile() or (new.islnk() and os.path.exists(content))):
            return new, None  # a hard link to a special file was not unpacked
        status = os.stat(content)
        first_name = first_names.setdefault(status.st_ino, new.name)
        if first_name != new.name:
            new.type, new.size, new.linkname = tarfile.LNKTYPE, 0, first_name
            return new, None
        new.type, new.size, new.linkname = tarfile.REGTYPE, status.st_size, ""
        return new, content

    def _md5sums(self, data: TarMembers) -> str:
        """As the original has them: with or without its configuration files."""
        listed = {line[34:] for line in self._control_text("md5sums").split("\n")}
        sums, lines = {}, []
        for member, content in data:
            if isinstance(content, str):
                digest = hashlib.md5(usedforsecurity=False)
                for chunk in open_region(content).chunks():
                    digest.update(chunk)
                sums[member.name] = digest.hexdigest()
            path, known = _path_of(member.name), member.linkname if member.islnk() else member.name
            if known in sums and (path in listed or path not in self.fixed):
                lines.append(f"{sums[known]}  {path}\n")
        return "".join(lines)


def _version_suffix(fields: Stanza) -> str:
    """It sorts above the original, and below a rebuild, a security update and the next revision.

    Ubuntu adds its own name to a version, and any letter sorts below a plus.
    """
    return "a0kpack1" if "ubuntu" in fields.get("Maintainer").lower() else "+0kpack1"


def _control_members(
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


def _path_of(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def _installed_size(members: Sequence[tarfile.TarInfo]) -> int:
    """As dpkg-gencontrol counts: whole KiB for each file, and one for anything but a hard link."""
    sizes = (-(-m.size // 1024) if m.isfile() else int(not m.islnk()) for m in members)
    return 1024 * sum(sizes)
