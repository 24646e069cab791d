"""Ask rpm what a package file holds."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kpack_pkg.distro import names, tools
from kpack_pkg.distro.package import Package, Wanted
from kpack_pkg.errors import FormatError
from kpack_pkg.fs.tree import Listing
from kpack_pkg.targets import REAL_PROCESSOR

FORMAT = (
    r"%{NAME}\n%{EVR}\n%{ARCH}\n%|SOURCERPM?{binary}:{source}|\n"
    r"[R %{REQUIRENEVRS}\n][P %{PROVIDENEVRS}\n]"
)
# A name may have brackets of its own, as in libc.so.6()(64bit).
_ATOM = re.compile(r"((?:[^\s()]|(?<=[^\s(])\([^\s()]*\))+)(?:\s+([<>=]+)\s+([^\s()]+))?")
_CONDITIONS, _OPERATORS = {"if", "unless"}, {"and", "or", "with", "without", "else"}


def _query(path: str) -> list[str]:
    with open(path, "rb") as file:  # rpm would expand macros and globs in the name
        options = ["--nosignature", "--nomanifest", "--queryformat", FORMAT]
        return tools.output("rpm", "-qp", *options, "/dev/stdin", stdin=file).splitlines()


def requirements(text: str) -> list[list[Wanted]]:
    """What one relation always asks for, each with its alternatives."""
    atoms = _ATOM.findall(text)
    words = {name for name, _, _ in atoms}
    wanted = [
        Wanted(name, version.removeprefix("0:") if sign == "=" else None)
        for name, sign, version in atoms
        if name not in _OPERATORS
    ]
    if words & _CONDITIONS or not wanted:
        return []
    return [wanted] if "or" in words else [[item] for item in wanted]


def relations_of(path: str) -> list[str]:
    """Its Requires, as rpm prints them."""
    return [line.removeprefix("R ") for line in _query(path) if line.startswith("R ")]


def _choices(lines: Sequence[str]) -> dict[str, str]:
    """Read `(PACKAGE = V if SELECTORS)`."""
    found = (re.fullmatch(r"R \(([^\s(]+).* if (.*)\)", line) for line in lines)
    selector = re.compile(rf"(?<![\w-]){names.OWN_PREFIX}({REAL_PROCESSOR})")
    return {name: match[1] for match in filter(None, found) for name in selector.findall(match[2])}


def package_of(answer: Sequence[str], root: str) -> Package:
    """From the lines that FORMAT gives."""
    name, version, architecture, kind, *lines = answer
    if kind != "binary":
        raise FormatError("it is a source package; name the binary ones")
    requires, provides = (
        [item for line in lines if line.startswith(tag) for item in requirements(line[len(tag) :])]
        for tag in ("R ", "P ")
    )
    return Package(
        name=name,
        version=version.removeprefix("0:"),
        requires=requires,
        provides={item for choices in provides for item in choices},
        root=root,
        listing=Listing([], [], []),
        exact_form="Requires: HOST%{?_isa} = %{?epoch:%{epoch}:}%{version}-%{release}",
        bridge_cure="add '%global kpack_bridge yes' above %kpack_requires",
        architecture=architecture,
        choices=_choices(lines),
    )


def read_rpm(path: str, root: str) -> tuple[Package, list[str]]:
    """The package, with no files yet, and the command that turns it into a tar file."""
    package = package_of(_query(path), root)
    can_skip_gzip = "--nocompression" in tools.output("rpm2archive", "--help", may_fail=True)
    return package, ["rpm2archive", "--nocompression", "-"] if can_skip_gzip else [
        "rpm2archive",
        "-",
    ]
