"""What the first release wrote stays whole. The fixtures are its real output."""

import hashlib
import json
import shutil

import pytest

from kpack_pkg import PackedKernelArchive
from kpack_pkg.distro.debian.settings import Settings, read_settings
from tests.support import forge, hip, oracle
from tests.support.debian import Source, inside
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import ROOT, kpack

RELEASE = ROOT / "test_assets/prebuilt/release-1"
CODE = json.loads((RELEASE / "code.json").read_text())  # per wrapper: target -> SHA-256
LIBRARY = "lib/libwork.so.1"
GPUS = ["gfx90a:xnack-", "gfx90a:xnack+", "gfx1100", "gfx1101"]


@pytest.fixture(params=["zstd", "none"])
def old(request, stage):
    stage.put(LIBRARY, RELEASE / "libwork.so.1")
    shutil.copytree(RELEASE / request.param, stage.tree / "lib/kpack")
    return stage


def assert_has_its_code(stage):
    wrappers, loader = oracle.wrappers(stage.tree / LIBRARY), oracle.Loader(stage.tree)
    assert len(wrappers) == len(CODE)
    for wrapper, objects in zip(wrappers, CODE):
        for gpu in GPUS:
            code = loader.load(LIBRARY, oracle.read_marker(wrapper), wrapper.index, gpu)
            assert (code and hashlib.sha256(code).hexdigest()) == oracle.best(objects, gpu)


def test_it_verifies_runs_and_extracts(old, build):
    assert "ok: 1 offloaded binary, 2 wrappers" in kpack("verify", old.tree).stdout
    assert "do not record their processors" in kpack("verify", "--complete", old.tree).stderr
    assert "gfx11-generic" in kpack("scan", old.tree).stdout
    assert_runs_offloaded(build, old.tree / LIBRARY)
    archive, key = old.tree / "lib/kpack/pkg_gfx1100.kpack", f"{LIBRARY}#1"
    kpack("extract", archive, key, "gfx1100", "-o", old.folder / "code")
    code = (old.folder / "code").read_bytes()
    assert hashlib.sha256(code).hexdigest() == CODE[1]["gfx11-generic"]
    assert PackedKernelArchive.read(archive).get_kernel(key, "gfx1100") == code


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda toc: toc.update({f"{LIBRARY}#2": toc[f"{LIBRARY}#0"]}), "has no wrapper"),
        (lambda toc: toc.pop(f"{LIBRARY}#1"), "damaged"),
        (lambda toc: toc.update({f"{LIBRARY}#1": toc[f"{LIBRARY}#0"]}), "damaged"),
    ],
    ids=["surplus key", "missing key", "wrong ordinal"],
)
def test_it_is_verified_as_far_as_it_can_be(old, edit, words):
    forge.edit_toc(old.tree / "lib/kpack/pkg_gfx1100.kpack", lambda table: edit(table["toc"]))
    said = kpack("verify", old.tree, status=1).stdout
    assert words in said or "hides the code" in said


def test_a_later_run_keeps_its_code(old):
    old.add(old.forged(forge.sample(1, "gfx90a:sramecc+", "gfx1101")))
    old.offload("--archive-dir", "lib/kpack")
    assert_has_its_code(old)
    assert "ok: 2 offloaded" in kpack("verify", old.tree).stdout


def test_the_bridge_can_be_attached_to_it(old, build, shared_folder):
    old.offload("--archive-dir", "lib/kpack", "--bridge")
    assert_has_its_code(old)
    rig = hip.Rig(build, shared_folder / "bridge")
    done = rig.drive(rig.mock(), "gfx1100", f"open={old.tree / LIBRARY}", "use")
    archive = oracle.Archive(old.tree / "lib/kpack/pkg_gfx1100.kpack")
    expected = {hip.logged("gfx1100", archive.get(f"{LIBRARY}#{n}", "gfx1100")) for n in (0, 1)}
    assert {line for line in done.lines if line.startswith("load")} == expected


def test_its_settings_file():
    assert read_settings(str(RELEASE / "libwork1.kpack")) == Settings(
        ("/libexec/tests/", "old build"),
        ("usr/share/own/*",),
        True,
        "none",
        19,
        False,
        "libamdhip64-7 (>= 7.13) | libhip-new",
        True,
    )


def test_its_stanzas_are_up_to_date_and_build(tmp_path, installed, build):
    source = Source(tmp_path, installed, build.link(None, "lib"))
    fresh = (source.folder / "debian/control").read_text()
    source.declare()
    assert (
        (source.folder / "debian/control").read_text() == (RELEASE / "control").read_text() != fresh
    )
    shutil.copy(RELEASE / "libwork1.kpack", source.folder / "debian")
    with inside(source.folder):
        kpack("control", "--check")
    assert len(source.build()) == 4
    assert "ok: 1 offloaded" in kpack("verify", source.changes).stdout
