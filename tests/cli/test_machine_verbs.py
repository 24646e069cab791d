"""gpus, and the arguments of select. tests/commands/select has it with apt and dnf."""

import errno
import json
import os

import pytest

from kpack_pkg.base.reporter import Reporter, WarningLog
from kpack_pkg.gpu.topology import processors
from tests.support import topologies
from tests.support.tools import kpack, run

topology = topologies.topology
HSA, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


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


# What HIP 6.3, 6.4 and 7.2 list with their own HSA, for these three GPUs on a made-up driver.
@pytest.mark.parametrize(
    ("variables", "nodes"),
    [
        *(({HSA: value}, [2]) for value in ("1,1,0", "01", "0x1", "+1", "1,x,0", "1,")),
        *(({HSA: value}, []) for value in ("", "-1", "5", "1x", "1,,0", "GPU-", "GPU-XX")),
        ({HSA: "2,0"}, [3, 1]),
        ({HSA: " 1, 0"}, [2, 1]),
        ({HSA: "gpu-ABCD,1"}, [1, 2]),
        *(({HIP: value}, [2]) for value in ("1,x,0", "1,", "1,,0", "GPU-0000000000000002")),
        *(({HIP: value}, []) for value in ("", " 1, 0", "01", "0x1", "+1", "-1", "gpu-ABCD,1")),
        ({HIP: "1,1,0"}, [2, 1]),
        ({HIP: "GPU-abcd"}, [1]),
        ({HIP: "GPU-XX"}, [3]),
        ({CUDA: "1"}, [2]),
        ({HIP: "0", CUDA: "1"}, [1]),
        ({HIP: "", CUDA: "1"}, []),
        ({HSA: "2,1", HIP: "1"}, [2]),
        ({"GPU_DEVICE_ORDINAL": "1"}, [1, 2, 3]),
    ],
    ids=str,
)
def test_gpus_leaves_out_what_hip_does(topology, monkeypatch, variables, nodes):
    topology(100300, 90010, 90006, unique_id=[0xABCDEF0123456789, 2, 0])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    done = kpack("gpus", "--json", status=0 if nodes else 1)
    assert ("hides" in done.stderr) == (len(nodes) < 3)
    if nodes:
        assert [item["node"] for item in json.loads(done.stdout)["nodes"]] == nodes
    assert processors(Reporter()) == ["gfx1030", "gfx90a", "gfx906"]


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


def test_a_kernel_too_old_to_name_its_gpu(topology):
    topology(0)
    assert "too old" in kpack("gpus", status=1).stderr


@pytest.mark.parametrize(
    "words",
    [
        "all none",
        "all gfx90a",
        "gfx90a --manager dnf",
        "rx7900",
        "gfx110x",
        "gfx90a;x=$(y)",
        "--undo",
    ],
)
def test_select_refuses_what_is_no_choice(words, tmp_path):
    kpack("select", *words.split(), "-o", tmp_path / "choice.deb", status=2)
    assert not list(tmp_path.iterdir())


def test_a_selection_package_is_reproducible(tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    kpack("select", "gfx1100", "gfx90a", "-o", tmp_path / "one.deb")
    umask = os.umask(0o077)
    try:
        kpack("select", "gfx90a,gfx1100", "-o", tmp_path / "two.deb")
    finally:
        os.umask(umask)
    assert (tmp_path / "one.deb").read_bytes() == (tmp_path / "two.deb").read_bytes()
    assert "2023-11-14" in run("dpkg-deb", "-c", tmp_path / "one.deb", env={"TZ": "UTC"}).stdout
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "today")
    assert "number of seconds" in kpack("select", "all", "-o", tmp_path / "x", status=1).stderr
