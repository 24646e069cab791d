"""doctor on trees that no package manager knows. ../select has it with apt and dnf."""

import json
import re
import shutil

import pytest

from kpack_pkg.elf.libraries import Links
from kpack_pkg.hip.runtime import Runtimes
from tests.support import forge, topologies
from tests.support.hip import real_runtime
from tests.support.tools import kpack, run, snapshot

KERNELS = "usr/lib/rocblas/library"
SPIRV = "hip-spirv64-amd-amdhsa--amdgcnspirv"
topology = topologies.topology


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
    assert report["commands"] == [] and "copy in the files for gfx1030" in report["hints"][0]
    files = [path for path in (patient.out / "gfx90a").rglob("*") if path.is_file()]
    assert report["other_gpus_bytes"] == sum(path.stat().st_size for path in files)
    assert report["removable_bytes"] == 0
    assert diagnose(patient, "gfx1102")[2]["results"][0]["processor"] == "gfx11-generic"
    install(patient, "gfx11-generic")
    assert diagnose(patient, "gfx1102")[0] == ["ok"]


def test_doctor_answers_for_this_machine_in_words(patient, topology):
    topology(100300)
    said = kpack("doctor", patient.tree, status=1).stdout
    assert "its code is not installed" in said and "run:" not in said
    install(patient, "gfx1030")
    assert "has its code" in kpack("doctor", patient.tree).stdout
    assert "has its code" in kpack("doctor", patient.tree / "usr/bin/program").stdout


def test_doctor_knows_an_archive_of_another_build(patient, tmp_path):
    other = type(patient)(patient.build, tmp_path / "other")
    other.add(other.forged(forge.sample("two", "gfx90a:xnack-", "gfx1030", "gfx11-generic")))
    other.offload()
    install(patient, "gfx90a", "gfx1030")
    shutil.copy(other.archive("gfx1030"), patient.archive("gfx1030"))
    assert diagnose(patient, "gfx1030")[0] == ["other-build"]
    assert diagnose(patient, "gfx90a")[2]["ok"]
    patient.archive("gfx1030").write_bytes(b"KPAK")
    assert diagnose(patient, "gfx1030")[0] == ["damaged"]


def test_doctor_knows_a_runtime_that_cannot_load_it(patient, build):
    install(patient, "gfx1030")
    patient.put("usr/lib/libamdhip64.so.7", build.runtime())
    assert diagnose(patient, "gfx1030")[0] == ["runtime-cannot-load"]
    patient.offload("--bridge")
    binary, _, report = diagnose(patient, "gfx1030")
    assert (binary, report["commands"]) == (["bridge-missing"], [])
    patient.put("usr/lib/libhipkpack.so.1", build.passing_bridge())
    assert diagnose(patient, "gfx1030")[2]["ok"]


def test_doctor_refuses_bad_arguments(tmp_path):
    assert "No such file" in kpack("doctor", tmp_path / "x", "--gpu=gfx90a", status=1).stderr
    kpack("doctor", tmp_path, "--gpu=radeon", status=2)


@pytest.mark.parametrize("name", ["libhipkpack-0a1b2c3d.so.1", "libvendored.so"])
def test_a_bridge_under_another_name(patient, build, name):
    install(patient, "gfx1030")
    patient.offload("--bridge")
    run("patchelf", "--replace-needed", "libhipkpack.so.1", name, patient.tree / "usr/bin/program")
    assert not diagnose(patient, "gfx1030")[2]["ok"]
    patient.put(f"usr/lib/{name}", build.passing_bridge())
    assert diagnose(patient, "gfx1030")[2]["ok"]
    said = kpack("verify", patient.tree, *patient.out.iterdir(), status=None).stdout
    assert ("no longer links" in said) == (name == "libvendored.so")


def put_runtime(stage, version, is_patched=False):
    """A stand-in with the marks of a real HIP runtime of that version."""
    script = stage.folder / "versions"
    script.write_text(f"hip_4.2 {{ }}; hip_{version} {{ global: *; }};")
    text = 'const char *digits[] = {"029c", "0269c"};\n' if is_patched else "int plain;\n"
    path = stage.put("usr/lib/libamdhip64.so.7", b"")
    run("ld", "-shared", stage.build.compile(text), f"--version-script={script}", "-o", path)


def verdicts(stage, gpu):
    report = diagnose(stage, gpu)[2]
    return [(item["status"], item["processor"]) for item in report["results"]]


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(
    ("runtime", "gpu", "verdict"),
    [
        ((), "gfx1201", ("not-built", "gfx1201")),
        ((), "gfx90a", ("ok", "gfx90a")),
        ((), "gfx90a:xnack+", ("not-built", "gfx90a")),
        ((), "gfx1031", ("ok", "gfx1030")),
        (("5.6", True), "gfx1035", ("ok", "gfx1030")),
        (("5.6", True), "gfx1032", ("ok", "gfx1032")),
        (("5.6", True), "gfx1102", ("runtime-cannot-load", "gfx11-generic")),
        (("6.4",), "gfx1031", ("not-built", "gfx1030")),
        (("6.4",), "gfx1102", ("ok", "gfx11-generic")),
    ],
    ids=str,
)
def test_fat_and_split_libraries_get_one_verdict(stage, build, is_split, runtime, gpu, verdict):
    targets = "gfx90a:xnack-", "gfx1030", "gfx1032", "gfx11-generic"
    stage.add(stage.forged(forge.sample("four", *targets)))
    if is_split:
        stage.offload("--bridge")
        stage.put("usr/lib/libhipkpack.so.1", build.passing_bridge())
    if runtime:
        put_runtime(stage, *runtime)
    assert verdicts(stage, gpu) == [verdict]


@pytest.mark.parametrize("name", ["system", "hip-6.3"])
def test_what_the_real_runtimes_can_do(name):
    runtime = real_runtime(name)
    links = Links((runtime.library.name,), (str(runtime.library.parent),), (), machine=62)
    found = Runtimes(["/"]).abilities("program", links, is_split=False)
    is_debian_13 = runtime.version == (5, 7)
    is_recent = runtime.version >= (6, 4)
    assert (*found[:3], found.version[0]) == (
        is_recent,
        is_recent,
        is_debian_13,
        runtime.version[0],
    )


def test_the_override_that_a_siblings_code_needs(stage, topology, monkeypatch):
    topology(90012)
    stage.add(stage.forged(forge.sample("vega", "gfx900")))
    stage.put(f"{KERNELS}/table_gfx900.dat", b"table")
    put_runtime(stage, "7.2")
    advice = re.search(
        r"only if you set (\w+)=([0-9.]+)", kpack("doctor", stage.tree, status=1).stdout
    )
    monkeypatch.setenv(*advice.groups())
    assert "makes the gfx90c count as a gfx900" in kpack("doctor", stage.tree).stderr


def test_amds_loader_takes_no_siblings_archive(patient):
    install(patient, "gfx1030")
    assert diagnose(patient, "gfx1030")[0] == ["ok"]
    assert diagnose(patient, "gfx1031")[0] == ["not-built"]


def test_a_fat_library_with_loose_files(stage):
    stage.add(stage.forged(forge.sample("fat"), kind="lib"), "usr/lib/librocblas.so.4")
    for gpu in ("gfx90a", "gfx1100"):
        stage.put(f"{KERNELS}/table_{gpu}.dat", bytes(500))
    said = kpack("doctor", stage.tree, "--gpu=gfx1100").stdout
    assert "takes 3.5 kB" in said and "3.0 kB is in fat binaries" in said and "select" not in said
    report = diagnose(stage, "gfx1030")[2]
    assert [item["status"] for item in report["results"]] == ["not-built"] * 2
    assert (report["commands"], report["hints"]) == ([], [])


def test_a_folder_goes_by_the_library_beside_it(patient):
    """One rocBLAS is split, and another is a fat copy."""
    patient.put("opt/app/librocblas.so.4", patient.forged(forge.sample("fat"), kind="lib"))
    patient.put("opt/app/rocblas/library/table_gfx90a.dat", b"table")
    shutil.move(patient.tree / "usr/bin/program", patient.tree / "usr/lib/librocblas.so.4")
    install(patient, "gfx90a")
    results = diagnose(patient, "gfx1030")[2]["results"]
    folders = [(item["status"], item["host"]) for item in results if item["path"].endswith("y")]
    assert folders == [("not-built", None), ("not-installed", "pkg")]


def test_compressed_pruned_and_portable_code(stage):
    entries = {"gfx1030": bytes(3000), "gfx1031": bytes(576), SPIRV: bytes(3000)}
    stage.add(stage.forged(forge.ccob(forge.bundle(entries))))
    assert verdicts(stage, "gfx1030") == [("ok", "gfx1030")]
    assert "pruned" in diagnose(stage, "gfx1031")[2]["results"][0]["detail"]
    assert verdicts(stage, "gfx1200") == [("ok", "gfx1200")]
    assert 0 < diagnose(stage, "gfx1200")[2]["other_gpus_bytes"] < 200
    put_runtime(stage, "6.3")
    assert verdicts(stage, "gfx1200") == [("not-built", "gfx1200")]


def test_a_damaged_fat_binary(stage):
    stage.add(stage.forged(forge.sample("cut")[:5000]))
    assert diagnose(stage, "gfx90a")[0] == ["damaged"]


def test_an_unused_gpu_is_to_be_hidden(stage, topology, monkeypatch):
    topology(100306, 90010, 110000)
    stage.add(stage.forged(forge.sample("fat")))
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2,0")
    advice = re.search(r"gfx1036.*set (\w+)=(\S+)", kpack("doctor", stage.tree, status=1).stdout)
    monkeypatch.setenv(*advice.groups())
    report = json.loads(kpack("doctor", stage.tree, "--json").stdout)
    # The gfx90a is hidden too, but its code is not spare.
    assert (report["gpus"], report["other_gpus_bytes"]) == (["gfx1100"], 0)


@pytest.mark.parametrize(
    "variable", ["HSA_OVERRIDE_GFX_VERSION_1=11.0.0", "HIP_VISIBLE_DEVICES=GPU-0"]
)
def test_what_hip_5_does_not_read(stage, topology, monkeypatch, variable):
    topology(110003 if "OVERRIDE" in variable else 110000, unique_id=[1])
    stage.add(stage.forged(forge.sample("fat")))
    monkeypatch.setenv(*variable.split("="))
    put_runtime(stage, "6.4")
    kpack("doctor", stage.tree)
    put_runtime(stage, "5.6")
    words = "ignores HSA_OVERRIDE_GFX_VERSION_1" if "OVERRIDE" in variable else "takes no UUID"
    assert words in kpack("doctor", stage.tree, status=1).stderr
