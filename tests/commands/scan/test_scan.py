"""kpack-pkg scan"""

import hashlib
import json
import os
import re
import sys

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpack_pkg.commands.scan import run as scanning
from kpack_pkg.commands.scan import walker
from tests.support import forge, oracle
from tests.support.tools import CUDA_FILES, ROOT, kpack, needs_cuda_files, run, snapshot

STORED = {
    path.name: path for path in (*CUDA_FILES.glob("*"), *ROOT.glob("test_assets/prebuilt/*.kpack"))
}
SCHEMA = json.loads((ROOT / "kpack_pkg/commands/scan/scan.schema.json").read_text())
TARGETS = ("gfx90a:xnack-", "gfx1100", "gfx11-generic")


def scan(*args, status=0):
    report = json.loads(kpack("scan", "--json", *args, status=status).stdout)
    jsonschema.validate(report, SCHEMA)
    return report["files"]


def of_kind(report, *kinds):
    return [found for found in report["objects"] if found["kind"] in kinds]


@pytest.fixture
def scan_bytes(tmp_path):
    def scan_them(data, *args, status=0):
        (tmp_path / "input.txt").write_bytes(data)
        return scan(tmp_path / "input.txt", *args, status=status)[0]

    return scan_them


@pytest.fixture(scope="module")
def code(build):
    return oracle.fat_code(build.link())[0]


@pytest.mark.parametrize("flags", [[], ["--offload-compress"]], ids=["plain", "compressed"])
def test_it_agrees_with_the_llvm_tools(build, tmp_path, flags):
    unit = build.unit("one", TARGETS, *flags)
    (report,) = scan(unit, "--kernels")
    assert report["sha256"] == hashlib.sha256(unit.read_bytes()).hexdigest()
    run("llvm-objcopy", f"--dump-section=.hip_fatbin={tmp_path}/bundle", unit, tmp_path / "copy")
    bundler = ["clang-offload-bundler", "--type=o", f"--input={tmp_path}/bundle"]
    entries = of_kind(report, "host", "amdgpu")
    assert sorted(found["name"] for found in entries) == sorted(
        run(*bundler, "--list").stdout.split()
    )
    assert {found["target"] for found in entries} == {None, *TARGETS}
    for found in of_kind(report, "amdgpu"):
        run(*bundler, "--unbundle", f"--targets={found['name']}", f"--output={tmp_path}/code")
        assert found["sha256"] == hashlib.sha256((tmp_path / "code").read_bytes()).hexdigest()
        assert (found["inspection"], found["target_agreement"]) == ("complete", "consistent")
        notes = run("llvm-readelf", "--notes", tmp_path / "code").stdout
        (kernel,) = (kernel for kernel in report["kernels"] if kernel["object_id"] == found["id"])
        for ours, theirs in [
            ("sgpr_count", "sgpr_count"),
            ("vgpr_count", "vgpr_count"),
            ("lds_bytes", "group_segment_fixed_size"),
            ("scratch_bytes", "private_segment_fixed_size"),
        ]:
            assert kernel[ours] == int(re.search(rf"\.{theirs}: +(\d+)", notes)[1])
        assert (kernel["name"], kernel["lds_bytes"]) == ("scale_one", 256)
        offsets = [argument["offset"] for argument in kernel["arguments"]]
        assert offsets == list(map(int, re.findall(r"\.offset: +(\d+)", notes)))


def test_offsets_count_within_the_parent(build, code):
    (report,) = scan(build.link())
    starts = {"file": 0}
    for found in report["objects"]:
        starts[found["id"]] = starts[found["parent"]] + found["offset"]
    data = build.link().read_bytes()
    objects = of_kind(report, "amdgpu")
    assert {f["target"]: data[starts[f["id"]] :][: f["size"]] for f in objects} == code
    assert {found["inspection"] for found in objects} == {"not-selected"} and not report["kernels"]


def test_selection(build):
    fat = build.link([build.unit("one", TARGETS), build.unit("two", TARGETS)])

    def kernels(*args):
        return [kernel["name"] for kernel in scan(fat, "--kernels", *args)[0]["kernels"]]

    assert kernels("--target", "GFX90A") == ["scale_one", "scale_two"]
    assert kernels("--object", "0.1") == ["scale_two"] * 3
    assert kernels("--object", "0.0", "--target", "gfx1100") == ["scale_one"]
    assert "no object has the id 0.7" in kpack("scan", fat, "--object=0.7", status=1).stderr


@pytest.mark.parametrize(("name", "codec"), [("plain", "none"), ("lz4", "lz4"), ("zstd", "zstd")])
@needs_cuda_files
def test_cuda_fatbins(scan_bytes, name, codec):
    report = scan_bytes((CUDA_FILES / f"{name}.fatbin").read_bytes() * 2, "--kernels")
    objects = of_kind(report, "cubin", "ptx")
    expected = [("ptx", "sm_80"), ("cubin", "sm_80"), ("cubin", "sm_90a"), ("cubin", "sm_100f")]
    assert [(found["kind"], found["target"]) for found in objects] == expected * 2
    assert {(found["compression"], found["inspection"]) for found in objects} == {
        (codec, "complete")
    }
    assert sorted(kernel["name"] for kernel in report["kernels"]) == ["doubled"] * 8 + ["fill"] * 8


@pytest.mark.parametrize(
    ("name", "kind"), [("sm_80.cubin", "cubin"), ("sm_80.ptx", "ptx"), ("pair.o", "elf")]
)
@needs_cuda_files
def test_other_cuda_files(scan_bytes, name, kind):
    report = scan_bytes((CUDA_FILES / name).read_bytes(), "--kernels")
    assert report["format"] == kind
    assert {found["target"] for found in of_kind(report, "cubin", "ptx")} == {"sm_80"}
    assert {kernel["name"] for kernel in report["kernels"]} == {"doubled", "fill"}


@needs_cuda_files
def test_without_lz4(monkeypatch):
    monkeypatch.setitem(sys.modules, "lz4", None)
    (report,) = scan(CUDA_FILES / "lz4.fatbin", "--kernels")
    assert {found["inspection"] for found in of_kind(report, "cubin")} == {"unsupported"}
    assert "install the Python module lz4" in report["limitations"][0]


@needs_cuda_files
def test_a_windows_library():
    (report,) = scan(CUDA_FILES / "both.dll", "--kernels")
    assert report["format"] == "pe"
    assert [found["name"] for found in of_kind(report, "native-section")] == [
        ".hip_fat",
        ".nv_fatb",
    ]
    assert {kernel["name"] for kernel in report["kernels"]} == {"scale_one", "doubled", "fill"}


@pytest.mark.parametrize("flags", [["-fgpu-rdc"], ["-fgpu-rdc", "--offload-new-driver"]], ids=str)
def test_bitcode_in_objects_and_static_libraries(build, tmp_path, flags):
    run(
        "ar",
        "rc",
        tmp_path / "lib.a",
        build.compile("main.c"),
        build.unit("one", ("gfx90a",), *flags),
    )
    (report,) = scan(tmp_path / "lib.a", "--kernels")
    (found,) = of_kind(report, "llvm-bitcode")
    assert (found["target"], found["inspection"]) == ("gfx90a", "unsupported")
    assert len(of_kind(report, "member")) == 1


def test_a_summary_does_not_call_bitcode_device_code(tmp_path):
    for number in range(30):
        (tmp_path / f"{number}.bc").write_bytes(b"BC\xc0\xde" + bytes(60))
    assert "30 files with device code or LLVM bitcode" in kpack("scan", tmp_path).stdout


def test_32_bit_elf_and_spirv(build):
    bundle = forge.bundle({"hip-spirv64-amd-amdhsa--amdgcnspirv": b"\x03\x02\x23\x07" + bytes(16)})
    (report,) = scan(build.raw_unit(bundle, host="i686"))
    assert [found["target"] for found in of_kind(report, "spirv")] == ["amdgcnspirv"]


def test_target_agreement(scan_bytes, code):
    labels = {"gfx90a": "consistent", "gfx90a:xnack+": "base-only", "gfx908": "conflict"}
    report = scan_bytes(forge.bundle(dict.fromkeys(labels, code["gfx90a"])), "--kernels")
    assert {f["target"]: f["target_agreement"] for f in of_kind(report, "amdgpu")} == labels
    (bare,) = scan_bytes(code["gfx90a"], "--kernels")["objects"]
    assert (bare["target"], bare["target_agreement"]) == ("gfx90a", "single-source")
    assert scan_bytes(b"BC\xc0\xde", "--kernels")["objects"][0]["target_agreement"] == "unknown"


@pytest.mark.parametrize("damage", ["hash", "code", "entry", "count", "junk"])
def test_damage_hides_no_sibling(scan_bytes, code, damage):
    good = forge.bundle(code)
    bad = {
        "hash": forge.ccob(good, digest=b"12345678"),
        "code": forge.bundle({"gfx90a": code["gfx90a"][:200]}),
        "entry": good[:40] + b"\xff" * 8 + good[48:],
        "count": good[:24] + b"\xff" * 8,
        "junk": b"junk",
    }[damage]
    data, _ = forge.concatenate([good, bad, forge.ccob(good, 1)])
    report = scan_bytes(data, "--kernels", status=1)
    assert report["discovery"] == "partial" and len(report["limitations"]) == 1
    assert len(report["kernels"]) == 4 + (damage == "entry")


@pytest.mark.parametrize(("levels", "status"), [(8, 0), (9, 1)])
def test_nesting(scan_bytes, code, levels, status):
    data = code["gfx90a"]
    for level in range(levels):
        data = forge.bundle({"gfx90a": data})
        data = forge.ccob(data) if level % 2 else data
    report = scan_bytes(data, "--kernels", status=status)
    assert report["objects"][-1]["inspection"] == ("capacity" if status else "complete")
    assert len(report["kernels"]) == 1 - status


@pytest.mark.parametrize("limit", ["--max-object-bytes", "--max-objects", "--max-kernels"])
def test_limits(build, limit):
    (report,) = scan(build.link(), "--kernels", limit, "1", status=1)
    assert f"raise {limit}" in report["limitations"][0]


def test_a_quick_scan_leaves_large_payloads_alone(scan_bytes, code, monkeypatch):
    monkeypatch.setattr(walker, "QUICK_BYTES", 100)
    monkeypatch.setattr(scanning, "QUICK_BYTES", 100)
    data = forge.ccob(forge.bundle(code), digest=b"12345678")
    report = scan_bytes(data)
    assert report["sha256"] is None and report["objects"][0]["inspection"] == "partial"
    assert {found["target"] for found in of_kind(report, "amdgpu")} == set(code)
    assert scan_bytes(data, "--kernels", status=1)["sha256"]


def test_before_and_after_the_split(stage, build):
    thin = stage.add(build.link([build.unit("one"), build.unit("two", ("gfx90a",))]))
    stage.put("notes.hsaco", b"// not PTX, though it says .target sm_80")
    before = snapshot(stage.tree)
    table = kpack("scan", stage.tree).stdout
    assert re.search(r"gfx90a +amdgpu +2 .* #{24}\n +gfx1100 +amdgpu +1 .* #{12}\n", table)
    assert re.search(r"would shed.*\n +gfx90a +\d\d\.\d kB", table) and "notes" not in table
    assert snapshot(stage.tree) == before

    stage.offload("-d", stage.out)
    assert "no target resolves" in kpack("scan", thin).stdout
    binary, archive = scan(stage.tree, stage.out / "gfx1100", "--kernels")
    (resolved,) = binary["objects"][0]["marker"]["resolves"]
    assert (resolved["target"], resolved["wrappers"]) == ("gfx1100", 1)
    assert [kernel["name"] for kernel in archive["kernels"]] == ["scale_one"]
    assert "scale_one" in kpack("scan", "--kernels", archive["path"]).stdout


@needs_cuda_files
def test_reports_go_to_files(tmp_path, monkeypatch):
    inputs = [CUDA_FILES / "sm_80.ptx", CUDA_FILES / "both.dll"]
    monkeypatch.setenv("KPACK_OUTPUT_PATH", str(tmp_path))
    assert not kpack("scan", *inputs, "--json", "-o", "{index}-{name}-{arch}").stdout
    kpack("scan", *inputs, "--json", "-o", "together")
    assert sorted(os.listdir(tmp_path)) == ["0-sm_80.ptx-all", "1-both.dll-all", "together"]
    assert len(json.loads((tmp_path / "together").read_text())["files"]) == 2
    kpack("scan", *inputs, "-o", "{nme}", status=2)


EDITS = st.lists(st.tuples(st.integers(0, 1500), st.sampled_from([0, 1, 0x7F, 0xFF])), max_size=4)


@settings(max_examples=300)
@given(name=st.sampled_from(sorted(STORED)), edits=EDITS)
def test_damaged_files_still_give_a_valid_report(tmp_path_factory, name, edits):
    data = bytearray(STORED[name].read_bytes())
    for position, value in edits:
        data[position % len(data)] = value
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data)
    assert scan(path, "--kernels", status=None)[0]["size"] == len(data)


def test_many_files_get_a_summary_that_fits_the_terminal(stage):
    for number in range(25):
        bundle = forge.sample(number, "gfx90a:sramecc+:xnack-", "gfx1100", size=3000 + number)
        stage.put(f"{'deep/' * 20}bundle{number}", bundle)
    lines = kpack("scan", stage.tree).stdout.splitlines()
    assert lines[0].startswith("25 files with device code") and "bundle24 " in lines[2]
    assert len(lines) < 25 and max(map(len, lines)) <= 80
    assert kpack("scan", stage.tree, "--no-summary").stdout.count("/bundle") == 25
    stage.put("cut", bundle[:2000])
    assert f"{stage.tree}/cut: " in kpack("scan", stage.tree, "-s", status=1).stdout
