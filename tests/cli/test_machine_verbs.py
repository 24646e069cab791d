"""gpus, doctor and the arguments of select. tests/packaging has them with apt and dnf."""

import json
import shutil

import pytest

from tests.support import forge
from tests.support.tools import kpack, snapshot

KERNELS = "usr/lib/rocblas/library"


@pytest.fixture
def topology(tmp_path, monkeypatch):
    """Make a machine with a CPU, and a GPU of each of these versions."""

    def make(*versions):
        for number, version in enumerate((None, *versions)):
            node = tmp_path / "nodes" / str(number)
            node.mkdir(parents=True)
            gpu = f"simd_count 96\ngfx_target_version {version}\n"
            cpu = "cpu_cores_count 8\nsimd_count 0\ngfx_target_version 0\n"
            (node / "properties").write_text(cpu if version is None else gpu)

    monkeypatch.setenv("KPACK_KFD_TOPOLOGY", str(tmp_path / "nodes"))
    monkeypatch.delenv("HSA_OVERRIDE_GFX_VERSION", raising=False)
    return make


def test_gpus_names_each_processor_once_in_the_order_of_the_nodes(topology):
    topology(90010, *[110000] * 9, 90012, 100301, 90010)
    assert kpack("gpus").stdout == "gfx90a\ngfx1100\ngfx90c\ngfx1031\n"
    report = json.loads(kpack("gpus", "--json").stdout)
    assert report["gpus"] == ["gfx90a", "gfx1100", "gfx90c", "gfx1031"]
    assert report["nodes"][0] == {"node": 1, "processor": "gfx90a", "hardware": "gfx90a"}


def test_gpus_honours_the_override(topology, monkeypatch):
    topology(100301, 100302)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert kpack("gpus").stdout == "gfx1030\n"
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION_2", "9.0.10")
    assert kpack("gpus").stdout == "gfx1030\ngfx90a\n"
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "gfx1030")
    assert "not a version such as 10.3.0" in kpack("gpus", status=1).stderr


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
    ["all none", "all gfx90a", "gfx90a --manager dnf", "rx7900", "gfx110x", "gfx90a;x=$(y)"],
)
def test_select_refuses_what_is_no_choice(words, tmp_path):
    kpack("select", *words.split(), "-o", tmp_path / "choice.deb", status=2)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def patient(stage, build):
    """A split program with loose files, beside a runtime that can load it."""
    stage.add(stage.forged(forge.sample("one", "gfx90a:xnack-", "gfx1030", "gfx11-generic")))
    for gpu in ("gfx90a", "gfx1030"):
        stage.put(f"{KERNELS}/TensileLibrary_{gpu}.dat", b"table")
    stage.offload("-d", stage.out)
    stage.put("usr/lib/libamdhip64.so.7", build.runtime(capable=True))
    loader = build.runtime(capable=True).parent.parent.glob("*/librocm_kpack.so.0")
    stage.put("usr/lib/librocm_kpack.so.0", next(loader))
    return stage


def install(stage, *processors):
    for name in processors:
        shutil.copytree(stage.out / name, stage.tree, dirs_exist_ok=True)


def diagnose(stage, gpu):
    """The statuses of the program, those of the loose files, and the whole report."""
    before = snapshot(stage.tree)
    done = kpack("doctor", stage.tree, "--gpu", gpu, "--json", status=None)
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ok"]) and snapshot(stage.tree) == before
    kinds = (
        [item["status"] for item in report["results"] if word in item["path"]]
        for word in ("usr/bin/", KERNELS)
    )
    return (*kinds, report)


def test_doctor_tells_missing_from_never_built(patient):
    install(patient, "gfx90a")
    assert diagnose(patient, "gfx90a")[:2] == (["ok"], ["ok"])
    assert diagnose(patient, "gfx90a:xnack+")[0] == ["not-built"]
    binary, loose, report = diagnose(patient, "gfx906")
    assert (binary, loose, report["commands"]) == (["not-built"], ["not-built"], [])
    binary, loose, report = diagnose(patient, "gfx1030")
    assert (binary, loose) == (["not-installed"], ["not-installed"])
    assert report["commands"] == ["apt install pkg-gfx1030"]
    files = [path for path in (patient.out / "gfx90a").rglob("*") if path.is_file()]
    assert report["other_gpus_bytes"] == sum(path.stat().st_size for path in files)
    assert diagnose(patient, "gfx1102")[2]["commands"] == ["apt install pkg-gfx11-generic"]
    install(patient, "gfx11-generic")
    assert diagnose(patient, "gfx1102")[0] == ["ok"]


def test_doctor_answers_for_this_machine_in_words(patient, topology):
    topology(100300)
    said = kpack("doctor", patient.tree, status=1).stdout
    assert "its package is not installed" in said and "run: apt install pkg-gfx1030\n" in said
    install(patient, "gfx1030")
    assert "has its code" in kpack("doctor", patient.tree).stdout
    assert "has its code" in kpack("doctor", patient.tree / "usr/bin/program").stdout


def test_doctor_knows_an_archive_of_another_build(patient, tmp_path):
    other = type(patient)(patient.build, tmp_path / "other")
    other.add(other.forged(forge.sample("two", "gfx90a:xnack-", "gfx1030", "gfx11-generic")))
    other.offload()
    install(patient, "gfx90a", "gfx1030")
    shutil.copy(other.archive("gfx1030"), patient.archive("gfx1030"))
    binary, _, report = diagnose(patient, "gfx1030")
    assert binary == ["other-build"]
    assert report["commands"] == ["apt install --reinstall pkg pkg-gfx1030"]
    assert diagnose(patient, "gfx90a")[2]["ok"]
    patient.archive("gfx1030").write_bytes(b"KPAK")
    assert diagnose(patient, "gfx1030")[0] == ["damaged"]


def test_doctor_knows_a_runtime_that_cannot_load_it(patient, build):
    install(patient, "gfx1030")
    patient.put("usr/lib/libamdhip64.so.7", build.runtime())
    assert diagnose(patient, "gfx1030")[0] == ["runtime-cannot-load"]
    patient.offload("--bridge")
    binary, _, report = diagnose(patient, "gfx1030")
    assert (binary, report["commands"]) == (["bridge-missing"], ["apt install libhipkpack1"])
    patient.put("usr/lib/libhipkpack.so.1", build.passing_bridge())
    assert diagnose(patient, "gfx1030")[2]["ok"]


def test_doctor_refuses_bad_arguments(tmp_path):
    assert "No such file" in kpack("doctor", tmp_path / "x", "--gpu=gfx90a", status=1).stderr
    kpack("doctor", tmp_path, "--gpu=radeon", status=2)
