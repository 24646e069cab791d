"""Read and write the relations of a Debian package."""

from __future__ import annotations

import logging
import re

from debian.deb822 import PkgRelation
from debian.debian_support import NativeVersion

from kpack_pkg.package_files.relations import Compound, Named, Term

# dpkg still reads the old < and >, which include the bound.
_SIGNS = {"<<": "<", "<=": "<=", "<": "<=", "=": "=", ">=": ">=", ">": ">=", ">>": ">"}
_OPERATORS = {"<": "<<", ">": ">>"}

# python-debian logs what it cannot parse. Our callers report that themselves.
logging.getLogger("debian.deb822").addHandler(logging.NullHandler())


def parse_relations(text: str) -> list[Term]:
    """Read a field such as Depends, which may hold substvars.

    An architecture qualifier stays a part of its name, as in python3:any. What cannot be parsed
    becomes a name that is not `is_valid`.
    """
    variables = re.findall(r"\$\{[^}]*\}", text)
    for number, variable in enumerate(variables):  # PkgRelation takes no substvar
        text = text.replace(variable, f"SUBSTVAR{number}X")

    def restore(part: str) -> str:
        return re.sub(r"SUBSTVAR(\d+)X", lambda match: variables[int(match[1])], part)

    terms: list[Term] = []
    for relation in filter(str.strip, text.split(",")):
        (alternatives,) = PkgRelation.parse_relations(relation)
        parts = []
        for alternative in alternatives:
            operator, version = alternative["version"] or ("", "")
            name = ":".join(filter(None, (alternative["name"], alternative["archqual"])))
            parts.append(Named(restore(name), _SIGNS.get(operator, operator), restore(version)))
        terms.append(parts[0] if len(parts) == 1 else Compound("or", tuple(parts)))
    return terms


def is_valid(relation: Named) -> bool:
    is_name = re.fullmatch(r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9-]+)?", relation.name) is not None
    return is_name and relation.sign in ("", *_SIGNS.values())


def format_relation(term: Term) -> str:
    if isinstance(term, Compound):
        return " | ".join(map(format_relation, term.parts))
    if not term.sign:
        return term.name
    return f"{term.name} ({_OPERATORS.get(term.sign, term.sign)} {term.version})"


def covers(stated: Term, wanted: Term) -> bool:
    """Say whether a relation in Breaks or the like takes in every version that `wanted` does."""
    if stated == wanted:
        return True
    if not (isinstance(stated, Named) and isinstance(wanted, Named)) or stated.name != wanted.name:
        return False
    if stated.sign not in ("<", "<=") or wanted.sign != "<":
        return not stated.sign
    try:
        return NativeVersion(stated.version) >= NativeVersion(wanted.version)
    except ValueError:  # dpkg would refuse such a version
        return False
