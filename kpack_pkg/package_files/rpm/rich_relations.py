"""Read the relations of an RPM. A rich one is in brackets, and may nest."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator

from kpack_pkg.base import limits
from kpack_pkg.base.errors import FormatError, LimitError, UsageError, shown
from kpack_pkg.package_files.relations import Compound, Named, Term

_SIGNS = {"<": "<", "<=": "<=", "=<": "<=", "=": "=", "==": "=", ">=": ">=", "=>": ">=", ">": ">"}
_CHAINS, _CONDITIONS = ("and", "or", "with"), ("if", "unless")
_PLAIN = re.compile(r"([\w/][^\s,<=>]*)(?:\s*([<>]=?|=)\s*([\w.+~^:-]+))?(?=[\s,]|$)")


def split_relations(text: str) -> list[str]:
    """Split a list that was typed as in a spec's Requires. Spell each as a header holds it."""
    relations: list[str] = []
    rest = text.strip(", ")
    try:
        while rest or not relations:
            if plain := _PLAIN.match(rest):
                relations.append(" ".join(filter(None, plain.groups())))
                length = plain.end()
            else:
                length = _length_of_brackets(rest)
                parse_relation(rest[:length])
                relations.append(rest[:length])
            rest = rest[length:].lstrip(", ")
    except FormatError:
        raise UsageError(
            f"{text!r} is not a list of RPM relations, such as 'rocm-hip >= 7.13, rocm-core'"
        ) from None
    return relations


def _length_of_brackets(text: str) -> int:
    """Return the length of the rich relation that `text` starts with."""
    depth = 0
    for length, char in enumerate(text if text.startswith("(") else "", 1):
        depth += {"(": 1, ")": -1}.get(char, 0)
        if depth == 0:
            return length
    raise FormatError("it is no rich relation")


def parse_relation(text: str) -> Term:
    """Read one relation as rpm prints it."""
    if not text.startswith("("):
        name, _, bound = text.partition(" ")
        sign, _, version = bound.partition(" ")
        return Named(name, sign, version.removeprefix("0:")) if version else Named(name)
    words = deque(_words(text))
    try:
        term = _term(words, depth=0)
        if not words:
            return term
    except (IndexError, ValueError):
        pass
    raise FormatError(f"rpm would not accept its relation {shown(text)}; build it again")


def _words(text: str) -> Iterator[str]:
    """Split a relation into words. A bracket is one, unless it is in a name like libc.so.6()."""
    word, open_brackets = "", 0
    for char in f"{text} ":
        is_own_word = (char == "(" and not word) or (char == ")" and not open_brackets)
        if is_own_word or char.isspace() or char == ",":
            if word:
                yield word
            if is_own_word:
                yield char
            word, open_brackets = "", 0
        else:
            word += char
            open_brackets += {"(": 1, ")": -1}.get(char, 0)


def _term(words: deque[str], depth: int) -> Term:
    """Take one name or one pair of brackets from the front of `words`."""
    first = words.popleft()
    if first == ")":
        raise ValueError
    if first != "(":
        if words[0] not in _SIGNS:
            return Named(first)
        return Named(first, _SIGNS[words.popleft()], words.popleft().removeprefix("0:"))
    if depth == limits.RELATION_DEPTH:
        raise LimitError(
            f"one of its relations is nested past the limit of {depth} brackets; simplify it"
        )
    parts, joints = [_term(words, depth + 1)], []
    while (word := words.popleft()) != ")":
        joints.append(word)
        parts.append(_term(words, depth + 1))
    if not joints:
        return parts[0]
    word, *more = joints
    is_chain = word in _CHAINS and set(more) <= {word}
    is_condition = word in _CONDITIONS and more in ([], ["else"])
    if not (is_chain or is_condition or joints == ["without"]):
        raise ValueError
    return Compound(word, tuple(parts))


def format_relation(term: Term) -> str:
    """Write a relation of ours, which has no `else`."""
    if isinstance(term, Named):
        return " ".join(filter(None, term))
    return "(" + f" {term.word} ".join(map(format_relation, term.parts)) + ")"
