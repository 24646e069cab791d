"""Real source packages, real dpkg-buildpackage, and real apt on a scratch root."""

import contextlib
import os
import shutil
from pathlib import Path

from test_assets.builder import MissingTool
from tests.support.tools import EXTRA_TOOLS, kpack, run

LIBDIR = "usr/lib/x86_64-linux-gnu"
LIBRARY = f"{LIBDIR}/libwork.so.1"
KERNELS = f"{LIBDIR}/rocblas/library"
MAINTAINER = "The kpack-pkg developers <kpack-pkg@example.org>"

SOURCE = f"""\
Source: work
Section: libs
Priority: optional
Maintainer: {MAINTAINER}
Build-Depends: debhelper-compat (= 13)
Standards-Version: 4.6.2
Rules-Requires-Root: no
"""


def stanza(name, architecture="any", more="Multi-Arch: same\n"):
    return (
        f"\nPackage: {name}\nArchitecture: {architecture}\n{more}Depends: ${{misc:Depends}}\n"
        f"Description: part {name} of a test\n It exists to be split,\n and does nothing else.\n"
    )


@contextlib.contextmanager
def inside(folder):
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def with_compat_14(env, folder):
    """Add Debian 13's debhelper to `env`, if the system's is too old for most of that level."""
    if "automatic_substvars" in Path("/usr/bin/dh_gencontrol").read_text():
        return env
    root = EXTRA_TOOLS / "debhelper-new"
    if not root.is_dir():
        raise MissingTool("a debhelper with compat 14")
    folder.mkdir()
    for command in root.glob("usr/bin/dh*"):
        (folder / command.name).symlink_to(command)
    (folder / "Debian").symlink_to(root / "usr/share/perl5/Debian")
    return {
        **env,
        "PATH": f"{folder}:{env['PATH']}",
        "PERL5LIB": f"{folder}:{env['PERL5LIB']}",
        "DH_DATAFILES": str(root / "usr/share/debhelper"),
    }


class Deb:
    def __init__(self, path):
        self.path = path

    def field(self, name):
        return run("dpkg-deb", "--field", self.path, name).stdout.strip()

    def unpack(self, root=None):
        root = root or self.path.with_suffix(".unpacked")
        run("dpkg-deb", "--extract", self.path, root)
        return root

    @property
    def files(self):
        root = self.unpack()
        found = (path for path in root.rglob("*") if path.is_symlink() or path.is_file())
        return {str(path.relative_to(root)) for path in found}


class Source:
    """The package `work`, whose host libwork1 installs ready-made files."""

    def __init__(self, folder, env, library=None, version="1.0-1"):
        self.folder, self.env = Path(folder, "work"), env
        self.write("debian/control", SOURCE + stanza("libwork1"))
        self.write("debian/copyright", "Copyright 2026 The kpack-pkg developers\nMIT licence\n")
        self.write("debian/source/format", "3.0 (quilt)\n")
        self.write(
            "debian/changelog",
            f"work ({version}) unstable; urgency=medium\n\n  * Test.\n\n"
            f" -- {MAINTAINER}  Thu, 01 Jan 2026 00:00:00 +0000\n",
        )
        self.rules()
        if library:
            self.ship(LIBRARY, library)

    def write(self, path, text):
        place = self.folder / path
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(text if isinstance(text, bytes) else text.encode())
        return place

    def edit(self, old, new, path="debian/control"):
        text = (self.folder / path).read_text()
        assert old in text
        self.write(path, text.replace(old, new, 1))

    def append(self, text):
        self.write("debian/control", (self.folder / "debian/control").read_text() + text)

    def ship(self, path, content, package="libwork1"):
        data = content if isinstance(content, bytes) else Path(content).read_bytes()
        self.write(f"debian/{package}.install", f"files/{package}/* /\n")
        return self.write(f"files/{package}/{path}", data)

    def ship_loose_files(self, code_object):
        self.ship(f"{KERNELS}/Kernels.so-000-gfx90a-xnack+.hsaco", code_object)
        self.ship(f"{KERNELS}/TensileLibrary_lazy_gfx1100.dat", b"for gfx1100")
        shared = self.ship(f"{KERNELS}/TensileLibrary_fallback.dat", b"for all")
        shared.with_name("alias_gfx90a.hsaco").symlink_to("Kernels.so-000-gfx90a-xnack+.hsaco")

    def rules(self, extra="", addon="--with kpack"):
        # The stand-in runtime belongs to no package. The other commands would only take time.
        idle = "shlibdeps update_autotools_config autoreconf perl strip_nondeterminism"
        overrides = "".join(f"override_dh_{command}:\n" for command in idle.split())
        text = f"#!/usr/bin/make -f\n%:\n\tdh $@ {addon}\n{overrides}{extra}\n"
        self.write("debian/rules", text).chmod(0o755)

    def declare(self, arches="gfx90a,gfx1100", package="libwork1"):
        with inside(self.folder):
            kpack("control", "--package", package, "--arches", arches)

    def run(self, *command, status=0, **env):
        return run(*command, cwd=self.folder, env={**self.env, **env}, status=status)

    def build(self, *flags, status=0, **env):
        for old in self.folder.parent.glob("*_*"):
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        command = ["dpkg-buildpackage", "-us", "-uc", "-d", *(flags or ["-b"])]
        self.log = self.run(*command, status=status, **env).output
        debs = {path.name.split("_")[0]: Deb(path) for path in self.folder.parent.glob("*.deb")}
        self.dbgsym = {name: debs.pop(name) for name in list(debs) if name.endswith("-dbgsym")}
        return debs

    def fails(self, *words, **env):
        self.build(status="fail", **env)
        errors = "\n".join(line for line in self.log.splitlines() if ": error: " in line)
        assert all(word in errors for word in words), self.log

    @property
    def changes(self):
        (path,) = self.folder.parent.glob("*.changes")
        return path


class Apt:
    def __init__(self, folder, repository):
        self.root = Path(folder)
        for name in (
            "etc/apt/apt.conf.d",
            "etc/apt/preferences.d",
            "var/lib/dpkg",
            "var/lib/apt/lists/partial",
            "var/cache/apt/archives/partial",
            "var/log/apt",
        ):
            (self.root / name).mkdir(parents=True)
        (self.root / "var/lib/dpkg/status").touch()
        (self.root / "etc/apt/sources.list").write_text(f"deb [trusted=yes] file:{repository} ./\n")
        self.config = self.root / "apt.conf"
        self.config.write_text(
            f'Dir "{self.root}"; Dir::State::status "{self.root}/var/lib/dpkg/status";\n'
            'APT::Sandbox::User "root";\n'
            f'DPkg::Options {{"--root={self.root}"; "--force-not-root"; "--log=/dev/null";}};\n'
        )
        self("update")

    def __call__(self, *args):
        env = {"APT_CONFIG": str(self.config), "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        return run("apt-get", "-y", *args, env=env)

    @property
    def installed(self):
        query = ["-W", "-f", "${db:Status-Status} ${Package} ${Version}\n"]
        lines = run("dpkg-query", f"--admindir={self.root}/var/lib/dpkg", *query).stdout
        rows = [row for row in map(str.split, lines.splitlines()) if row[0] != "not-installed"]
        assert all(row[0] == "installed" for row in rows), rows
        return {name: version for _, name, version in rows}
