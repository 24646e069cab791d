"""Ask rpm what a package file holds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from kpack_pkg.base import programs
from kpack_pkg.base.errors import FormatError, KpackError
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import PackageRelations, Term, names_in
from kpack_pkg.package_files.rpm.rich_relations import parse_relation

FORMAT = (
    r"%{NAME}\n%{EVR}\n%{ARCH}\n%|SOURCERPM?{binary}:{source}|\nS %{SUMMARY}\n"
    r"[R %{REQUIRENEVRS}\n][P %{PROVIDENEVRS}\n][C %{CONFLICTNEVRS}\n][O %{OBSOLETENEVRS}\n]"
)


def _rpm(path: str, *options: str) -> str:
    with open(path, "rb") as file:  # rpm would expand macros and globs in the name
        return programs.output("rpm", *options, "--nosignature", "/dev/stdin", stdin=file)


def name_and_size(path: str) -> tuple[str, int]:
    """Return a package's name, and the bytes that its files take when installed."""
    name, size = _rpm(path, "-qp", "--nodigest", "--qf", "%{name} %{longsize}").split()
    return name, int(size)


def package_of(answer: Sequence[str], root: str = "") -> Package:
    """Describe the package for which FORMAT gave these lines."""
    name, version, architecture, kind, summary, *lines = answer
    if kind != "binary":
        raise FormatError("it is a source package; name the binary ones")

    def terms(tag: str) -> list[Term]:
        return [parse_relation(line[2:]) for line in lines if line.startswith(f"{tag} ")]

    return Package(
        kind="rpm",
        name=name,
        version=version.removeprefix("0:"),
        architecture=architecture,
        relations=PackageRelations(
            requires=terms("R"),
            conflicts=terms("C"),
            provides=list(names_in(terms("P"))),
            obsoletes=list(names_in(terms("O"))),
        ),
        summary=summary.removeprefix("S "),
        root=root,
    )


def read_rpm(path: str, root: str) -> tuple[Package, list[str]]:
    """Return the package, with no files yet, and the command that turns it into a tar file."""
    answer = _rpm(path, "-qp", "--nomanifest", "--queryformat", FORMAT)
    return package_of(answer.splitlines(), root), ["rpm2archive", *_tar_options(), "-"]


@cache
def _tar_options() -> list[str]:
    can_skip_gzip = "--nocompression" in programs.output("rpm2archive", "--help", may_fail=True)
    return ["--nocompression"] if can_skip_gzip else []


def check_digests(path: str) -> None:
    """Check the package's digests, as dnf would. rpm2archive does not."""
    try:
        _rpm(path, "--checksig", "--dbpath=/dev/null")  # or rpm would make a database
    except KpackError:
        raise FormatError(
            "damaged: it does not match its own checksums; fetch or build it again"
        ) from None
