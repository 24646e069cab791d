"""Real rpmbuild, and real dnf on a scratch root."""

import os
import shlex
import shutil
from pathlib import Path

from tests.support.tools import find_version, run, which

LIBDIR = "usr/lib64"
LIBRARY = f"{LIBDIR}/libwork.so.1"
KERNELS = f"{LIBDIR}/rocblas/library"
AS_ROOT = ["unshare", "--map-root-user"] if os.getuid() else []

TEMPLATE = """\
{globals}
Name: {name}
Epoch: 3
Version: {version}
Release: 1
Summary: A test, 100%% made up
License: MIT
Group: Development/Libraries
URL: https://example.org/
AutoReq: yes
{requires}
%description
It exists to be split.
{packages}
{more}
%prep
%setup -q -c -T
%build
{build}
%install
{install}
{offload}
%files
{files}
%changelog
* Thu Jan 01 2026 The kpack-pkg developers <kpack-pkg@example.org> - 3:{version}-1
- Test.
"""
DECLARED = {
    "globals": '%global kpack_arches "gfx90a:xnack-;GFX1100"',
    "requires": "%{?kpack_requires}",
    "packages": "%{?kpack_packages}",
}
ALONE = dict.fromkeys(DECLARED, "")


def rpmbuild(age):
    """The system's own, or one that can (new) or cannot (old) add subpackages late."""
    accept = {"system": bool, "new": lambda v: v >= (4, 19), "old": lambda v: v < (4, 19)}
    return find_version("rpmbuild", accept[age])


def rpm_of_dnf():
    """Any other rpm may look for the database elsewhere."""
    return which("rpm", os.path.dirname(which("dnf")))


class Rpm:
    def __init__(self, path):
        self.path = path

    def query(self, *options):
        return run("rpm", "-qp", *options, self.path).stdout.splitlines()

    def unpack(self, root):
        root.mkdir(exist_ok=True)
        run("sh", "-c", 'rpm2cpio "$0" | cpio -idmu --quiet', self.path, cwd=root)
        return root

    @property
    def files(self):
        rows = self.query("--qf", "[%{filemodes:perms}%{filenames}\n]")
        return {row[11:] for row in rows if row[0] != "d" and ".build-id" not in row}


def rpms_in(folder):
    return {path.name.rsplit("-", 2)[0]: Rpm(path) for path in sorted(folder.rglob("*.rpm"))}


class Project:
    """The spec `work`, which by default installs ready-made files."""

    def __init__(self, folder, env, program, library=None):
        self.folder, self.env, self.program = Path(folder), env, program
        self.fields = {
            **DECLARED,
            "name": "work",
            "version": "1.0",
            "more": "",
            "build": "",
            "install": f"cp -a {shlex.quote(str(self.folder))}/files/. %{{buildroot}}",
            "offload": "%kpack_offload",
            "files": "%{_libdir}/libwork.so.1",
        }
        self.defines = {
            "_topdir": self.folder / "top",
            "_libdir": f"/{LIBDIR}",
            "_enable_debug_packages": "0",
            "_build_id_links": "none",
            "__requires_exclude": "^(lib|ld-|rtld)",  # a scratch root has no system packages
        }
        if library:
            self.ship(LIBRARY, library).chmod(0o755)

    def ship(self, path, content):
        place = self.folder / "files" / path
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(content if isinstance(content, bytes) else content.read_bytes())
        return place

    def build(self, *flags, status=0, env=None, spec=None, mode="-bb", **fields):
        if spec is None:
            spec = self.folder / "work.spec"
            spec.write_text(TEMPLATE.format(**{**self.fields, **fields}))
        shutil.rmtree(self.folder / "top/RPMS", ignore_errors=True)
        defines = [f"--define={name} {value}" for name, value in self.defines.items()]
        path = f"{self.env['PATH']}:{os.path.dirname(self.program)}"
        self.log = run(
            self.program,
            *(mode, "--nodeps", "--load", self.env["KPACK_MACROS"], *defines, *flags, spec),
            env={**self.env, "PATH": path, "HOME": str(self.folder), **(env or {})},
            status=status,
        ).output
        return rpms_in(self.folder / "top/RPMS")

    def fails(self, *words, **options):
        assert not self.build(status="fail", **options)
        said = self.log[self.log.index("error: ") :]
        assert all(word in said for word in words), said


class Dnf:
    def __init__(self, folder):
        self.folder, self.root = Path(folder), Path(folder, "root")
        (self.folder / "dnf.conf").write_text(
            "[main]\ngpgcheck=0\nplugins=0\nreposdir=/dev/null\n"
            f"protected_packages=glob:{self.root}/etc/dnf/protected.d/*.conf\n"
        )

    def command(self, repository):
        options = [
            f"--config={self.folder}/dnf.conf",
            f"--installroot={self.root}",
            "--releasever=1",
        ]
        source = f"--repofrompath={repository.name},file://{repository}"
        return [*AS_ROOT, which("dnf"), *options, source]

    def __call__(self, repository, *args, status=0):
        env = {"PYTHONPATH": "", "HOME": str(self.folder)}
        return run(*self.command(repository), "-y", *args, env=env, status=status)

    @property
    def installed(self):
        query = ["--root", self.root, "-qa", "--qf", "%{name} %{version}\n"]
        lines = run(rpm_of_dnf(), *query, env={"HOME": str(self.folder)}).stdout.splitlines()
        return dict(map(str.split, lines))
