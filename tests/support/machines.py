"""A user's machine on a scratch root, on which `select` and `doctor` meet real apt and dnf."""

import json
import os
import shlex

from tests.support import debian, oracle, rpm
from tests.support.tools import KPACK, kpack, run, which


class Machine:
    """`releases` has, for each version, its repository and host -> its fat library."""

    def select(self, *words, status=0, **env):
        command = [*KPACK, "select", "--manager", self.manager, *words]
        return run(*command, env={**self.env, **env}, status=status)

    def doctor(self, *gpus):
        done = kpack("doctor", self.root, "--json", *(f"--gpu={gpu}" for gpu in gpus), status=None)
        report = json.loads(done.stdout)
        assert done.returncode == (not report["ok"])
        return report

    def has(self, gpus, lacks=()):
        """Each of `gpus` has all that was built for it, `lacks` have nothing, and doctor agrees."""
        libraries = self.releases[self.version][1]
        versions = {v for name, v in self.installed.items() if name.startswith(tuple(libraries))}
        assert {version.partition("-")[0] for version in versions} == {self.version}
        expected = set()
        for host, fat in libraries.items():
            path = f"{self.libdir}/{host}.so"
            (wrapper,), (code,) = oracle.wrappers(self.root / path), oracle.fat_code(fat)
            for gpu in (*gpus, *lacks):
                built = oracle.best(code, gpu)
                found = oracle.Loader(self.root).load(path, oracle.read_marker(wrapper), 0, gpu)
                assert found == (built if gpu in gpus else None), (host, gpu, self.installed)
                status = "not-built" if built is None else "ok" if found else "not-installed"
                expected.add((host, gpu, status))
        results = self.doctor(*gpus, *lacks)["results"]
        assert {(item["host"], item["gpu"], item["status"]) for item in results} == expected

    def follow_advice(self, gpu):
        (command,) = self.doctor(gpu)["commands"]
        program, *words = shlex.split(command)
        assert program == self.manager
        self.run(*words)


class AptMachine(Machine, debian.Apt):
    manager, libdir = "apt", debian.LIBDIR
    run = debian.Apt.__call__

    def __init__(self, folder, releases):
        self.releases, self.version = releases, min(releases)
        debian.Apt.__init__(self, folder, releases[self.version][0])
        self.env = {"APT_CONFIG": str(self.config), "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}

    def move_to(self, version):
        self.version, source = version, f"deb [trusted=yes] file:{self.releases[version][0]} ./\n"
        (self.root / "etc/apt/sources.list").write_text(source)
        self("update")
        self("dist-upgrade")


class DnfMachine(Machine, rpm.Dnf):
    manager, libdir = "dnf", rpm.LIBDIR

    def __init__(self, folder, releases):
        rpm.Dnf.__init__(self, folder)
        self.releases, self.version = releases, min(releases)
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HOME": str(folder)}
        self._point()

    def _point(self):
        """Put commands first on the PATH that work on the scratch root."""
        dnf = self.command(self.releases[self.version][0])
        (self.folder / "bin").mkdir(exist_ok=True)
        for name, command in {"dnf": dnf, "rpm": [which("rpm"), "--root", self.root]}.items():
            script = self.folder / "bin" / name
            script.write_text(f'#!/bin/sh\nPYTHONPATH= exec {shlex.join(map(str, command))} "$@"\n')
            script.chmod(0o755)

    def run(self, *words):
        return self(self.releases[self.version][0], *words)

    def move_to(self, version):
        self.version = version
        self._point()
        self.run("upgrade")
