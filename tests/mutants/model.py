from typing import NamedTuple


class Mutant(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    tests: tuple  # files or single tests, of which one must fail; the quickest come first

    def applied(self, root):
        """The text of its file under `root`, with the fault in it."""
        text = (root / self.file).read_text()
        if (count := text.count(self.old)) != 1:
            raise ValueError(f"{self.name}: {self.file} has {self.old!r} {count} times, not once")
        text = text.replace(self.old, self.new)
        compile(text, self.file, "exec")
        return text


def mutants(module, tests, **changes):
    """Each of `changes` is (old, new), and then any tests that take the place of `tests`."""
    return [
        Mutant(
            f"{module}:{name}",
            f"kpack_pkg/{module}.py",
            old,
            new,
            tuple(f"tests/{test}" for test in own or tests),
        )
        for name, (old, new, *own) in changes.items()
    ]
