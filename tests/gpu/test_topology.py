"""This machine's GPUs, through `gpus`. tests/bridge/test_visible_gpus.py has the real runtimes."""

import errno
import json
import os
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.gpu import visibility
from kpack_pkg.gpu.topology import Runtime, processors, visible_gpus
from kpack_pkg.gpu.visibility import apply_hip_list, apply_hsa_list
from tests.support import topologies
from tests.support.tools import kpack

topology, stand_in = topologies.topology, topologies.stand_in
HIP, OVERRIDE = "HIP_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"


def test_gpus_names_each_processor_once_in_the_order_of_the_nodes(topology):
    topology(90010, *[110000] * 9, 90012, 100301, 90010)
    assert kpack("gpus").stdout == "gfx90a\ngfx1100\ngfx90c\ngfx1031\n"
    report = json.loads(kpack("gpus", "--json").stdout)
    assert report["gpus"] == ["gfx90a", "gfx1100", "gfx90c", "gfx1031"]
    assert report["nodes"][0] == {"node": 1, "processor": "gfx90a", "hardware": "gfx90a"}


def test_gpus_honours_the_override(topology, monkeypatch):
    topology(100301, 100302)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    done = kpack("gpus")
    assert done.stdout == "gfx1030\n"
    assert f"{OVERRIDE}=10.3.0 makes the gfx1032 count as a gfx1030" in done.stderr
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION_2", "9.0.10")
    assert kpack("gpus").stdout == "gfx1030\ngfx90a\n"
    for fatal in ("gfx1030", "", "10.3.0 "):
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", fatal)
        assert "not a version such as 10.3.0" in kpack("gpus", status=1).stderr


def test_an_override_is_read_as_hsa_reads_it(topology, monkeypatch):
    topology(100301, 110000)
    monkeypatch.setenv(OVERRIDE, " +010. 3.00")
    monkeypatch.setenv(f"{OVERRIDE}_2", "0.0.0")
    assert kpack("gpus").stdout == "gfx1030\ngfx1100\n"
    monkeypatch.setenv(OVERRIDE, "10.3.9")
    assert "gfx1039, which is newer than this tool, or mistyped" in kpack("gpus").stderr


@pytest.mark.parametrize(
    ("version", "device_id", "name"),
    [
        (90002, 0x1638, "gfx90c"),
        (0, 0x73BF, "gfx1030"),
        (0, 0x67DF, "gfx803"),
        (100306, 0x164E, "gfx1036"),
        (110000, 0x1638, "gfx1100"),
    ],
)
def test_the_device_id_decides_up_to_gfx10(topology, version, device_id, name):
    topology(version, device_id=[device_id])
    assert kpack("gpus").stdout == f"{name}\n"
    assert processors(Reporter()) == [name]


@pytest.mark.parametrize("case", topologies.VISIBLE, ids=lambda case: str(topologies.env_of(case)))
def test_the_shared_vectors(stand_in, monkeypatch, case):
    stand_in(",".join(topologies.THREE_GPUS))
    for name, value in topologies.env_of(case).items():
        monkeypatch.setenv(name, value)
    for version in [(5, 2), (5, 6), (6, 1), (6, 2), (7, 2)]:
        if wanted := topologies.seen_in(case, version):
            gpus = visible_gpus(Reporter(), Runtime(version)).gpus
            assert [gpu.position for gpu in gpus] == wanted
        else:
            with pytest.raises(KpackError, match="hides every GPU"):
                visible_gpus(Reporter(), Runtime(version))

    done = kpack("gpus", status=0 if wanted else 1)
    assert done.stdout.split() == [topologies.THREE_GPUS[n].partition(":")[0] for n in wanted]
    assert ("hides" in done.stderr) == (len(wanted) < 3)
    assert processors(Reporter()) == ["gfx900", "gfx1030", "gfx908"]


@given(st.text('0123,-+xX "GPU'), st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=4))
def test_any_value_leaves_distinct_gpus(value, unique_ids):
    for kept in apply_hsa_list(value, unique_ids), apply_hip_list(value, unique_ids, (7, 2)):
        assert len(set(kept)) == len(kept) and set(kept) <= set(range(len(unique_ids)))


@pytest.mark.parametrize("denied", ["nodes/1/properties", "dev/dri/renderD128"])
def test_a_denied_gpu_is_not_counted(topology, monkeypatch, tmp_path, denied):
    topology(110000, 100306, 90010)
    (tmp_path / denied).unlink()
    monkeypatch.setenv(f"{OVERRIDE}_1", "10.3.0")
    done = kpack("gpus")
    assert done.stdout == "gfx1030\ngfx90a\n" and "is left out" in done.stderr
    monkeypatch.setenv(HIP, "1")
    assert kpack("gpus").stdout == "gfx90a\n"


def test_a_container_without_devices(topology, tmp_path):
    topology(110000)
    (tmp_path / "dev/kfd").unlink()
    assert "kfd cannot be opened" in kpack("gpus").stderr
    assert "HIP will find no GPU" in kpack("doctor", tmp_path, status=1).stderr
    (tmp_path / "dev/dri/renderD128").unlink()
    assert "give a container /dev/kfd and /dev/dri" in kpack("gpus", status=1).stderr
    assert processors(Reporter()) == ["gfx1100"]


def test_a_user_outside_the_render_group(topology, tmp_path, monkeypatch):
    topology(110000)

    def refusing(path, *args, real=os.open):  # root is refused nothing
        if str(path).endswith("renderD128"):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return real(path, *args)

    monkeypatch.setattr(os, "open", refusing)
    done = kpack("gpus")
    assert done.stdout == "gfx1100\n" and "join the group" in done.stderr
    assert "join the group" in kpack("doctor", tmp_path, status=1).stderr
    kpack("doctor", tmp_path, "--gpu=gfx1100")


def test_the_machine_keeps_the_code_for_a_runtime_that_ignores_a_nodes_override(
    topology, monkeypatch
):
    topology(110003)
    monkeypatch.setenv(f"{OVERRIDE}_1", "11.0.0")
    log = WarningLog(Reporter())
    assert processors(log) == ["gfx1100", "gfx1103"]
    assert f"{OVERRIDE}_1=11.0.0 makes the gfx1103 count as a gfx1100" in next(iter(log.warnings))


@pytest.mark.parametrize(
    ("version", "revision", "value", "name"),
    [
        (120500, 0, "0", "gfx1250-strict"),
        (120500, 1, "0", "gfx1250"),
        (120500, 0, "", "gfx1250"),
        (120001, 0, "0", "gfx1201"),
    ],
)
def test_an_early_stepping(topology, monkeypatch, version, revision, value, name):
    topology(version, capability=[0xF837A280 | revision << 22])
    monkeypatch.setenv("HSA_DISABLE_GFX12_STRICT", value)
    done = kpack("gpus")
    assert done.stdout == f"{name}\n"
    assert ("HSA_DISABLE_GFX12_STRICT=0" in done.stderr) == name.endswith("strict")


@pytest.mark.parametrize(("verb", "cure"), [("doctor", "--gpu"), ("select", "name the processors")])
def test_wsl(topology, tmp_path, verb, cure):
    (tmp_path / "dev/dxg").touch()
    said = kpack(verb, status=1).stderr
    assert "WSL" in said and "rocminfo" in said and cure in said


@pytest.mark.parametrize("verb", ["gpus", "doctor", "select"])
@pytest.mark.parametrize("has_driver", [False, True])
def test_no_gpu(topology, monkeypatch, verb, has_driver):
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")  # which makes no GPU out of none
    if has_driver:
        topology()
    done = kpack(verb, status=1)
    assert "found no AMD GPU" in done.stderr and not done.stdout


def test_a_kernel_too_old_to_name_its_gpu(topology, monkeypatch):
    topology(0)
    monkeypatch.setenv(OVERRIDE, "10.3.0")  # HSA applies none to such a GPU
    assert "too old" in kpack("gpus", status=1).stderr


ENTRIES = st.one_of(st.integers(-1, 4).map(str), st.text("GPU-X0189x+ ", max_size=6))


@given(st.lists(ENTRIES, max_size=5), st.lists(st.integers(0, 3), max_size=4))
def test_no_list_of_devices_names_a_gpu_twice_or_one_that_is_absent(entries, unique_ids):
    hip_versions = [partial(visibility.apply_hip_list, version=v) for v in ((5, 2), (6, 2))]
    for apply in (visibility.apply_hsa_list, *hip_versions):
        kept = apply(",".join(entries), unique_ids)
        assert len(set(kept)) == len(kept) and set(kept) <= set(range(len(unique_ids)))
        assert apply(",".join(map(str, kept)), unique_ids) == kept
