"""A user's machine on a scratch root, on which `select` and `doctor` meet real apt and dnf."""

import contextlib
import hashlib
import json
import os
import shlex
import shutil
from unittest import mock

from tests.support import debian, oracle, rpm
from tests.support.tools import kpack, run

SIBLING = {"gfx1031": "gfx1030"}


def make_deb(folder, name, version="1-1", **fields):
    """An empty package. A field's name has underscores for its hyphens."""
    fields = {"Architecture": "all", "Maintainer": debian.MAINTAINER, "Description": "x", **fields}
    lines = [f"{key.replace('_', '-')}: {value}\n" for key, value in fields.items() if value]
    tree, path = folder / "tree", folder / f"{name}_{version}.deb"
    (tree / "DEBIAN").mkdir(parents=True, mode=0o755)
    (tree / "DEBIAN/control").write_text(f"Package: {name}\nVersion: {version}\n{''.join(lines)}")
    run("dpkg-deb", "-Znone", "--build", tree, path)
    shutil.rmtree(tree)
    return path


def make_rpms(folder, packages):
    """Empty packages, from name -> the tags of its preamble."""
    parts = (
        f"%package -n {name}\nSummary: x\n{tags}\n%description -n {name}\nx\n%files -n {name}\n"
        for name, tags in packages.items()
    )
    head = "Name: empty\nVersion: 1\nRelease: 1\nSummary: x\nLicense: MIT\n%description\nx\n"
    folder.mkdir(exist_ok=True)
    (folder / "empty.spec").write_text(head + "".join(parts))
    options = [f"--define=_topdir {folder}/top", f"--define=_rpmdir {folder}"]
    run("rpmbuild", "-bb", *options, folder / "empty.spec", env={"HOME": str(folder)})


def index_debs(pool):
    """Quicker than dpkg-scanpackages, which is slow to start."""
    stanzas = []
    for path in sorted(pool.glob("*.deb")):
        data, fields = path.read_bytes(), run("dpkg-deb", "--field", path).stdout
        digest = hashlib.sha256(data).hexdigest()
        stanzas.append(f"{fields}Filename: ./{path.name}\nSize: {len(data)}\nSHA256: {digest}\n")
    (pool / "Packages").write_text("\n".join(stanzas))
    return pool


@contextlib.contextmanager
def no_input():
    """Nobody answers the package manager, even if pytest leaves it a terminal."""
    kept = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    try:
        yield
    finally:
        os.dup2(kept, 0)
        os.close(kept)


class Machine:
    """`releases` has, for each version, its repository and host -> its fat library."""

    def select(self, *words, status=0, **env):
        with mock.patch.dict(os.environ, self.env, **env), no_input():
            return kpack("select", "--manager", self.manager, *words, status=status)

    def refuses(self, *words):
        """`select -y` fails and changes nothing. Return its message."""
        before = self.installed
        said = self.select("-y", *words, status=1).stderr
        assert self.installed == before and said.endswith("no package was changed\n"), said
        return said

    def doctor(self, *gpus):
        options = (f"--gpu={gpu}" for gpu in gpus)
        with mock.patch.dict(os.environ, self.env):
            done = kpack("doctor", self.root, "--json", *options, status=None)
        report = json.loads(done.stdout)
        assert done.returncode == (not report["ok"])
        return report

    def has(self, gpus, lacks=()):
        """Each of `gpus` has all that was built for it, `lacks` have nothing, and doctor agrees."""
        libraries = self.releases[self.version][1]
        versions = {version for name, version in self.installed.items() if name in libraries}
        assert {version.partition("-")[0] for version in versions} == {self.version}
        expected = set()
        for host, fat in libraries.items():
            path = f"{self.libdir}/{host}.so"
            (wrapper,), (code,) = oracle.wrappers(self.root / path), oracle.fat_code(fat)
            for gpu in (*gpus, *lacks):
                name = gpu if oracle.best(code, gpu) else SIBLING.get(gpu, gpu)
                built = oracle.best(code, name)
                found = oracle.Loader(self.root).load(path, oracle.read_marker(wrapper), 0, name)
                assert found == (built if gpu in gpus else None), (host, gpu, self.installed)
                status = "not-built" if built is None else "ok" if found else "not-installed"
                expected.add((host, gpu, status))
        results = self.doctor(*gpus, *lacks)["results"]
        assert {(item["host"], item["gpu"], item["status"]) for item in results} == expected

    def follow_advice(self, gpu):
        (command,) = self.doctor(gpu)["commands"]
        program, *words = shlex.split(command)
        if program == "kpack-pkg":
            assert words[0] == "select"
            self.select("-y", *words[1:])
        else:
            assert program == self.manager
            self.run(*words)

    def repository(self, version):
        return self.releases[version][0]


class AptMachine(Machine, debian.Apt):
    manager, libdir = "apt", debian.LIBDIR
    run = debian.Apt.__call__

    def __init__(self, folder, releases):
        self.releases, self.version = releases, min(releases)
        debian.Apt.__init__(self, folder, self.repository(self.version))
        self.env = {"APT_CONFIG": str(self.config), "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}

    def offer(self, *repositories):
        sources = (f"deb [trusted=yes] file:{path} ./\n" for path in repositories)
        (self.root / "etc/apt/sources.list").write_text("".join(sources))
        self("update")

    def configure(self, text):
        (self.root / "etc/apt/apt.conf.d/test").write_text(text)

    def dpkg(self, *words):
        options = [f"--root={self.root}", "--force-not-root", "--log=/dev/null"]
        return run("dpkg", *options, *words, env=self.env)

    def move_to(self, version):
        self.version = version
        self.offer(self.repository(version))
        self("upgrade", "--with-new-pkgs")


class DnfMachine(Machine, rpm.Dnf):
    manager, libdir = "dnf", rpm.LIBDIR

    def __init__(self, folder, releases):
        rpm.Dnf.__init__(self, folder)
        self.releases, self.version = releases, min(releases)
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HOME": str(folder)}
        self._settings = (folder / "dnf.conf").read_text()
        self.offer(self.repository(self.version))

    def offer(self, first, *others):
        """Put commands first on the PATH that work on the scratch root."""
        dnf = [*self.command(first), *(self.command(path)[-1] for path in others)]
        (self.folder / "bin").mkdir(exist_ok=True)
        for name, command in {"dnf": dnf, "rpm": [rpm.rpm_of_dnf(), "--root", self.root]}.items():
            script = self.folder / "bin" / name
            script.write_text(f'#!/bin/sh\nPYTHONPATH= exec {shlex.join(map(str, command))} "$@"\n')
            script.chmod(0o755)

    def configure(self, text):
        (self.folder / "dnf.conf").write_text(f"{self._settings}{text}\n")

    def run(self, *words):
        return run("dnf", "-y", *words, env=self.env)

    def move_to(self, version):
        self.version = version
        self.offer(self.repository(version))
        self.run("upgrade")
