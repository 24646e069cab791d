"""The text of a package's substvars file, with our part of it."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping

from debian.substvars import Substvars

from kpack_pkg.subpackages.package_set import Relations


def path_of(package: str) -> str:
    return f"debian/{package}.substvars"


def _items(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(","))))


def edited(
    path: str,
    relations: Relations,
    earlier: Mapping[str, Iterable[str]] | None = None,
    offered: Mapping[str, str] | None = None,
) -> str:
    """Add `relations` in their order, in place of the `earlier` ones. `offered` may go unused."""
    substvars = Substvars.load_from_path(path, missing_ok=True)
    values = dict.fromkeys(offered or (), "?=")
    for key in {**(earlier or {}), **relations}:
        stale = _items(", ".join((earlier or {}).get(key, ())))
        kept = [old for old in _items(substvars.get(f"misc:{key}", "")) if old not in stale]
        relation_texts = dict.fromkeys([*kept, *relations.get(key, ())])
        substvars[f"misc:{key}"] = ", ".join(
            relation_texts
        )  # dpkg warns of one that is not defined
        values[f"misc:{key}"] = "=" if relation_texts else "?="
    substvars.update(offered or {})
    for name, operator in values.items():
        substvars.as_substvar[name].assignment_operator = operator
    text = io.StringIO()
    substvars.write_substvars(text)
    return text.getvalue()


def without_dependency(path: str, on: str) -> str:
    depends = _items(Substvars.load_from_path(path, missing_ok=True).get("misc:Depends", ""))
    return edited(path, {}, {"Depends": [i for i in depends if i.partition(" ")[0] == on]})
