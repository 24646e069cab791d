"""A made-up machine for the commands that ask the kernel for its GPUs."""

import json
import os
import shutil

import pytest

from tests.support.tools import ROOT

VISIBLE = json.loads((ROOT / "test_assets/vectors/visible_devices.json").read_text())
THREE_GPUS = ["gfx900:xnack-", "gfx1030", "gfx908:sramecc+:xnack-"]  # those of its cases


def env_of(case):
    """The variables that a case of VISIBLE sets."""
    long_names = {name: f"{name}_VISIBLE_DEVICES" for name in ("HIP", "CUDA", "ROCR")}
    return {long_names.get(name, name): value for name, value in case.items() if name != "sees"}


def seen_in(case, version):
    """The numbers of the GPUs that this version of HIP sees in a case of VISIBLE, in its order."""
    since = max(key for key in case["sees"] if tuple(map(int, key.split("."))) <= version)
    return case["sees"][since]


@pytest.fixture
def topology(tmp_path, monkeypatch):
    """Make a machine with a CPU, and a GPU of each version. A keyword lists a property of each."""

    def make(*versions, **more):
        nodes = [{"cpu_cores_count": 8, "simd_count": 0, "gfx_target_version": 0}]
        for number, version in enumerate(versions):
            own = {name: values[number] for name, values in more.items()}
            own.update(simd_count=96, gfx_target_version=version, drm_render_minor=128 + number)
            nodes.append(own)
            (tmp_path / f"dev/dri/renderD{128 + number}").touch()
        for number, values in enumerate(nodes):
            folder = tmp_path / f"nodes/{number}"
            folder.mkdir(parents=True)
            (folder / "properties").write_text("".join(f"{k} {v}\n" for k, v in values.items()))

    (tmp_path / "dev/dri").mkdir(parents=True)
    (tmp_path / "dev/kfd").touch()
    monkeypatch.setenv("KPACK_KFD_TOPOLOGY", str(tmp_path / "nodes"))
    monkeypatch.setenv("KPACK_DEVICES", str(tmp_path / "dev"))
    for name in list(os.environ):
        if name.startswith(("HSA_", "WSL_")) or name.endswith("_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)
    return make


@pytest.fixture
def stand_in(topology, tmp_path):
    """Make the machine that the made-up driver presents for this value of STAND_IN_GPUS."""

    def make(text):
        shutil.rmtree(tmp_path / "nodes", ignore_errors=True)
        gpus = [_properties(gpu, number) for number, gpu in enumerate(text.split(","))]
        columns = {name: [gpu[name] for gpu in gpus] for name in gpus[0]}
        topology(*columns.pop("version"), **columns)
        for number, gpu in enumerate(text.split(",")):
            if ":denied" in gpu:
                (tmp_path / f"dev/dri/renderD{128 + number}").unlink()

    return make


def _properties(gpu, number):
    name, *words = gpu.split(":")
    options = {key: int(value, 16) for key, _, value in (w.partition("=") for w in words) if value}
    return {
        "version": int(name[3:-2]) * 10000 + int(name[-2], 16) * 100 + int(name[-1], 16),
        "device_id": options.get("device", 0xFF01 + number),
        "unique_id": options.get("uuid", 0xABC0 + number),
        "capability": options.get("doorbells", 2) << 12 | ("sramecc-" not in words) << 26,
    }
