"""A sound set of packages in each format, whose packages a test can change and pack again.

libbase has a split library with the bridge, loose files, a group and a generic. One of its split
programs went into `tools`, and has a debug archive. libdata has only loose files, and holds an
undeclared processor's in H-gfx-all.
"""

import copy
import dataclasses
import os
import shutil
from pathlib import Path

from kpack_pkg.base.reporter import Reporter
from kpack_pkg.fs.tree import list_tree
from kpack_pkg.install_check.check import check_set
from kpack_pkg.package_files.deb.control import fields_of
from kpack_pkg.package_files.deb.read import package_of as deb_value
from kpack_pkg.package_files.rpm.read import package_of as rpm_value
from test_assets.builder import DEVICE_DEBUG
from tests.support import debian, forge, rpm
from tests.support.sharing import shared_fixture
from tests.support.tools import kpack, run

GROUP = "rdna3=gfx1100,gfx1101"
BUILT = ["gfx90a", "gfx906", "gfx1100", "gfx1101", "gfx12-generic"]
PROGRAM = "usr/bin/program"
# Within the library folder: path -> its host, and the GPU that opens it.
LOOSE = {
    "rocblas/library/Kernels_gfx90a.dat": ("libbase", "gfx90a"),
    "rocblas/library/link_gfx90a.dat": ("libbase", "gfx90a"),
    "rocblas/library/Kernels_gfx1101.dat": ("libbase", "gfx1101"),
    "rocblas/library/Kernels_gfx12-generic.dat": ("libbase", "gfx1201"),
    "hipblaslt/library/table_gfx90a.dat": ("libdata", "gfx90a"),
    "hipblaslt/library/table_gfx906.dat": ("libdata", "gfx906"),
    "hipblaslt/library/table_gfx1100.dat": ("libdata", "gfx1100"),
}


def loose_content(path):
    return f"for {os.path.basename(path).replace('link', 'Kernels')}".encode()


@dataclasses.dataclass(eq=False)
class Part:
    """One package. `relations` has a list for each field, in the format's own words."""

    name: str
    version: str
    architecture: str
    relations: dict
    tree: Path
    file: Path = None  # None if it has changed since it was packed
    multi_arch: str = ""

    def replace(self, old, new):
        """In all of its relations."""
        for items in self.relations.values():
            items[:] = [item.replace(old, new) for item in items]

    def drop(self, field, words):
        kept = [item for item in self.relations[field] if words not in item]
        assert kept != self.relations[field], (self.name, field, words)
        self.relations[field] = kept

    def find(self, pattern):
        (path,) = self.tree.rglob(pattern)
        return path


class Set:
    """Each change is made to a copy. A subclass has what depends on the format."""

    def __init__(self, files, folder):
        self.folder, self.count = folder, 0
        self.parts = [self.read(file, folder / f"{n}.tree") for n, file in enumerate(files)]
        self.version = self.parts[0].version if files else None

    def copy(self, folder):
        other = copy.copy(self)
        other.parts, other.folder = list(self.parts), folder
        return other

    def __getitem__(self, name):
        return next(part for part in self.parts if part.name == name)

    def _new_place(self):
        self.count += 1
        return self.folder / f"place-{self.count}"

    def twin(self, part):
        """Add a copy of the package, and return that."""
        part = self[part] if isinstance(part, str) else part
        tree = shutil.copytree(part.tree, self._new_place(), symlinks=True)
        relations = copy.deepcopy(part.relations)
        self.parts.append(dataclasses.replace(part, relations=relations, tree=tree, file=None))
        return self.parts[-1]

    def edit(self, part):
        part = self[part] if isinstance(part, str) else part
        if part.file:
            self.parts.remove(part)
            return self.twin(part)
        return part

    def remove(self, name):
        self.parts.remove(self[name])

    def rename(self, old, new):
        self.edit(old).name = new

    def move(self, pattern, source, target, keep=False):
        source, target = self.edit(source), self.edit(target)
        path = source.find(pattern)
        place = target.tree / path.relative_to(source.tree)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, place, follow_symlinks=False)
        if not keep:
            path.unlink()

    def empty(self, name, **relations):
        """Add a package with no files."""
        tree = self._new_place()
        tree.mkdir()
        fields = {field: relations.get(field, []) for field in self.FIELDS}
        self.parts.append(Part(name, "99-1", self.ANY_ARCHITECTURE, fields, tree))
        return self.parts[-1]

    def add_release(self, version=None, architecture=None):
        """Add the whole set again. Its files stay the same."""
        for part in [self.twin(part) for part in list(self.parts)]:
            if version:
                part.version = version
                part.replace(self.version, version)
            if architecture and part.architecture != self.ANY_ARCHITECTURE:
                part.architecture = architecture
                part.replace("(x86-64)", "(aarch-64)")

    def files(self):
        for part in self.parts:
            part.file = part.file or self.pack(part, self._new_place())
        return [part.file for part in self.parts]

    def findings(self):
        """As `repack` asks, with no packing. This is much quicker than `verify`."""
        return check_set(list(map(self.value, self.parts)), Reporter()).findings

    def verify(self, status=None):
        return kpack("verify", *self.files(), status=status)


def _with_files(package, part):
    return dataclasses.replace(package, root=str(part.tree), listing=list_tree(str(part.tree)))


class DebSet(Set):
    kind, LIBDIR, ANY_ARCHITECTURE, OTHER_ARCHITECTURE = "deb", debian.LIBDIR, "all", "arm64"
    REQUIRES, FIELDS = (
        "Depends",
        ["Depends", "Provides", "Breaks", "Conflicts", "Replaces", "Recommends"],
    )

    def exact(self, name, version=None):
        return f"{name} (= {version or self.version})"

    def read(self, file, tree):
        fields = fields_of(run("dpkg-deb", "--field", file).stdout.split("\n"))
        return Part(
            name=fields["Package"],
            version=fields["Version"],
            architecture=fields["Architecture"],
            relations={
                key: list(filter(None, fields.get(key, "").split(", "))) for key in self.FIELDS
            },
            tree=debian.Deb(file).unpack(tree),
            file=file,
            multi_arch=fields.get("Multi-Arch", ""),
        )

    def control(self, part):
        fields = {
            "Package": part.name,
            "Version": part.version,
            "Architecture": part.architecture,
            "Multi-Arch": "" if part.architecture == "all" else part.multi_arch,
            **{key: ", ".join(items) for key, items in part.relations.items()},
            "Maintainer": debian.MAINTAINER,
            "Description": "a test",
        }
        return "".join(f"{key}: {value}\n" for key, value in fields.items() if value)

    def value(self, part):
        fields = fields_of(self.control(part).split("\n"))
        return _with_files(deb_value(fields), part)

    def pack(self, part, place):
        shutil.copytree(part.tree, place, symlinks=True)
        (place / "DEBIAN").mkdir()
        (place / "DEBIAN").chmod(0o755)
        (place / "DEBIAN/control").write_text(self.control(part))
        run("dpkg-deb", "-Znone", "--root-owner-group", "--build", place, f"{place}.deb")
        return Path(f"{place}.deb")


class RpmSet(Set):
    kind, LIBDIR, ANY_ARCHITECTURE, OTHER_ARCHITECTURE = "rpm", rpm.LIBDIR, "noarch", "aarch64"
    # Each field, with its tag in rpm's header and in the answer that our query gets.
    TAGS = {  # noqa: RUF012
        "Requires": ("REQUIRE", "R"),
        "Provides": ("PROVIDE", "P"),
        "Conflicts": ("CONFLICT", "C"),
        "Obsoletes": ("OBSOLETE", "O"),
    }
    REQUIRES, FIELDS = "Requires", list(TAGS)

    def exact(self, name, version=None):
        return f"{name} = {version or self.version}"

    def _own_names(self, part):
        isa = {"x86_64": "(x86-64)", "aarch64": "(aarch-64)", "noarch": ""}[part.architecture]
        return sorted({f"{part.name}{word} = {part.version}" for word in ("", isa)})

    def read(self, file, tree):
        lists = "".join(f"[{key} %{{{tag}NEVRS}}\n]" for key, (tag, _) in self.TAGS.items())
        head, *lines = rpm.Rpm(file).query("--qf", "%{NAME} %{EVR} %{ARCH}\n" + lists)
        part = Part(*head.split(), {key: [] for key in self.TAGS}, rpm.Rpm(file).unpack(tree), file)
        for key, _, item in (line.partition(" ") for line in lines):
            is_added = key == "Provides" and item in self._own_names(part)
            if not (is_added or item.startswith("rpmlib(")):
                part.relations[key].append(item)
        return part

    def value(self, part):
        lines = [f"P {item}" for item in self._own_names(part)]
        for key, items in part.relations.items():
            lines += (f"{self.TAGS[key][1]} {item}" for item in items)
        answer = [part.name, part.version, part.architecture, "binary", "S x", *lines]
        return _with_files(rpm_value(answer), part)

    def pack(self, part, place):
        epoch, _, rest = part.version.rpartition(":")
        version, release = rest.split("-")
        listing, is_noarch = list_tree(str(part.tree)), part.architecture == "noarch"
        lines = [
            *(f"%global {name} %{{nil}}" for name in ("__os_install_post", "debug_package")),
            "%global __spec_install_post %{nil}\n%global __check_files %{nil}",
            "%global _build_id_links none\n%global _binaries_in_noarch_packages_terminate_build 0",
            f"Name: {part.name}\nEpoch: {epoch or 0}\nVersion: {version}\nRelease: {release}",
            "Summary: A test\nLicense: MIT\nAutoReqProv: no",
            "BuildArch: noarch" if is_noarch else "",
            *(f"{key}: {item}" for key, items in part.relations.items() for item in items),
            f"%description\n%install\nmkdir -p %{{buildroot}}\ncp -a {part.tree}/. %{{buildroot}}",
            "%files",
            *(f"/{path}" for path in (*listing.files, *listing.symlinks)),
        ]
        place.mkdir()
        (place / "part.spec").write_text("\n".join(lines) + "\n")
        target = [] if is_noarch else ["--target", part.architecture]
        options = ["-bb", "--nodeps", f"--define=_topdir {place}", *target]
        run("rpmbuild", *options, place / "part.spec", env={"HOME": str(place)})
        (file,) = place.glob("RPMS/*/*.rpm")
        return file


def _ship(ship, libdir, build):
    library = build.link([build.raw_unit(forge.sample("base", *BUILT))], "lib")
    program = build.link([build.unit("tool", ("gfx90a",), DEVICE_DEBUG)])
    ship(f"{libdir}/libbase.so", library, "libbase").chmod(0o755)
    ship(PROGRAM, program, "libbase").chmod(0o755)
    for path, (host, _) in LOOSE.items():
        place = ship(f"{libdir}/{path}", loose_content(path), host)
        if "link" in path:
            place.unlink()
            place.symlink_to(place.name.replace("link", "Kernels"))


def _build_debs(folder, installed, build, env):
    source = debian.Source(folder, installed)
    tools = debian.stanza("tools", more="").replace(
        "Depends: ", "Depends: libbase (= ${binary:Version}), libdata, "
    )
    stanzas = debian.stanza("libbase") + debian.stanza("libdata") + tools
    source.write("debian/control", debian.SOURCE + stanzas)
    _ship(source.ship, debian.LIBDIR, build)
    source.write("debian/libbase.kpack", f"Bridge: yes\nGroup: {GROUP}\n")
    source.write("debian/libdata.kpack", "Undeclared: all\n")
    source.declare(" ".join(BUILT), "libbase")
    source.declare("gfx90a gfx906", "libdata")
    source.rules(
        "override_dh_dwz:\noverride_dh_makeshlibs:\nexecute_after_dh_kpack:\n"
        "\tmkdir -p debian/tools/usr\n\tmv debian/libbase/usr/bin debian/tools/usr"
    )
    source.build(**env)
    return source, sorted(folder.glob("*.deb"))


def _build_rpms(folder, installed, build, env):
    project = rpm.Project(folder, installed, rpm.rpmbuild("system"))
    _ship(lambda path, content, _: project.ship(path, content), rpm.LIBDIR, build)
    project.defines.update(_enable_debug_packages="1", _debuginfo_subpackages="1")
    is_automatic = "rpm-debuginfo.specpart" in run(project.program, "--showrc").stdout
    built = project.build(
        "--noclean",
        env=env,
        name="libbase",
        globals=f"%global kpack_arches {' '.join(BUILT)}\n%global kpack_groups {GROUP}\n"
        "%global kpack_bridge yes",
        more="%package -n tools\nSummary: Tools\nRequires: libdata\n"
        "Requires: libbase%{?_isa} = %{epoch}:%{version}-%{release}\n"
        "%description -n tools\nTools.\n"
        "%global kpack_arches gfx90a gfx906\n%global kpack_undeclared all\n"
        "%global kpack_bridge no\n%global kpack_groups %{nil}\n"
        "%package -n libdata\nSummary: Data\n%kpack_requires -n libdata\n"
        "%description -n libdata\nData.\n%kpack_packages -n libdata\n"
        + ("" if is_automatic else "%debug_package"),
        offload="%kpack_offload -n libdata -i */hipblaslt\n%kpack_offload --bridge=yes",
        files="%{_libdir}/libbase.so\n%{_libdir}/rocblas\n%files -n tools\n/usr/bin/*\n"
        "%files -n libdata\n%{_libdir}/hipblaslt",
    )
    return project, [package.path for _, package in sorted(built.items())]


@shared_fixture(params=["deb", "rpm"])
def sound_set(request, tmp_path_factory, installed, build):
    env = {"LD_LIBRARY_PATH": f"{build.runtime().parent}:{build.passing_bridge().parent}"}
    make, kind = (_build_debs, DebSet) if request.param == "deb" else (_build_rpms, RpmSet)
    source, files = make(tmp_path_factory.mktemp("set"), installed, build, env)
    packages = kind(files, tmp_path_factory.mktemp("parts"))
    packages.source = source
    return packages
