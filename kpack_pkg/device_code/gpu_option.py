"""The processors that the setting `gpu` names."""

from __future__ import annotations

from kpack_pkg.base.errors import UsageError, blame, shown
from kpack_pkg.base.lists import split_names
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu import topology
from kpack_pkg.gpu.targets import is_real_processor, parse_processors, sort_names
from kpack_pkg.settings import Settings

NATIVE = "native"  # as in clang's --offload-arch


def chosen_processors(settings: Settings, reporter: Reporter) -> tuple[str, ...]:
    words = split_names(" ".join(settings.gpu))
    processors = list(parse_processors(" ".join(word for word in words if word != NATIVE)))
    if NATIVE in words:
        with blame(NATIVE, "name the processors yourself"):
            processors += topology.processors(reporter)
    if settings.gpu and not (processors and all(map(is_real_processor, processors))):
        raise UsageError(f"'{shown(' '.join(settings.gpu))}' is not a processor such as gfx1100")
    return sort_names(processors)
