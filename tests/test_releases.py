"""What each release wrote stays whole. The fixtures are their real output."""

import hashlib
import json
import shutil

import pytest

from kpack_pkg import PackedKernelArchive
from kpack_pkg.package_build.debhelper.settings_file import read_settings
from kpack_pkg.settings import Settings
from tests.support import forge, hip, oracle
from tests.support.debian import Deb, Source, inside
from tests.support.rpm import Rpm
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import ROOT, kpack

PREBUILT = ROOT / "test_assets/prebuilt"
RELEASES = {number: PREBUILT / f"release-{number}" for number in "123"}
FIRST, SECOND, THIRD = RELEASES.values()
LIBRARY = "lib/libwork.so.1"
GPUS = ["gfx90a:xnack-", "gfx90a:xnack+", "gfx1100", "gfx1101"]
BUILT_FOR = ["gfx906", "gfx1030", "gfx1100"]  # the processors of the stored packages


@pytest.fixture(params=["1 zstd", "1 none", "2 zstd", "2 none", "3 zstd", "3 none"])
def old(request, stage):
    number, scheme = request.param.split()
    stage.release = release = RELEASES[number]
    stage.code = json.loads((release / "code.json").read_text())  # per wrapper: target -> SHA-256
    stage.put(LIBRARY, release / "libwork.so.1")
    shutil.copytree(release / scheme, stage.tree / "lib/kpack")
    return stage


def assert_has_its_code(stage):
    wrappers, loader = oracle.wrappers(stage.tree / LIBRARY), oracle.Loader(stage.tree)
    assert len(wrappers) == len(stage.code)
    for wrapper, objects in zip(wrappers, stage.code):
        for gpu in GPUS:
            code = loader.load(LIBRARY, oracle.read_marker(wrapper), wrapper.index, gpu)
            assert (code and hashlib.sha256(code).hexdigest()) == oracle.best(objects, gpu)


def test_it_verifies_runs_and_extracts(old, build):
    assert "ok: 1 offloaded binary, 2 wrappers" in kpack("verify", old.tree).stdout
    said = kpack("verify", "--complete", old.tree).stderr
    assert ("do not record their processors" in said) == (old.release == FIRST)
    assert "gfx11-generic" in kpack("scan", old.tree).stdout
    assert_runs_offloaded(build, old.tree / LIBRARY, bridged=old.release != FIRST)
    archive, key = old.tree / "lib/kpack/pkg_gfx1100.kpack", f"{LIBRARY}#1"
    kpack("extract", archive, key, "gfx1100", "-o", old.folder / "code")
    code = (old.folder / "code").read_bytes()
    assert hashlib.sha256(code).hexdigest() == old.code[1]["gfx11-generic"]
    assert PackedKernelArchive.read(archive).get_kernel(key, "gfx1100") == code


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (
            lambda toc: toc.update({f"{LIBRARY}#2": toc[f"{LIBRARY}#0"]}),
            "#2, for which the binary has",
        ),
        (lambda toc: toc.pop(f"{LIBRARY}#1"), f"hides the code of {LIBRARY}#1"),
        (
            lambda toc: toc.update({f"{LIBRARY}#1": toc[f"{LIBRARY}#0"]}),
            "does not name each of its code",
        ),
    ],
    ids=["surplus key", "missing key", "wrong ordinal"],
)
def test_it_is_verified_as_far_as_it_can_be(old, edit, words):
    forge.edit_toc(old.tree / "lib/kpack/pkg_gfx1100.kpack", lambda table: edit(table["toc"]))
    (problem,) = kpack("verify", old.tree, status=1).stdout.splitlines()
    assert words in problem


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


def test_their_settings_files():
    assert read_settings(str(FIRST / "libwork1.kpack")) == Settings(
        exclude=("/libexec/tests/", "old build"),
        loose_pattern=("usr/share/own/*",),
        compression="none",
        level=19,
        runtime_depends="libamdhip64-7 (>= 7.13) | libhip-new",
        skip_empty=True,
    )
    assert read_settings(str(SECOND / "libwork1.kpack")) == Settings(
        bridge="no",
        runtime_depends="none",
        group=("gfx11xx cdna=gfx908,gfx90a",),
        undeclared="all",
        archive_dir="/opt/work/${DEB_HOST_MULTIARCH}/kpack",
        generic=("gfx1399=none",),
    )
    assert read_settings(str(THIRD / "libwork1.kpack")) == Settings(
        bridge="no",
        runtime_depends="none",
        group=("gfx11xx cdna=gfx908,gfx90a",),
        device_debug="drop",
        shard_may_lack=("libexec/tests",),
    )


@pytest.mark.parametrize(
    ("pattern", "archives", "processors"),
    [
        ("release-2/packages/libwork*.deb", 3, BUILT_FOR),
        ("release-2/packages/work*.rpm", 3, BUILT_FOR),
        ("release-3/packages/libwork*.deb", 6, BUILT_FOR),
        ("release-3/packages/work*.rpm", 3, BUILT_FOR),
        ("release-3/repacked/*.deb", 6, BUILT_FOR),
        ("release-3/repacked/*.rpm", 6, BUILT_FOR),
        ("release-3/repacked-gfx1100/*.deb", 2, ["gfx1100"]),
        ("release-3/repacked-gfx1100/*.rpm", 2, ["gfx1100"]),
    ],
)
def test_its_packages_verify_and_hold_their_code(tmp_path, pattern, archives, processors):
    packages = sorted(PREBUILT.glob(pattern))
    said = kpack("verify", *packages).stdout
    assert "were not judged, as an earlier release of kpack-pkg made it" in said
    assert f"ok: 1 offloaded binary, 1 wrapper, {archives} code objects in {archives} arch" in said

    for package in packages:
        (Deb if package.suffix == ".deb" else Rpm)(package).unpack(tmp_path)
    (library,) = tmp_path.rglob("libwork.so.1")
    key = f"{library.relative_to(tmp_path)}#0"
    release = packages[0].parents[1]
    (compiled,) = json.loads((release / "packages/code.json").read_text())
    stripped = compiled  # the code in the packages of release 2 had no debug information
    if release == THIRD:
        (stripped,) = json.loads((THIRD / "packages/stripped-code.json").read_text())
    for processor in processors:
        paths = sorted(tmp_path.rglob(f"*_{processor}.kpack*"))
        assert len(paths) == archives // len(processors)
        for path in paths:
            code = PackedKernelArchive.read(path).get_kernel(key, processor)
            digests = compiled if path.suffix == ".debug" else stripped
            assert hashlib.sha256(code).hexdigest() == digests[processor]


def test_what_it_pruned_keeps_its_code_when_pruned_again(stage):
    pruned = stage.put(LIBRARY, THIRD / "pruned/libwork.so.1")
    kpack("prune", stage.tree, "--gpu", "gfx1100")
    assert pruned.read_bytes() == (THIRD / "pruned/libwork.so.1").read_bytes()
    expected = json.loads((THIRD / "code.json").read_text())
    kept = [oracle.best(objects, "gfx1100") for objects in oracle.fat_code(pruned)]
    assert [hashlib.sha256(code).hexdigest() for code in kept] == [
        oracle.best(digests, "gfx1100") for digests in expected
    ]


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES.values(), ids=list(RELEASES))
def test_its_stanzas_are_up_to_date_and_build(tmp_path, installed, build, release):
    source = Source(tmp_path, installed, build.link(None, "lib"))
    control = source.folder / "debian/control"
    shutil.copy(release / "libwork1.kpack", source.folder / "debian")
    fresh = control.read_text()
    source.declare()
    assert control.read_text() == (release / "control").read_text() != fresh
    with inside(source.folder):
        kpack("control", "--check", "--arches", "gfx90a,gfx1100")
    assert len(source.build()) == 4
    assert "ok: 1 offloaded" in kpack("verify", source.changes).stdout
