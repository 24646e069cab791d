"""No command takes a stub for code. tests/bridge/test_finished_files.py has the real runtimes."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.hip import fat as fat_module
from kpack_pkg.hip.stub import is_stub, stub_for
from tests.support import forge, oracle
from tests.support.tools import ROOT, kpack

PRUNED_BY_0_2 = ROOT / "test_assets/prebuilt/release-3/pruned/libwork.so.1"  # for gfx1100
LIBRARY = "lib/libwork.so.1"
STUB = stub_for(b"")


@given(st.binary(max_size=60))
def test_every_stub_is_known_by_its_size(rest):
    assert is_stub(len(stub_for(b"\x7fELF" + rest)))


@pytest.fixture(params=["plain", "compressed", "release 0.2"])
def pruned(request, stage, build):
    """A library that was built for gfx90a too, and has only what gfx1100 needs."""
    if request.param == "release 0.2":
        return stage.put(LIBRARY, PRUNED_BY_0_2)
    flags = ["--offload-compress"] if request.param == "compressed" else []
    fat = build.link([build.unit("one", ("gfx90a", "gfx1100"), *flags)], "lib")
    kpack("prune", stage.put(LIBRARY, fat), "--gpu=gfx1100")
    return stage.tree / LIBRARY


def scanned_kinds(path, status=0):
    (report,) = json.loads(kpack("scan", "--json", "--kernels", path, status=status).stdout)[
        "files"
    ]
    return {
        (code["target"].partition(":")[0], code["kind"])
        for code in report["objects"]
        if code["target"]
    }


def test_scan_lists_no_stub_as_code(pruned):
    kinds = scanned_kinds(pruned)
    assert {("gfx90a", "stub"), ("gfx1100", "amdgpu")} <= kinds
    assert ("gfx90a", "amdgpu") not in kinds


def test_a_split_packs_no_stub(stage, pruned):
    code = oracle.fat_code(pruned)
    assert "it was pruned, so it has no code for gfx90a" in stage.offload().stderr
    assert not stage.archive("gfx90a").exists()
    assert oracle.Archive(stage.archive("gfx1100")).get(f"{LIBRARY}#0", "gfx1100") == oracle.best(
        code[0], "gfx1100"
    )
    kpack("verify", "--complete", stage.tree)


def test_doctor_approves_of_no_stub(pruned):
    assert "pruned away" in kpack("doctor", pruned, "--gpu=gfx90a", status=1).stdout


def test_a_source_file_with_only_stubs_keeps_its_index(stage):
    stage.put("program", stage.forged(forge.bundle({"gfx90a": STUB}), forge.sample(1, "gfx1100")))
    stage.offload()
    assert os.listdir(stage.tree / ".kpack") == ["pkg_gfx1100.kpack"]
    assert oracle.Archive(stage.archive("gfx1100")).get("program#1", "gfx1100")
    kpack("verify", stage.tree)


def test_the_remains_of_a_pruned_gpus_code_make_no_archive(stage):
    partly = forge.bundle({"gfx90a": STUB, "gfx1100": forge.payload(1)})
    stage.add(stage.forged(partly, forge.sample(2, "gfx90a", "gfx1100")))
    assert "only a part of its code for gfx90a" in stage.leaves_alone().stderr


@pytest.fixture
def packed_stubs(stage, monkeypatch):
    """The archive that release 0.2 made for a pruned GPU, as it took the stubs for code."""
    stage.put(LIBRARY, PRUNED_BY_0_2)
    with monkeypatch.context() as patch:
        patch.setattr(fat_module, "is_stub", lambda size: False)
        stage.offload("--no-bridge")
    return stage.archive("gfx90a")


def test_list_and_extract_give_no_packed_stub(stage, packed_stubs):
    listed = kpack("list", "--json", packed_stubs)
    assert json.loads(listed.stdout)["kernels"] == [] and "stubs that prune left" in listed.stderr
    for selection in (["--all"], [f"{LIBRARY}#0", "gfx90a:xnack-"]):
        said = kpack("extract", packed_stubs, *selection, "-d", stage.out, status=1).stderr
        assert "only a stub is left" in said
    assert not stage.out.exists()
    assert scanned_kinds(packed_stubs) == {("gfx90a", "stub")}


def test_no_check_approves_of_packed_stubs(stage, packed_stubs):
    fault = "it has stubs in place of the code for gfx90a"
    assert fault in kpack("verify", stage.tree, status=1).stdout
    report = json.loads(kpack("scan", "--json", stage.tree / LIBRARY, status=1).stdout)
    marker = report["files"][0]["objects"][0]["marker"]
    assert fault in marker["faults"][0]
    assert not [row for row in marker["resolves"] if row["target"].startswith("gfx90a")]
    assert "has its code" not in kpack("doctor", stage.tree, "--gpu=gfx90a", status=1).stdout


def test_a_later_run_does_not_pack_them_again(stage, packed_stubs):
    stage.add()
    stage.refuses("stubs in place of the code")
