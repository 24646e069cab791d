"""Change a set of packages at random. Some of the changes are harmless."""

import re

from tests.support.sets import BUILT

_NAME = r"(?:lib(?:base|data)|kpack-)[\w-]*"
_CODE = ("*.kpack", "*.dat", "*.json")


def _ours(packages):
    return [part for part in packages.parts if not re.search("dbgsym|debuginfo", part.name)]


def _part(packages, random, field=None):
    """One to change, which has a relation of that kind."""
    parts = [part for part in _ours(packages) if not field or part.relations[field]]
    hosts = [part for part in parts if "-" not in part.name]
    return packages.edit(random.choice(hosts if hosts and random.random() < 0.4 else parts))


def _name(packages, random):
    own = ["kpack-gfx-default", "kpack-skip-gfx90a", "libbase-gfx-any", "libdata-gfx-any"]
    if packages.kind == "rpm":
        own = ["kpack-gfx90a", "kpack-gfx906", "kpack-gfx-none", "libbase-gfx1100"]
    return random.choice([*own, *(part.name for part in _ours(packages))])


def _relation(packages, random):
    """A package, one of its lists of relations, and a position in that."""
    fields = [key for key in packages.FIELDS if any(p.relations[key] for p in _ours(packages))]
    field = random.choice([*fields, *[packages.REQUIRES] * 3])
    items = _part(packages, random, field).relations[field]
    return items, random.randrange(len(items))


def _version(packages, random):
    return packages.version + random.choice(["+b1", "~rc", ".1"])


def _file(packages, random):
    holders = [
        (part, path)
        for part in _ours(packages)
        for pattern in _CODE
        for path in sorted(part.tree.rglob(pattern))
    ]
    part, path = random.choice(holders)
    changed = packages.edit(part)
    return changed, changed.tree / path.relative_to(part.tree)


def lose_a_package(packages, random):
    packages.parts.remove(random.choice(packages.parts))


def change_a_version(packages, random):
    _part(packages, random).version = _version(packages, random)


def add_another_version(packages, random):
    part = packages.twin(_part(packages, random))
    part.version = _version(packages, random)
    if random.random() < 0.7:
        part.replace(packages.version, part.version)


def change_an_architecture(packages, random):
    choices = [packages.OTHER_ARCHITECTURE, packages.ANY_ARCHITECTURE]
    _part(packages, random).architecture = random.choice(choices)


def swap_names(packages, random):
    first, second = _part(packages, random), _part(packages, random)
    first.name, second.name = second.name, first.name


def lose_a_relation(packages, random):
    items, position = _relation(packages, random)
    del items[position]


def lose_a_field(packages, random):
    _relation(packages, random)[0].clear()


def shuffle_relations(packages, random):
    random.shuffle(_relation(packages, random)[0])


def change_alternatives(packages, random):
    joint = " | " if packages.kind == "deb" else " or "
    items, position = _relation(packages, random)
    text = items[position]
    if joint in text and " if " not in text:
        is_rich = packages.kind == "rpm"
        choices = (text[1:-1] if is_rich else text).split(joint)
        if random.random() < 0.5:
            random.shuffle(choices)
        else:
            del choices[random.randrange(len(choices))]
        items[position] = f"({joint.join(choices)})" if is_rich else joint.join(choices)


def mistype_a_name(packages, random):
    items, position = _relation(packages, random)
    if found := list(re.finditer(_NAME, items[position])):
        start, stop = random.choice(found).span()
        rest = items[position][stop:].removeprefix("(x86-64)")
        items[position] = items[position][:start] + _name(packages, random) + rest


def change_a_bound(packages, random):
    items, position = _relation(packages, random)
    version = re.escape(packages.version)
    bound = rf" \([<=>]+ {version}\)" if packages.kind == "deb" else rf" [<=>]+ {version}"
    if found := list(re.finditer(bound, items[position])):
        start, stop = random.choice(found).span()
        old = items[position][start:stop]
        new = random.choice(["", old.replace(packages.version, _version(packages, random))])
        items[position] = items[position][:start] + new + items[position][stop:]


def add_a_relation(packages, random):
    field, name = random.choice(packages.FIELDS), _name(packages, random)
    items = _part(packages, random).relations[field]
    items.insert(random.randint(0, len(items)), random.choice([name, packages.exact(name)]))


def lose_a_file(packages, random):
    _file(packages, random)[1].unlink()


def change_a_file(packages, random):
    path = _file(packages, random)[1]
    how = random.choice(["content", "mode", "name"])
    if how == "name":
        path.rename(path.with_name(re.sub("gfx[0-9a-f]+", random.choice(BUILT), path.name)))
    elif how == "mode" and path.exists():
        path.chmod(0o600)
    elif path.exists():
        path.write_bytes(path.read_bytes()[:-1])


def move_a_file(packages, random):
    part, path = _file(packages, random)
    target = _part(packages, random)
    if not list(target.tree.rglob(path.name)):
        packages.move(path.name, part, target, keep=random.random() < 0.5)


CHANGES = [
    *(lose_a_package, change_a_version, add_another_version, change_an_architecture, swap_names),
    *(lose_a_relation, lose_a_field, shuffle_relations, change_alternatives, mistype_a_name) * 2,
    *(change_a_bound, add_a_relation, add_a_relation, add_a_relation),
    *(lose_a_file, change_a_file, move_a_file),
]


def damage(packages, random):
    """Return the names of the changes."""
    changes = random.choices(CHANGES, k=random.choice([1, 1, 2, 3]))
    for change in changes:
        change(packages, random)
    return [change.__name__ for change in changes]
