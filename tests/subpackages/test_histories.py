"""Real package managers judge our relations, on seeded histories of one library's releases.

The fat package is the oracle: it always upgrades, and then every GPU that it was built for has its
code. docs/relations.md has the four rules that each step is held to.
"""

import random
from typing import NamedTuple

import pytest

from tests.support.managers import MANAGERS, MORE
from tests.support.oracle import GENERIC
from tests.support.releases import NATIVE, Release, loose_file, publish
from tests.support.tools import kpack

pytestmark = pytest.mark.slow

USUAL = ("gfx906", "gfx90a", "gfx1030", "gfx1031", "gfx1100", "gfx1101")
SHAPES = {
    "fat": {"built": USUAL, "is_fat": True},
    "split": {"built": USUAL},
    "dropped": {"built": USUAL[1:]},
    "added": {"built": (*USUAL, "gfx1200")},
    "sibling": {"built": tuple(name for name in USUAL if name != "gfx1031")},
    "family": {"built": USUAL, "group": "gfx110x"},
    "group": {"built": USUAL, "group": "rdna=gfx1030,gfx1100"},
    "generic": {"built": (*USUAL[:4], "gfx11-generic")},
}
GPUS = [*USUAL, "gfx1102", "gfx1200"]
SIBLING = {"gfx1031": "gfx1030"}
CHOICES = [None, None, ("gfx1100",), ("gfx906", "gfx1031"), ("gfx1101", "gfx1200"), ()]


class History(NamedTuple):
    steps: str  # shapes; "back" is a downgrade to the release before, and "clean" an autoremove
    has_loose_files: bool = False
    choice: tuple = None
    has_second_architecture: bool = False

    def __str__(self):
        choice = "all" if self.choice is None else "+".join(self.choice) or "none"
        traits = ["loose"] * self.has_loose_files + ["two"] * self.has_second_architecture
        return "-".join([*self.steps.split(), choice, *traits])


def seeded(seed):
    chance = random.Random(seed)
    steps = [chance.choice(["fat", *SHAPES])]
    for shape in chance.sample(list(SHAPES), 4):
        steps += [shape, *chance.choice([[], [], ["clean"], ["clean"], ["back"]])]
    return History(" ".join(steps), seed % 2 == 1, chance.choice(CHOICES), seed % 4 > 1)


# Between them, these have every shape, with and without loose files and a selection.
SAMPLE = [
    History("fat split dropped family generic fat", has_second_architecture=True),
    History("fat group family added sibling back fat", True),
    History("split group generic back dropped", True, ("gfx1031", "gfx1100")),
]
HISTORIES = [*SAMPLE, *map(seeded, range(16))] if MORE else SAMPLE


def serving(gpu, built):
    """The processor whose code the fat library gives this GPU."""
    return next((name for name in (gpu, GENERIC.get(gpu), SIBLING.get(gpu)) if name in built), None)


class Machine:
    def __init__(self, manager, history, folder):
        self.history, self.folder, self.kind = history, folder, manager.kind
        self.architectures = [NATIVE[self.kind]]
        if history.has_second_architecture and manager.second_architecture:
            self.architectures.append(manager.second_architecture)
        self.releases = []
        first = self.add_release(history.steps.split()[0])
        (folder / "machine").mkdir()
        self.manager = manager(folder / "machine", self.repository(first))
        self.manager.offer(self.repository(first))
        self.root = self.manager.root

    def add_release(self, shape):
        groups = [release.group for release in self.releases if "=" in release.group]
        release = Release(
            number=len(self.releases) + 1,
            has_loose_files=self.history.has_loose_files,
            knows_kpack=shape != "fat" or any(r.knows_kpack for r in self.releases),
            earlier_group="".join(groups[:1]),
            **SHAPES[shape],
        )
        self.releases.append(release)
        publish(release, self.kind, self.architectures, self.repository(release))
        return release

    def repository(self, release):
        return self.folder / f"release{release.number}"

    def packages(self):
        """Each installed package, with the number of its release."""
        return {path.name: int(path.read_text()) for path in self.root.glob("packages/*")}

    def is_at(self, release):
        packages = self.packages()
        return all(packages.get(f"host_{name}") == release.number for name in self.architectures)

    def has_harmful_leftover(self, release):
        """Whether a GPU would open old loose files, or they would be in the way of new ones."""
        tables = {gpu for gpu in GPUS if (self.root / loose_file(NATIVE[self.kind], gpu)).exists()}
        is_shadowed = any(serving(gpu, release.built) not in (gpu, None) for gpu in tables)
        has_group = any(name.startswith("host-rdna") for name in self.packages())
        return is_shadowed or (bool(tables) and has_group and "rdna" not in release.groups)

    def assert_has_its_code(self, release):
        assert self.is_at(release), self.packages()
        chosen = GPUS if self.history.choice is None else self.history.choice
        wanted = {serving(gpu, release.built) for gpu in chosen} - {None}
        for architecture in self.architectures:
            if release.has_loose_files:
                for gpu in filter(lambda gpu: serving(gpu, release.built), chosen):
                    names = (gpu, GENERIC.get(gpu), SIBLING.get(gpu))
                    paths = (self.root / loose_file(architecture, name) for name in names)
                    opened = next((path.read_text() for path in paths if path.exists()), None)
                    assert opened == str(release.number), (gpu, self.packages())
            if not release.is_fat:
                archives = self.root.glob(f"lib/{architecture}/kpack/{release.number}_*")
                present = {path.stem.partition("_")[2] for path in archives}
                assert wanted <= present, self.packages()

    def assert_no_other_code_arrived(self, release, before):
        """`before` are the packages that the machine had, of which any may have been upgraded."""
        if self.history.choice is not None:
            wanted = {serving(gpu, release.built) for gpu in self.history.choice}
            wanted |= {name for name, members in release.groups.items() if wanted & set(members)}
            arrived = {name.partition("_")[0] for name in self.packages().keys() - before.keys()}
            assert arrived <= {"host", *(f"host-{name}" for name in wanted)}

    def clean(self, release):
        self.manager.autoremove()
        assert set(self.packages().values()) == {release.number}, self.packages()


@pytest.mark.parametrize("history", HISTORIES, ids=str)
@pytest.mark.parametrize("manager", MANAGERS, ids=lambda manager: manager.__name__)
def test_a_history(manager, history, tmp_path):
    machine = Machine(manager, history, tmp_path)
    manager, (current,), previous = machine.manager, machine.releases, None
    if history.choice is not None:
        selection = tmp_path / f"selection.{manager.kind}"
        kpack("select", *(history.choice or ["none"]), "-o", selection)
        manager.install_file(selection)
    manager.install("host", machine.architectures)
    machine.assert_has_its_code(current)
    machine.assert_no_other_code_arrived(current, before={})

    for step in [*history.steps.split()[1:], "clean"]:
        before = machine.packages()
        if step == "clean":
            machine.clean(current)
        elif step == "back":
            current = previous
            manager.offer(machine.repository(current))
            manager.downgrade("host", machine.architectures)
        else:
            previous, current = current, machine.add_release(step)
            may_take_a_full_upgrade = machine.has_harmful_leftover(current)
            manager.offer(machine.repository(current))
            manager.upgrade()
            if may_take_a_full_upgrade and not machine.is_at(current):
                machine.assert_has_its_code(previous)
                manager.full_upgrade()
        machine.assert_has_its_code(current)
        machine.assert_no_other_code_arrived(current, before)
