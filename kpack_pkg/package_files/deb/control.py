"""debian/control. Deb822 reads the fields, and we keep the lines, so that an edit loses nothing.

It is read as people save it: with a BOM, CRLF line ends, and any letter case.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import cast

from debian.deb822 import Deb822

from kpack_pkg.base.errors import FormatError, blame
from kpack_pkg.fs.region import open_region

CONTROL = "debian/control"
_FIELD = re.compile(r"([^\s:#][^\s:]*)[ \t]*:")
_BOM = "\ufeff"


def fields_of(lines: Iterable[str]) -> Mapping[str, str]:
    """Read one stanza. Its keys are found in any letter case."""
    text = [line.encode("utf-8", "replace").decode() for line in lines]
    return cast("Mapping[str, str]", Deb822(text))


_cached_fields = lru_cache(maxsize=1 << 12)(fields_of)


@dataclass(eq=False)
class Stanza:
    lines: list[str]  # with their ends; comments included
    gap: list[str] = field(default_factory=list)  # the blank lines before it
    newline: str = "\n"

    def _spans(self) -> Iterator[tuple[str, int, int]]:
        starts = [
            (i, m[1].lower()) for i, line in enumerate(self.lines) if (m := _FIELD.match(line))
        ]
        for (start, name), (stop, _) in zip(starts, [*starts[1:], (len(self.lines), "")]):
            while self.lines[stop - 1].startswith("#"):
                stop -= 1
            yield name, start, stop

    def _span(self, name: str) -> tuple[int, int] | None:
        return next(((a, b) for key, a, b in self._spans() if key == name.lower()), None)

    @property
    def fields(self) -> Mapping[str, str]:
        return _cached_fields(tuple(self.lines))

    def get(self, name: str) -> str:
        """Return the value on one line. It is empty if the field is missing."""
        return " ".join(self.fields.get(name, "").split())

    def set(self, name: str, value: str) -> None:
        """Set a field, or with an empty value remove it. A new one goes before the description."""
        if self.get(name) == value:
            return
        before = (self._span("Description") or (len(self.lines), 0))[0]
        start, stop = self._span(name) or (before, before)
        comments = [line for line in self.lines[start:stop] if line.startswith("#")]
        field_lines = [f"{name}: {value}{self.newline}"] if value else []
        self.lines[start:stop] = comments + field_lines


class Control:
    def __init__(self, text: str) -> None:
        if "\r" in text and "\n" not in text:  # it would pass for one long field
            raise FormatError("its lines end in a bare CR, which dpkg cannot read; save it with LF")
        self._bom = _BOM if text.startswith(_BOM) else ""
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.stanzas: list[Stanza] = []
        self._tail: list[str] = []
        self._unterminated = bool(text) and not text.endswith("\n")
        text = text.removeprefix(_BOM) + (self.newline if self._unterminated else "")
        for number, line in enumerate(re.findall(r"[^\n]*\n", text), 1):
            if not line.strip():
                self._tail.append(line)
                continue
            if self._tail or not self.stanzas:
                self.stanzas.append(Stanza([], self._tail, self.newline))
                self._tail = []
            lines = self.stanzas[-1].lines
            continues = line[0] in " \t" and any(map(_FIELD.match, lines))
            if not (line.startswith("#") or continues or _FIELD.match(line)):
                raise FormatError(f"line {number} is neither a field nor the rest of one")
            lines.append(line)

    @classmethod
    def read(cls, path: str) -> Control:
        with blame(path):
            return cls(open_region(path).read().decode("utf-8", "surrogateescape"))

    def __str__(self) -> str:
        lines = [line for stanza in self.stanzas for line in stanza.gap + stanza.lines]
        text = self._bom + "".join(lines + self._tail)
        return text.removesuffix(self.newline) if self._unterminated else text

    @property
    def source(self) -> Stanza:
        return next((stanza for stanza in self.stanzas if stanza.get("Source")), Stanza([]))

    @property
    def packages(self) -> dict[str, Stanza]:
        return {name: stanza for stanza in self.stanzas if (name := stanza.get("Package"))}

    def insert(self, lines: list[str], after: Stanza) -> Stanza:
        stanza = Stanza([line + self.newline for line in lines], [self.newline], self.newline)
        self.stanzas.insert(self.stanzas.index(after) + 1, stanza)
        return stanza

    def remove(self, stanza: Stanza) -> None:
        """Remove a stanza, but keep its comments, which are the maintainer's."""
        stanza.lines = [line for line in stanza.lines if line.startswith("#")]
        if not stanza.lines:
            self.stanzas.remove(stanza)
