"""`repack` of packages with private prefixes, odd names and odd entries."""

import os
import shutil

import pytest

from tests.support import oracle
from tests.support.finished import fat_deb, fat_rpm
from tests.support.rpm import AS_ROOT, rpms_in
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow

KERNELS = "usr/lib/rocblas/library"


def extract(folder):
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "--extract", package, folder / "root")
    return folder / "root"


def archive_folders(root):
    return sorted({str(path.parent.relative_to(root)) for path in root.rglob("*.kpack")})


@pytest.mark.parametrize(
    ("binaries", "folders"),
    [
        (["usr/bin/a", "usr/lib/work/bin/b"], ["usr/lib/x86_64-linux-gnu/kpack"]),
        (["opt/rocm/bin/a", "opt/rocm/lib/b.so"], ["opt/rocm/lib/kpack"]),
        (["opt/rocm/core-7/bin/a"], ["opt/rocm/core-7/kpack"]),
        (["usr/local/lib/a.so"], ["usr/local/lib/kpack"]),
        (["usr/lib/rocm/7.2/lib/a.so"], ["usr/lib/rocm/7.2/lib/kpack"]),
        (["opt/a/a.so", "opt/b/lib64/b.so"], ["opt/a/kpack", "opt/b/lib64/kpack"]),
    ],
)
def test_each_prefix_keeps_its_own_code(binaries, folders, library, tmp_path):
    package = fat_deb(tmp_path, dict.fromkeys(binaries, library.read_bytes()))
    kpack("repack", package, "-d", tmp_path / "out", "--gpu=gfx1100")
    root = extract(tmp_path / "out")
    assert archive_folders(root) == folders
    assert f"ok: {len(binaries)} offloaded" in kpack("verify", "--complete", root).stdout


def test_a_set_leaves_a_second_prefix_fat_and_says_how_to_split_it(library, tmp_path):
    code = library.read_bytes()
    package = fat_deb(tmp_path, {"opt/a/a.so": code, "opt/a/b.so": code, "opt/c/c.so": code})
    said = kpack("repack", package, "-d", tmp_path / "out").stderr
    assert "opt/c/c.so: it stays fat" in said and "--archive-dir" in said
    assert (extract(tmp_path / "out") / "opt/c/c.so").read_bytes() == code
    kpack("repack", package, "-d", tmp_path / "all", "--archive-dir=/opt/a/kpack")
    assert "ok: 3 offloaded" in kpack("verify", "--complete", extract(tmp_path / "all")).stdout


@pytest.mark.parametrize("options", [[], ["--gpu=gfx90a,gfx1100"]], ids=["set", "one"])
def test_a_relocatable_rpm_stays_relocatable(options, library, tmp_path):
    files = {"opt/rocm/lib/a.so": library.read_bytes()}
    package = fat_rpm(tmp_path, files, "/opt/rocm", tags="Prefix: /opt/rocm")
    kpack("repack", package, "-d", tmp_path / "out", *options)
    command = [*AS_ROOT, "rpm", "--root", tmp_path / "root", "--install", "--nodeps"]
    run(*command, "--nosignature", "--prefix=/sw/rocm", *tmp_path.glob("out/*.rpm"))
    oracle.assert_same_code(library, "lib/a.so", tmp_path / "root/sw/rocm")
    said = kpack("repack", package, "-d", tmp_path / "out", "--archive-dir=/usr/lib/x").stderr
    assert "no code if /opt/rocm is relocated" in said


def test_an_rpm_that_owns_the_root_folder(library, tmp_path):
    package = fat_rpm(tmp_path, {"usr/lib64/a.so": library.read_bytes()}, "%dir /\n/usr/lib64/a.so")
    kpack("repack", package, "-d", tmp_path / "out", "--gpu=gfx1100")
    new = rpms_in(tmp_path / "out")["work"]
    assert new.query("--list")[:2] == ["/", "/usr/lib64/a.so"]
    run(*AS_ROOT, "rpm", "--root", tmp_path / "root", "-i", "--nodeps", "--nosignature", new.path)


def test_a_list_of_runtime_relations_for_an_rpm(library, tmp_path):
    package = fat_rpm(tmp_path, {"usr/lib64/a.so": library.read_bytes()}, "/usr/lib64/a.so")
    words = ["repack", package, "-d", tmp_path / "out", "--gpu=gfx1100", "--no-bridge"]
    kpack(*words, "--runtime-depends=hip>=7.13, core (a or b(x86-64) > 1)")
    required = rpms_in(tmp_path / "out")["work"].query("--requires")
    assert {"hip >= 7.13", "core", "(a or b(x86-64) > 1)"} < set(required)
    for text in ("hip (>= 7.13)", "a | b", "hip >=", "(a or b", ","):
        said = kpack(*words, f"--runtime-depends={text}", status=2).stderr
        assert "is not a list of RPM relations" in said


def test_a_fat_package_that_is_named_for_its_gpus(library, tmp_path):
    package = fat_deb(tmp_path, {"opt/rocm/lib/a.so": library.read_bytes()}, "blas-gfx110x")
    kpack("repack", package, "-d", tmp_path / "out", "--gpu=gfx1100")
    assert "ok: 1 offloaded" in kpack("verify", *tmp_path.glob("out/*")).stdout


def test_a_package_of_loose_files_alone_needs_nothing_of_ours(tmp_path):
    files = {f"{KERNELS}/Tensile_{gpu}.dat": bytes(2000) for gpu in ("gfx90a", "gfx1100")}
    package = fat_deb(tmp_path, files)
    done = kpack("repack", package, "-d", tmp_path / "out")
    assert "it has only loose kernel files" in done.stderr and "at least 2.0 kB" in done.stdout
    assert (
        "libhipkpack" not in kpack("repack", package, "-d", tmp_path / "out", "--gpu=gfx90a").stdout
    )
    assert os.listdir(extract(tmp_path / "out") / KERNELS) == ["Tensile_gfx90a.dat"]


def test_a_run_clears_away_what_a_killed_one_left(library, tmp_path):
    package = fat_deb(tmp_path, {"usr/lib/a.so": library.read_bytes()})
    shutil.copytree(tmp_path / "work.tree", tmp_path / "out/.kpack-work-abc")
    (tmp_path / "out/kpack-notes").write_text("the user's")
    kpack("repack", package, "-d", tmp_path / "out", "--gpu=gfx1100")
    assert [path.name for path in tmp_path.glob("out/*") if path.suffix != ".deb"] == [
        "kpack-notes"
    ]
