"""debian/PACKAGE.kpack, read as people type and save it."""

from __future__ import annotations

import codecs
import os
import re
from typing import Any, Callable, NamedTuple

from kpack_pkg.distro.debian.control import Control
from kpack_pkg.distro.debian.relations import parse
from kpack_pkg.errors import FormatError, KpackError, UsageError, blame
from kpack_pkg.formats.archive import SCHEMES
from kpack_pkg.fs.region import open_region
from kpack_pkg.groups import UNDECLARED_CHOICES, parse_generics, parse_groups
from kpack_pkg.ops.offload.request import LEVELS, Tuning

_LINE = re.compile(r"\s*(?:--)?([A-Za-z][\w -]*?)\s*[:=]\s*(.*)")
_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^\s,;"'][^\s,;]*))?\s*([,;]?)""")
_COMMENT = re.compile(r"""^((?:"[^"]*"|'[^']*'|.)*?)(?:(?:^|\s)#.*)?$""")
_MULTIARCH = "${DEB_HOST_MULTIARCH}"


class Settings(NamedTuple):
    exclude: tuple[str, ...] = ()
    loose_pattern: tuple[str, ...] = ()
    loose_files: bool = True
    compression: str = Tuning().compression
    level: int = Tuning().level
    drop_spirv: bool = False
    runtime_depends: str | None = None
    skip_empty: bool = False
    bridge: str = "auto"
    selectors: bool | None = None  # by default, where the bridge is attached
    group: tuple[str, ...] = ()
    undeclared: str = "error"
    archive_dir: str | None = None
    generic: tuple[str, ...] = ()
    shard: tuple[str, ...] = ()

    def expanded(self, multiarch: str) -> Settings:
        """With debhelper's one substitution that paths need."""

        def expand(path: str) -> str:
            return path.replace(_MULTIARCH, multiarch)

        folder = self.archive_dir and expand(self.archive_dir)
        if folder and re.search(r"[$*?]", folder):
            raise KpackError(f"Archive-Dir must name one folder; only {_MULTIARCH} is expanded")
        return self._replace(
            exclude=tuple(map(expand, self.exclude)),
            loose_pattern=tuple(map(expand, self.loose_pattern)),
            shard=tuple(map(expand, self.shard)),
            archive_dir=folder,
        )

    def overridden(self, flags: dict[str, Any]) -> Settings:
        """A list grows, as -X does throughout debhelper. Any other value is replaced."""
        lists = {key: (*getattr(self, key), *flags[key]) for key in _LISTS if key in flags}
        changes: dict[str, Any] = {**flags, **lists}
        return self._replace(**changes)


def parse_relation(text: str) -> str:
    relation = " ".join(text.split()).strip(", ")
    found = [item for choices in parse(relation) for item in choices]
    is_relation = found and all(item.is_valid and item.name not in _SWITCHES for item in found)
    if relation.lower() != "none" and not is_relation:
        raise FormatError(f"{text!r} is neither a relation such as 'libfoo1 (>= 7)' nor 'none'")
    return relation


def _choice(options: dict[str, Any], hint: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if text.lower() not in options:
            raise FormatError(f"{text!r} is not {hint}")
        return options[text.lower()]

    return parse


def _items(text: str) -> tuple[str, ...]:
    items, at = [], 0
    while at < len(text):
        match = _ITEM.match(text, at)
        if match is None or match.end() == at:
            raise FormatError("a quotation mark is not closed")
        if match[3] in ("-", "."):  # as in YAML or a description; either would match any path
            raise FormatError(f"'{match[3]}' is not an item; write each on a line of its own, bare")
        items.append(match[1] or match[2] or match[3])
        at = match.end()
    return tuple(filter(None, items))


def _folder(text: str) -> str:
    if not text:
        raise FormatError("it names no folder")
    return text


_SWITCHES = {
    **dict.fromkeys(("yes", "true", "on", "1"), True),
    **dict.fromkeys(("no", "false", "off", "0"), False),
}
_SWITCH = _choice(_SWITCHES, "yes or no")
_LISTS = ("exclude", "loose_pattern", "group", "generic", "shard")
_SCALARS: dict[str, Callable[[str], Any]] = {
    "loose_files": _SWITCH,
    "drop_spirv": _SWITCH,
    "skip_empty": _SWITCH,
    "compression": _choice({name: name for name in SCHEMES}, "zstd or none"),
    "level": _choice({str(level): level for level in LEVELS}, "a level from 1 to 22"),
    "runtime_depends": parse_relation,
    "selectors": _SWITCH,
    "bridge": _choice(
        {"auto": "auto", **{word: "yes" if on else "no" for word, on in _SWITCHES.items()}},
        "auto, yes or no",
    ),
    "undeclared": _choice({name: name for name in UNDECLARED_CHOICES}, "error or all"),
    "archive_dir": _folder,
}


def _key(name: str) -> str:
    return re.sub(r"[ _-]+", "_", name.lower())


def _unknown(name: str) -> FormatError:
    from difflib import get_close_matches

    (nearest,) = get_close_matches(_key(name), Settings._fields, 1, 0)
    keys = [key.replace("_", "-") for key in (nearest, *Settings._fields)]
    return FormatError(
        f"unknown key {name!r}; did you mean {keys[0]!r}? The keys are {', '.join(keys[1:])}"
    )


def parse_settings(text: str) -> Settings:
    entries: list[tuple[int, str, list[str]]] = []
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = _COMMENT.sub(r"\1", raw.replace("\xa0", " ")).rstrip()
        if not line:
            continue
        match = _LINE.fullmatch(line)
        with blame(f"line {number}"):
            if match and _key(match[1]) in Settings._fields:
                entries.append((number, _key(match[1]), [match[2]]))
            elif match and not (entries and _continues(line, match, entries[-1][1])):
                raise _unknown(match[1])
            elif entries and line[0].isspace():
                entries[-1][2].append(line)
            else:
                raise FormatError(f"expected 'Key: value', not {line!r}")
    values: dict[str, Any] = {}
    for number, key, lines in entries:
        with blame(f"line {number}"):
            if key in _LISTS:
                values[key] = (*values.get(key, ()), *_items(" ".join(lines)))
                continue
            joined = " ".join(lines).strip().rstrip(",; ")
            value = _SCALARS[key](re.sub(r"""^(["'])(.*)\1$""", r"\2", joined))
            if values.setdefault(key, value) != value:
                raise FormatError(f"{key.replace('_', '-')} was already given another value")
    settings = Settings(**values)
    try:
        parse_groups(settings.group)
        parse_generics(settings.generic)
    except UsageError as error:
        raise FormatError(str(error)) from None
    return settings


def _continues(line: str, match: re.Match[str], key: str) -> bool:
    """Tell an indented `libfoo:any` or `rdna3 = gfx1100` from an indented, misspelt key."""
    is_pair = key in ("group", "generic") and "=" in line[: match.start(2)]
    return line[0].isspace() and (is_pair or not line[match.start(2) - 1].isspace())


def read_settings(path: str) -> Settings:
    with blame(path):
        data = open_region(path).read()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            return parse_settings(data.decode("utf-16" if wide else "utf-8-sig", "surrogateescape"))
        except UnicodeError:
            raise KpackError("it is not valid text; save it as UTF-8") from None


def settings_of(control: Control, host: str) -> Settings:
    """Outside a build. As with debhelper, debian/kpack serves the first package."""
    is_first = host == next(iter(control.packages), None)
    paths = [f"debian/{host}.kpack", *(["debian/kpack"] if is_first else [])]
    return next((read_settings(path) for path in paths if os.path.isfile(path)), Settings())
