"""Every package manager that judges our relations, each on a scratch root and a local repository.

`make check` has the first four. scripts/histories fetches the rest, and names their folder in
KPACK_MORE_MANAGERS.
"""

import os
import shlex
import shutil
from pathlib import Path

from test_assets.builder import MissingTool
from tests.support import debian, rpm
from tests.support.tools import EXTRA_TOOLS, run, version_of, which

MORE = os.environ.get("KPACK_MORE_MANAGERS")
LIBRARIES = "usr/lib/x86_64-linux-gnu"
LOADER = "ld-linux-x86-64.so.2"


def wrap_programs(suite, folder, *names):
    """Put scripts into `folder` that run the programs of an unpacked suite, on its libraries."""
    folder.mkdir(exist_ok=True)
    folders = [suite / LIBRARIES, suite / LIBRARIES.removeprefix("usr/")]  # Debian 12 has both
    dynamic_loader = next((f for f in folders if (f / LOADER).exists()), folders[0]) / LOADER
    loader = [dynamic_loader, "--library-path", ":".join(map(str, folders))]
    for name in names:
        if not (suite / "usr/bin" / name).exists():
            raise MissingTool(f"{name} in {suite.name}")
        command = shlex.join(map(str, [*loader, suite / "usr/bin" / name]))
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)


class Apt(debian.Apt):
    """The commands of a history. `upgrade` removes nothing, and `full_upgrade` may."""

    kind, major, settings = "deb", 2, ""
    second_architecture = "i386"

    def __init__(self, folder, repository):
        super().__init__(folder, repository)
        path = f"{folder}/bin:{os.environ['PATH']}:/usr/sbin:/sbin"
        self.env = {"APT_CONFIG": str(self.config), "PATH": path, "HOME": str(folder)}
        if suite := self.suite():
            wrap_programs(suite, folder / "bin", "apt-get", "apt-cache", "apt-config", "apt-mark")
        (self.root / "var/lib/dpkg/arch").write_text("amd64\ni386\n")
        settings = 'APT::Architectures {"amd64"; "i386";}; DPkg::Options:: "--force-unsafe-io";'
        self.configure(f"{settings} {self.settings.format(root=self.root)}")

    def suite(self):
        if self.major and version_of("apt-get")[0] != self.major:
            return EXTRA_TOOLS / f"apt-{self.major}"
        return None

    def configure(self, text):
        with open(self.root / "etc/apt/apt.conf.d/test", "a") as file:
            file.write(f"{text}\n")

    def run(self, *words):
        return run("apt-get", "-y", *words, env=self.env)

    def offer(self, repository):
        (self.root / "etc/apt/sources.list").write_text(f"deb [trusted=yes] file:{repository} ./\n")
        (self.root / "etc/apt/preferences.d/back").write_text("")
        self.run("update")

    def install_file(self, path):
        self.run("install", path)

    def install(self, name, architectures):
        self.run("install", *(f"{name}:{architecture}" for architecture in architectures))

    def upgrade(self):
        self.run("upgrade", "--with-new-pkgs")

    def full_upgrade(self):
        self.run("full-upgrade")

    def downgrade(self, name, architectures):
        pin = 'Package: *\nPin: origin ""\nPin-Priority: 1001\n'
        (self.root / "etc/apt/preferences.d/back").write_text(pin)
        self.run("install", "--allow-downgrades", *(f"{name}:{a}" for a in architectures))

    def autoremove(self):
        self.run("autoremove")


class Apt3(Apt):
    major, settings = 3, 'APT::Solver "3.0";'


class UnstableApt(Apt):
    def suite(self):
        return Path(MORE, "sid")


class Aptitude(Apt):
    major = None
    settings = (
        'Dir::Aptitude::state "{root}/var/lib/apt"; Aptitude::Log "/dev/null"; '
        'Aptitude::LockFile "{root}/lock";'
    )

    def aptitude(self, *words):
        run("aptitude", "-y", *words, env=self.env)

    def install(self, name, architectures):
        self.aptitude("install", *(f"{name}:{architecture}" for architecture in architectures))

    def upgrade(self):
        self.aptitude("safe-upgrade")

    def full_upgrade(self):
        self.aptitude("full-upgrade")


class UnattendedUpgrades(Apt):
    major = None
    settings = (
        'Unattended-Upgrade {{ Origins-Pattern {{"site=*";}}; LogDir "{root}/var/log"; '
        'OnlyOnACPower "false"; Skip-Updates-On-Metered-Connections "false"; }};'
    )

    def upgrade(self):
        """Only its function `main` takes a root. Its locks and notes get an empty /run."""
        text = Path(MORE, "unattended/usr/bin/unattended-upgrade").read_text()
        assert text.count("(main(options))") == 1
        program = self.root / "unattended-upgrade"
        program.write_text(text.replace("(main(options))", f"(main(options, {str(self.root)!r}))"))
        for folder in ("usr/bin", "var/run", "var/lib/unattended-upgrades"):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(which("dpkg"), self.root / "usr/bin")
        script = 'mount -t tmpfs none /run && mount -t tmpfs none /var/lib && /usr/bin/python3 "$0"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, program]
        run(*command, env={**self.env, "PYTHONPATH": ""})


class Dnf(rpm.Dnf):
    kind, second_architecture = "rpm", "i686"

    def __init__(self, folder, repository):
        super().__init__(folder)
        self.repository = repository

    def run(self, *words):
        return self(self.repository, *words)

    def offer(self, repository):
        self.repository = repository

    def install_file(self, path):
        self.run("install", path)

    def install(self, name, architectures):
        self.run("install", *(f"{name}.{architecture}" for architecture in architectures))

    def upgrade(self):
        self.run("upgrade")

    def full_upgrade(self):
        self.run("upgrade", "--best", "--allowerasing")

    def downgrade(self, name, architectures):
        self.run("distro-sync", "--allowerasing", name)

    def autoremove(self):
        self.run("autoremove")


class Dnf5(Dnf):
    def __init__(self, folder, repository):
        super().__init__(folder, repository)
        wrap_programs(Path(MORE, "sid"), folder / "bin", "dnf5")

    def run(self, *words):
        options = self.command(self.repository)[len(rpm.AS_ROOT) + 1 :]
        env = {"RPM_CONFIGDIR": f"{MORE}/sid/usr/lib/rpm", "HOME": str(self.folder)}
        return run(*rpm.AS_ROOT, self.folder / "bin/dnf5", *options, "-y", *words, env=env)


class Zypper(Dnf):
    second_architecture = None  # it keeps one package of each name

    def run(self, *words):
        repositories = self.root / "etc/zypp/repos.d"
        repositories.mkdir(parents=True, exist_ok=True)
        name = self.repository.name
        source = f"[{name}]\nbaseurl=dir:{self.repository}\ngpgcheck=0\nautorefresh=1\n"
        (repositories / "test.repo").write_text(source)
        options = ["--root", self.root, "--non-interactive", "--no-gpg-checks"]
        settings = self.folder / "zypp.conf"  # --root does not move this folder
        checks = self.root / "etc/zypp/systemCheck.d"
        settings.write_text(f"[main]\nsolver.checkSystemFileDir = {checks}\n")
        env = {"HOME": str(self.folder), "ZYPP_CONF": settings, "ZYPP_LOGFILE": os.devnull}
        return run(*rpm.AS_ROOT, which("zypper"), *options, *words, env=env)

    def upgrade(self):
        self.run("update")

    def full_upgrade(self):
        self.run("dist-upgrade")

    def downgrade(self, name, architectures):
        self.run("dist-upgrade")

    def autoremove(self):
        """zypper has no such command, but lists what it would take."""
        said = self.run("--quiet", "packages", "--unneeded").stdout
        rows = [line.split("|") for line in said.splitlines() if line.startswith("i")]
        if rows:
            self.run("remove", "--clean-deps", *(row[2].strip() for row in rows))


MANAGERS = [Apt, Apt3, Aptitude, Dnf]
if MORE:
    MANAGERS += [UnstableApt, UnattendedUpgrades, Dnf5, Zypper]
