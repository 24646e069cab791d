"""Ask real apt and dnf what they would install from a set, and have them really install it."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple, Optional

from tests.support import debian, rpm
from tests.support.sets import GPUS, DebSet, RpmSet
from tests.support.tools import kpack, run


class Wish(NamedTuple):
    """What a user types, and which GPUs must then have their code."""

    package: str
    gpus: tuple = tuple(GPUS)
    selected: Optional[tuple] = None  # None on a machine that has made no choice
    also: tuple = ()


def wishes(kind):
    found = [Wish(name) for name in ("libbase", "libdata", "tools")]
    for host in ("libbase", "libdata"):
        for gpu, other in zip(GPUS, [*GPUS[1:], GPUS[0]]):
            found += [Wish(host, (gpu,), (gpu,)), Wish(host, (gpu, other), (gpu, other))]
            has_a_name = host == "libbase" or gpu in GPUS[: 3 if kind == "deb" else 2]
            if has_a_name:
                found.append(Wish(host, (gpu,), (), (f"{host}-{gpu}",)))
        found += [Wish(host, (), ()), Wish(host, selected=(), also=(f"{host}-gfx-all",))]
    return [*found, Wish("tools", ("gfx90a",), ("gfx90a",))]


def own_packages(kind, folder):
    """Those of kpack-pkg's packages that a distribution has, and each selection that we use."""
    empty_set = (DebSet if kind == "deb" else RpmSet)([], folder)
    if kind == "deb":
        empty_set.empty("kpack-gfx-default")
        empty_set.empty("libhipkpack1")
        for selected in {wish.selected for wish in wishes("deb")} - {None}:
            file = empty_set.folder / "-".join(["selection", *selected])
            kpack("select", *(selected or ["none"]), "-o", file)
            status = run("dpkg-deb", "--field", file).stdout + "Status: install ok installed\n"
            file.with_suffix(".status").write_text(status)
    else:
        for name in (*GPUS, "gfx-none"):
            empty_set.empty(f"kpack-{name}")
        provided = ["libhipkpack(x86-64) = 99-1", "libhipkpack.so.1()(64bit)"]
        empty_set.empty("libhipkpack", Provides=provided)
    empty_set.files()
    return empty_set


class RealManager:
    def __init__(self, packages, own, folder):
        self.packages, self.own, self.folder = packages, own, folder
        self.repository = folder / "repository"
        self.repository.mkdir(parents=True)
        packages.files()
        self.parts = [*packages.parts, *own.parts]
        for number, part in enumerate(self.parts):
            shutil.copy(part.file, self.repository / f"{number}.{packages.kind}")

    def first_fault(self, wanted, installs):
        """The first wish that does not end whole, with what goes wrong; or else None."""
        for wish, installed in zip(wanted, self.plans(wanted) if wanted else ()):
            names = {part.name for part in installed or ()}
            if wish.package not in names:
                return wish, "it cannot be installed"
            users = [wish.package] if wish.also else names  # a name chooses for one host only
            if "libbase" in names and not names & {"libhipkpack", "libhipkpack1"}:
                return wish, "there is no bridge"
            for gpu in wish.gpus:
                if lack := self.packages.lack_in(installed, users, gpu):
                    return wish, f"{gpu} lacks {lack}"
        if installs and (done := self.install("tools")).returncode:  # only this looks at the files
            return Wish("tools"), done.output
        return None


class RealApt(RealManager):
    def __init__(self, packages, own, folder):
        super().__init__(packages, own, folder)
        stanzas = (
            f"{packages.control(part)}Filename: ./{number}.deb\nSize: {part.file.stat().st_size}\n"
            f"SHA256: {hashlib.sha256(part.file.read_bytes()).hexdigest()}\n"
            for number, part in enumerate(self.parts)
        )
        (self.repository / "Packages").write_text("\n".join(stanzas))
        self.apt = debian.Apt(folder / "root", self.repository)

    def plans(self, wanted):
        for wish in wanted:
            options = []
            if wish.selected is not None:
                status = self.own.folder / ("-".join(["selection", *wish.selected]) + ".status")
                options = ["-o", f"Dir::State::status={status}"]
            done = self._apt("--simulate", *options, "install", wish.package, *wish.also)
            rows = [line.replace("(", " ").split() for line in done.stdout.splitlines()]
            taken = {(row[1], row[2]) for row in rows if row[:1] == ["Inst"]}
            is_refused = done.returncode or any(row[:1] == ["Remv"] for row in rows)
            parts = {(p.name, p.version): p for p in self.parts if p.architecture != "arm64"}
            yield None if is_refused else [parts[key] for key in taken]

    def _apt(self, *words):
        env = {"APT_CONFIG": str(self.apt.config), "PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
        return run("apt-get", "-y", "-oAPT::Architectures=amd64", *words, env=env, status=None)

    def install(self, name):
        return self._apt("-oDPkg::Options::=--force-unsafe-io", "install", name)


class RealDnf(RealManager):
    def __init__(self, packages, own, folder):
        super().__init__(packages, own, folder)
        run("createrepo_c", "--quiet", "--no-database", "--workers=1", self.repository)

    def plans(self, wanted):
        """All in one process, which takes dnf long to start."""

        def words(wish):
            selected = () if wish.selected is None else wish.selected or ["gfx-none"]
            return [*(f"kpack-{name}" for name in selected), wish.package, *wish.also]

        script = Path(__file__).with_name("dnf_plans.py")
        done = run(
            *("/usr/bin/python3", "-I", script, self.folder / "plans", self.repository),
            input=json.dumps(list(map(words, wanted))),
        )
        for files in json.loads(done.stdout):
            yield files and [self.parts[int(Path(file).stem)] for file in files]

    def install(self, name):
        return rpm.Dnf(self.folder)(self.repository, "install", name, status=None)


def real_manager(packages, own, folder):
    return (RealApt if packages.kind == "deb" else RealDnf)(packages, own, folder)
