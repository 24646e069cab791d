"""The one table of AMD processors. `make tables` copies it to the bridge, the spec and the docs."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

# `flag` is EF_AMDGPU_MACH, the number in a code object's ELF header. `generic` names the code
# that runs on the whole family. `chip` marks a second name for the same hardware. `selector` says
# whether a machine can choose it through a package: ROCm never ran on the oldest ones.
_TABLE = """
name             flag  generic          chip     selector
gfx600           0x20  -                -        no
gfx601           0x21  -                -        no
gfx602           0x3a  -                -        no
gfx700           0x22  -                -        no
gfx701           0x23  -                -        no
gfx702           0x24  -                -        no
gfx703           0x25  -                -        no
gfx704           0x26  -                -        no
gfx705           0x3b  -                -        no
gfx801           0x28  -                -        no
gfx802           0x29  -                -        no
gfx803           0x2a  -                -        yes
gfx805           0x3c  -                -        no
gfx810           0x2b  -                -        no
gfx900           0x2c  gfx9-generic     -        yes
gfx902           0x2d  gfx9-generic     -        yes
gfx904           0x2e  gfx9-generic     -        yes
gfx906           0x2f  gfx9-generic     -        yes
gfx908           0x30  -                -        yes
gfx909           0x31  gfx9-generic     -        yes
gfx90a           0x3f  -                -        yes
gfx90c           0x32  gfx9-generic     -        yes
gfx940           0x40  -                -        yes
gfx941           0x4b  -                -        yes
gfx942           0x4c  gfx9-4-generic   -        yes
gfx950           0x4f  gfx9-4-generic   -        yes
gfx1010          0x33  gfx10-1-generic  -        yes
gfx1011          0x34  gfx10-1-generic  -        yes
gfx1012          0x35  gfx10-1-generic  -        yes
gfx1013          0x42  gfx10-1-generic  -        yes
gfx1030          0x36  gfx10-3-generic  -        yes
gfx1031          0x37  gfx10-3-generic  -        yes
gfx1032          0x38  gfx10-3-generic  -        yes
gfx1033          0x39  gfx10-3-generic  -        yes
gfx1034          0x3e  gfx10-3-generic  -        yes
gfx1035          0x3d  gfx10-3-generic  -        yes
gfx1036          0x45  gfx10-3-generic  -        yes
gfx1100          0x41  gfx11-generic    -        yes
gfx1101          0x46  gfx11-generic    -        yes
gfx1102          0x47  gfx11-generic    -        yes
gfx1103          0x44  gfx11-generic    -        yes
gfx1150          0x43  gfx11-generic    -        yes
gfx1151          0x4a  gfx11-generic    -        yes
gfx1152          0x55  gfx11-generic    -        yes
gfx1153          0x58  gfx11-generic    -        yes
gfx1154          0x57  gfx11-generic    -        yes
gfx1170          0x5d  gfx11-7-generic  -        yes
gfx1171          0x5e  gfx11-7-generic  -        yes
gfx1172          0x5c  gfx11-7-generic  -        yes
gfx1200          0x48  gfx12-generic    -        yes
gfx1201          0x4e  gfx12-generic    -        yes
gfx1250          0x49  gfx12-5-generic  -        yes
gfx1250-strict   0xeb  gfx12-5-generic  gfx1250  yes
gfx1251          0x5a  gfx12-5-generic  -        yes
gfx1310          0x50  gfx13-generic    -        yes
gfx9-generic     0x51  -                -        yes
gfx9-4-generic   0x5f  -                -        yes
gfx10-1-generic  0x52  -                -        yes
gfx10-3-generic  0x53  -                -        yes
gfx11-generic    0x54  -                -        yes
gfx11-7-generic  0x62  -                -        yes
gfx12-generic    0x59  -                -        yes
gfx12-5-generic  0x5b  -                -        yes
gfx13-generic    0x63  -                -        yes
"""

# Debian 13's HIP lets each processor on the left run the code of any on the right, where a bundle
# has none of its own. On other runtimes, HSA_OVERRIDE_GFX_VERSION has the same effect.
_SIBLINGS = {
    "gfx900 gfx902 gfx906 gfx909 gfx90c": "gfx900 gfx902 gfx909 gfx90c",
    "gfx1010 gfx1011 gfx1012 gfx1013": "gfx1010",
    "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036": (
        "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"
    ),
}


class Gpu(NamedTuple):
    name: str
    flag: int | None
    generic: str | None
    chip: str | None
    selector: bool


def _row(line: str) -> Gpu:
    name, *rest, selector = line.split()
    flag, generic, chip = (None if word == "-" else word for word in rest)
    return Gpu(
        name=name,
        flag=int(flag, 16) if flag else None,
        generic=generic,
        chip=chip,
        selector=selector == "yes",
    )


_HEADING, *_LINES = _TABLE.strip().splitlines()
GPUS = {gpu.name: gpu for gpu in map(_row, _LINES)}
GENERIC_OF = {gpu.name: gpu.generic for gpu in GPUS.values() if gpu.generic}
BY_FLAG = {gpu.flag: gpu.name for gpu in GPUS.values() if gpu.flag}
SELECTABLE = tuple(gpu.name for gpu in GPUS.values() if gpu.selector)


def is_generic(processor: str) -> bool:
    return processor.endswith("-generic")


def members(generic: str) -> list[str]:
    return [name for name, own in GENERIC_OF.items() if own == generic]


def siblings_of(processor: str) -> list[str]:
    """The other processors whose code this one can run."""
    rows = (right for left, right in _SIBLINGS.items() if processor in left.split())
    return [name for name in next(rows, "").split() if name != processor]


def sibling_among(processor: str, built: Collection[str]) -> str | None:
    """The one of `built` whose code this processor falls back on. Of several, the first is run."""
    return next((name for name in siblings_of(processor) if name in built), None)


def chip_of(processor: str) -> str:
    """The plain name of the hardware that `processor` stands for."""
    return (GPUS[processor].chip if processor in GPUS else None) or processor.removesuffix(
        "-strict"
    )


def names_for(processor: str) -> list[str]:
    """The names whose files a GPU of this name may open, best first."""
    twins = [name for name in GPUS if chip_of(name) == chip_of(processor)]
    generics = (GENERIC_OF[name] for name in twins if name in GENERIC_OF)
    return list(dict.fromkeys([processor, *twins, *generics]))


def needed_by(processor: str, built: Collection[str]) -> list[str]:
    """Those of `built` whose code or loose files this GPU needs: its own, or else a sibling's."""
    own = [name for name in names_for(processor) if name in built]
    sibling = sibling_among(processor, built)
    return [sibling] if sibling and not own else own
