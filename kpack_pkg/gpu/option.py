"""The one reader of the GPUs that a user names, with `--gpu` or in any other way."""

from __future__ import annotations

from collections.abc import Iterable

from kpack_pkg.base.errors import UsageError, blame, shown
from kpack_pkg.base.lists import split_names
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.gpu import topology
from kpack_pkg.gpu.targets import (
    Target,
    is_real_processor,
    parse_targets,
    sort_names,
    usual_spelling,
)

NATIVE = "native"  # as in clang's --offload-arch


def parse_gpus(texts: Iterable[str], reporter: Reporter) -> tuple[Target, ...]:
    """Read lists such as `gfx1100,GFX90A:xnack+ native`, and return each GPU once.

    No texts give no GPUs, but texts that name none are an error.
    """
    texts = list(texts)
    gpus = parse_targets(" ".join(expand_names(texts, reporter)))
    for gpu in gpus:
        if not is_real_processor(gpu.processor):
            raise UsageError(f"'{gpu}' is not a processor such as gfx1100")
    if texts and not gpus:
        raise UsageError(f"'{shown(' '.join(texts))}' is not a processor such as gfx1100")
    return tuple(gpus)


def parse_gpu_processors(texts: Iterable[str], reporter: Reporter) -> tuple[str, ...]:
    """Read the same lists for a caller that deals in whole packages, and drop the features."""
    return sort_names(gpu.processor for gpu in parse_gpus(texts, reporter))


def expand_names(texts: Iterable[str], reporter: Reporter) -> list[str]:
    """Split lists into distinct names, and spell each AMD target as a bundle does.

    `native` stands for each processor that this machine needs code for, even if a variable hides
    its GPU today. Other words, such as `sm_80`, are left for the caller to judge.
    """
    names = []
    for word in split_names(" ".join(texts)):
        if word == NATIVE:
            with blame(NATIVE, "name the processors yourself"):
                names += topology.processors(reporter)
        else:
            names.append(usual_spelling(word))
    return list(dict.fromkeys(names))
