"""The one table of AMD processors. `make tables` copies it to the bridge and the manual."""

from __future__ import annotations

from typing import NamedTuple

# `flag` is EF_AMDGPU_MACH, the number in a code object's ELF header. `generic` names the code
# that runs on the whole family. `chip` marks a second name for the same hardware.
_TABLE = """
name             flag  generic          chip
gfx600           0x20  -                -
gfx601           0x21  -                -
gfx602           0x3a  -                -
gfx700           0x22  -                -
gfx701           0x23  -                -
gfx702           0x24  -                -
gfx703           0x25  -                -
gfx704           0x26  -                -
gfx705           0x3b  -                -
gfx801           0x28  -                -
gfx802           0x29  -                -
gfx803           0x2a  -                -
gfx805           0x3c  -                -
gfx810           0x2b  -                -
gfx900           0x2c  gfx9-generic     -
gfx902           0x2d  gfx9-generic     -
gfx904           0x2e  gfx9-generic     -
gfx906           0x2f  gfx9-generic     -
gfx908           0x30  -                -
gfx909           0x31  gfx9-generic     -
gfx90a           0x3f  -                -
gfx90c           0x32  gfx9-generic     -
gfx940           0x40  -                -
gfx941           0x4b  -                -
gfx942           0x4c  gfx9-4-generic   -
gfx950           0x4f  gfx9-4-generic   -
gfx1010          0x33  gfx10-1-generic  -
gfx1011          0x34  gfx10-1-generic  -
gfx1012          0x35  gfx10-1-generic  -
gfx1013          0x42  gfx10-1-generic  -
gfx1030          0x36  gfx10-3-generic  -
gfx1031          0x37  gfx10-3-generic  -
gfx1032          0x38  gfx10-3-generic  -
gfx1033          0x39  gfx10-3-generic  -
gfx1034          0x3e  gfx10-3-generic  -
gfx1035          0x3d  gfx10-3-generic  -
gfx1036          0x45  gfx10-3-generic  -
gfx1100          0x41  gfx11-generic    -
gfx1101          0x46  gfx11-generic    -
gfx1102          0x47  gfx11-generic    -
gfx1103          0x44  gfx11-generic    -
gfx1150          0x43  gfx11-generic    -
gfx1151          0x4a  gfx11-generic    -
gfx1152          0x55  gfx11-generic    -
gfx1153          0x58  gfx11-generic    -
gfx1154          0x57  gfx11-generic    -
gfx1170          0x5d  gfx11-7-generic  -
gfx1171          0x5e  gfx11-7-generic  -
gfx1172          0x5c  gfx11-7-generic  -
gfx1200          0x48  gfx12-generic    -
gfx1201          0x4e  gfx12-generic    -
gfx1250          0x49  gfx12-5-generic  -
gfx1250-strict   0xeb  gfx12-5-generic  gfx1250
gfx1251          0x5a  gfx12-5-generic  -
gfx1310          0x50  gfx13-generic    -
gfx9-generic     0x51  -                -
gfx9-4-generic   0x5f  -                -
gfx10-1-generic  0x52  -                -
gfx10-3-generic  0x53  -                -
gfx11-generic    0x54  -                -
gfx11-7-generic  0x62  -                -
gfx12-generic    0x59  -                -
gfx12-5-generic  0x5b  -                -
gfx13-generic    0x63  -                -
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

# The PCI device ids by which libhsakmt tells a GPU's processor. It has none past gfx1035.
_DEVICE_IDS = {
    "gfx700": "1304-1307 1309-1313 1315-1318 131b-131d",
    "gfx701": "67a0-67a2 67a8-67aa 67b0-67b1 67b8-67ba 67be",
    "gfx801": "9870 9874-9877",
    "gfx802": "6920-6921 6928-6929 692b 692f-6930 6938-6939",
    "gfx803": (
        "67c0-67c2 67c4 67c7-67ca 67cc 67cf-67d0 67df-67e1 67e3 67e7-67e9 67eb 67ef 67ff "
        "694c 694e-694f 6980-6981 6985-6987 6995 6997 699f 6fdf 7300 730f"
    ),
    "gfx900": "6860-6864 6867-686e 687f",
    "gfx902": "15d8 15dd",
    "gfx904": "69a0-69a3 69af",
    "gfx906": "66a0-66a4 66a7 66af",
    "gfx908": "7388 738c 738e 7390",
    "gfx90a": "7408 740c 740f-7410",
    "gfx90c": "15e7 1636 1638 164c",
    "gfx1010": "7310 7312 7318 731a 731e-731f",
    "gfx1011": "7360 7362",
    "gfx1012": "7340-7341 7347",
    "gfx1013": "13f9-13fc 13fe 143f",
    "gfx1030": "73a0-73a3 73a5 73a8-73a9 73ab-73ae 73bf",
    "gfx1031": "73c0-73c1 73c3 73da-73df",
    "gfx1032": "73e0-73e2 73e8-73ed 73ef 73ff",
    "gfx1033": "163f",
    "gfx1034": "7420-7423 743f",
    "gfx1035": "164d 1681",
}


class Processor(NamedTuple):
    name: str
    flag: int
    generic: str | None
    chip: str | None


def _parse_row(line: str) -> Processor:
    name, flag, generic, chip = line.split()
    return Processor(name, int(flag, 16), generic.strip("-") or None, chip.strip("-") or None)


_HEADING, *_LINES = _TABLE.strip().splitlines()
GPUS = {gpu.name: gpu for gpu in map(_parse_row, _LINES)}
GENERIC_OF = {gpu.name: gpu.generic for gpu in GPUS.values() if gpu.generic}
BY_FLAG = {gpu.flag: gpu.name for gpu in GPUS.values()}
# ROCm never ran on the other GPUs before gfx9, so they are in no ready-made group.
IN_ROCM = tuple(name for name in GPUS if name == "gfx803" or name[3] not in "678")


def processor_of_device(device_id: int) -> str | None:
    """Return the processor that HSA has for this PCI device id, if it has one."""
    for processor, ranges in _DEVICE_IDS.items():
        for first, _, last in (word.partition("-") for word in ranges.split()):
            if int(first, 16) <= device_id <= int(last or first, 16):
                return processor
    return None


def is_generic(processor: str) -> bool:
    return processor.endswith("-generic")


def members(generic: str) -> list[str]:
    return [name for name, its_generic in GENERIC_OF.items() if its_generic == generic]


def siblings_of(processor: str) -> list[str]:
    """List the other processors whose code this one can run."""
    rows = (right for left, right in _SIBLINGS.items() if processor in left.split())
    return [name for name in next(rows, "").split() if name != processor]


def chip_of(processor: str) -> str:
    """Return the plain name of the hardware that `processor` stands for."""
    chip = GPUS[processor].chip if processor in GPUS else None
    return chip or processor.removesuffix("-strict")
