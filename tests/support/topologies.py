"""A made-up machine for the commands that ask the kernel for its GPUs."""

import os

import pytest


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
