"""Ask rpm what a package file holds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from kpack_pkg.base import programs
from kpack_pkg.base.errors import FormatError, KpackError
from kpack_pkg.fs.tree import Listing
from kpack_pkg.gpu.targets import REAL_PROCESSOR
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package, Wanted
from kpack_pkg.package_files.relations import Compound, Stated, Term, names_in
from kpack_pkg.package_files.rpm.rich_relations import parse_relation

FORMAT = (
    r"%{NAME}\n%{EVR}\n%{ARCH}\n%|SOURCERPM?{binary}:{source}|\n"
    r"[R %{REQUIRENEVRS}\n][P %{PROVIDENEVRS}\n][C %{CONFLICTNEVRS}\n][O %{OBSOLETENEVRS}\n]"
    r"[recommends %{RECOMMENDNEVRS}\n][suggests %{SUGGESTNEVRS}\n]"
    r"[supplements %{SUPPLEMENTNEVRS}\n][enhances %{ENHANCENEVRS}\n]"
)


def _rpm(path: str, *options: str) -> str:
    with open(path, "rb") as file:  # rpm would expand macros and globs in the name
        return programs.output("rpm", *options, "--nosignature", "/dev/stdin", stdin=file)


def name_and_size(path: str) -> tuple[str, int]:
    """Return a package's name, and the bytes that its files take when installed."""
    name, size = _rpm(path, "-qp", "--nodigest", "--qf", "%{name} %{longsize}").split()
    return name, int(size)


def _words_in(term: Term) -> set[str]:
    if isinstance(term, Compound):
        return {term.word}.union(*map(_words_in, term.parts))
    return set()


def _wanted(terms: Iterable[Term]) -> Iterator[list[Wanted]]:
    """What these relations always ask for, each with its alternatives."""
    for term in terms:
        wanted = [Wanted(n.name, n.version if n.sign == "=" else None) for n in names_in([term])]
        words = _words_in(term)
        if words.isdisjoint({"if", "unless"}):
            yield from [wanted] if "or" in words else ([item] for item in wanted)


def _choices(lines: Sequence[str]) -> dict[str, str]:
    """Read `(PACKAGE = V if SELECTORS)`."""
    found = (re.fullmatch(r"R \(([^\s(]+).* if (.*)\)", line) for line in lines)
    selector = re.compile(rf"(?<![\w-]){names.OWN_PREFIX}({REAL_PROCESSOR})")
    return {name: match[1] for match in filter(None, found) for name in selector.findall(match[2])}


def _stated(lines: Sequence[str]) -> Stated:
    tagged = [line.partition(" ") for line in lines]

    def terms(tag: str) -> list[Term]:
        return [parse_relation(text) for own, _, text in tagged if own == tag]

    return Stated(
        requires=terms("R"),
        conflicts=terms("C"),
        provides=list(names_in(terms("P"))),
        obsoletes=list(names_in(terms("O"))),
        recommends=terms("recommends"),
        suggests=terms("suggests"),
        supplements=terms("supplements"),
        enhances=terms("enhances"),
    )


def package_of(answer: Sequence[str], root: str) -> Package:
    """From the lines that FORMAT gives."""
    name, version, architecture, kind, *lines = answer
    if kind != "binary":
        raise FormatError("it is a source package; name the binary ones")
    stated = _stated(lines)
    return Package(
        name=name,
        version=version.removeprefix("0:"),
        requires=list(_wanted(stated.requires)),
        provides={item for (item,) in _wanted(stated.provides)},
        root=root,
        listing=Listing([], [], []),
        exact_form="Requires: HOST%{?_isa} = %{?epoch:%{epoch}:}%{version}-%{release}",
        bridge_cure="add '%global kpack_bridge yes' above %kpack_requires",
        architecture=architecture,
        choices=_choices(lines),
        kind="rpm",
        stated=stated,
    )


def read_rpm(path: str, root: str) -> tuple[Package, list[str]]:
    """The package, with no files yet, and the command that turns it into a tar file."""
    answer = _rpm(path, "-qp", "--nomanifest", "--queryformat", FORMAT)
    return package_of(answer.splitlines(), root), ["rpm2archive", *_tar_options(), "-"]


@cache
def _tar_options() -> list[str]:
    can_skip_gzip = "--nocompression" in programs.output("rpm2archive", "--help", may_fail=True)
    return ["--nocompression"] if can_skip_gzip else []


def check_digests(path: str) -> None:
    """dnf refuses a package that fails this, and rpm2archive does not look."""
    try:
        _rpm(path, "--checksig", "--dbpath=/dev/null")  # or rpm would make a database
    except KpackError:
        raise FormatError(
            "damaged: it does not match its own checksums; fetch or build it again"
        ) from None
