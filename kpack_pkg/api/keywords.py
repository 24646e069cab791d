"""Turn the table of settings into keyword arguments."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any, Callable, TypeVar

from kpack_pkg.base.errors import UsageError
from kpack_pkg.settings import ROWS, FrontEnd, Settings, is_list, rows_of

Function = TypeVar("Function", bound=Callable[..., Any])


def _names(front_end: FrontEnd) -> dict[str, str]:
    """Map each keyword of this front end to the name of its setting."""
    return {row.keyword or name: name for name, row in rows_of(front_end).items()}


def settings_from(keywords: Mapping[str, Any], front_end: FrontEnd) -> Settings:
    names = _names(front_end)
    if unknown := sorted(keywords.keys() - names.keys()):
        raise TypeError(f"got an unexpected keyword argument {unknown[0]!r}")
    words = (
        (names[keyword], text)
        for keyword, value in keywords.items()
        for text in _texts(keyword, names[keyword], value)
    )
    return Settings.of(front_end).with_values(words, spelling="{}")


def _texts(keyword: str, name: str, value: Any) -> Iterator[str]:
    """Spell a value as it would be typed, so that one parser checks it for every front end."""
    is_text = isinstance(value, (str, os.PathLike))
    if ROWS[name].is_switch and not is_text:
        yield "yes" if value else "no"
    elif is_list(name):
        if is_text:
            raise UsageError(f"{keyword} takes a list")
        yield from map(os.fspath, value or ())
    elif value is not None:
        yield os.fspath(value) if is_text else str(value)


def takes_settings(front_end: FrontEnd) -> Callable[[Function], Function]:
    """Let help() and inspect show each keyword that a function's `**settings` stands for."""

    def decorate(function: Function) -> Function:
        signature, defaults = inspect.signature(function), Settings.of(front_end)
        *explicit, _ = signature.parameters.values()
        more = []
        for keyword, name in _names(front_end).items():
            default = getattr(defaults, name)
            more.append(inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=default))
        vars(function)["__signature__"] = signature.replace(parameters=[*explicit, *more])
        return function

    return decorate
