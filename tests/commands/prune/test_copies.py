"""`prune -d`: files in, smaller files out."""

import csv
import json
import os
import re
import shlex
import sys
import zipfile

import pytest

from kpack_pkg import prune_paths
from kpack_pkg.package_files.deb import original
from tests.support import debian, forge, oracle, rpm
from tests.support.finished import RECORD, WHEEL, fat_deb, fat_rpm, fat_wheel, record_row
from tests.support.machines import AptMachine, DnfMachine, index_debs, make_deb, make_rpms
from tests.support.tools import bytes_in, contents, kpack, run, snapshot, which

KERNELS = "rocblas/library"


@pytest.fixture
def files(build):
    """A library and its loose files, by their paths below some folder."""
    library = build.link([build.raw_unit(forge.sample("copies", size=20_000))], "lib")
    return {
        "libwork.so": library.read_bytes(),
        f"{KERNELS}/table_gfx1100.dat": b"kept",
        f"{KERNELS}/gfx90a/table.dat": b"another GPU's",
        f"{KERNELS}/fallback.dat": b"shared",
    }


def below(folder, files):
    return {f"{folder}/{path}": content for path, content in files.items()}


def prune(*inputs, out, status=0):
    return kpack("prune", *inputs, "--gpu=gfx1100", "-d", out, status=status)


def assert_is_pruned(folder):
    (code,) = oracle.fat_code(folder / "libwork.so")
    assert code["gfx1100"] == forge.payload(("copies", "gfx1100"), 20_000)
    assert len(code["gfx90a"]) < 1024
    left = {path.name for path in (folder / KERNELS).iterdir()}
    assert left == {"fallback.dat", "table_gfx1100.dat"}


def test_a_wheel_keeps_its_names_and_modes_and_has_a_right_record(files, tmp_path):
    wheel = fat_wheel(tmp_path, {f"work/{KERNELS}/gfx90a/": b"", **below("work", files)})
    before = wheel.read_bytes()
    said = prune(wheel, out=tmp_path / "out").stdout
    assert wheel.read_bytes() == before and "work.so" in said and ".kpack-work" not in said
    assert max(map(len, said.splitlines())) <= 80
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(tmp_path / "out" / WHEEL) as new:
        members = [(m.filename, m.external_attr, m.date_time) for m in old.infolist()]
        expected = [member for member in members if "gfx90a" not in member[0]]
        assert [(m.filename, m.external_attr, m.date_time) for m in new.infolist()] == expected
        rows = [record_row(name, new.read(name)) for name in new.namelist() if name != RECORD]
        assert list(csv.reader(new.read(RECORD).decode().splitlines())) == [*rows, [RECORD, "", ""]]
    prune_paths([wheel], gpus=["gfx1100"], output_dir=tmp_path / "again", jobs=1)
    assert bytes_in(tmp_path / "again", "*") == bytes_in(tmp_path / "out", "*")


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_pruned_wheel_installs(files, installer, tmp_path):
    prune(fat_wheel(tmp_path, below("work", files)), out=tmp_path / "out")
    words = ["install", "--no-index", "--target", tmp_path / "site", tmp_path / "out" / WHEEL]
    if installer == "pip":
        run(sys.executable, "-m", "pip", *words)
    else:
        uv = which("uv", f"{sys.prefix}/bin:{os.environ['PATH']}")
        run(uv, "pip", *words, "--no-cache", "--offline", "--python", sys.executable)
    assert_is_pruned(tmp_path / "site/work")


def test_a_wheel_with_nothing_to_prune_is_copied_and_a_package_is_left_out(files, tmp_path):
    plain = fat_wheel(tmp_path, {"work/__init__.py": b""})
    library = tmp_path / "libwork.so"
    library.write_bytes(files["libwork.so"])
    said = prune(plain, library, make_deb(tmp_path, "empty"), out=tmp_path / "out").stderr
    assert "empty_1-1.deb is left out: it has nothing to prune" in said
    written = bytes_in(tmp_path / "out", "*")
    assert written.keys() == {WHEEL, "libwork.so"} and written[WHEEL] == plain.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AptMachine, DnfMachine])
def test_a_package_installs_over_its_original_and_gives_way_to_the_next(files, kind, tmp_path):
    pool, later = tmp_path / "pool", tmp_path / "later"
    pool.mkdir()
    members = {**below("opt/work", files), "opt/work/link": "libwork.so"}
    if kind is AptMachine:
        package = fat_deb(pool, members)
        make_deb(pool, "work-dev", Depends="work (= 1-1)")
        make_deb(later, "work", "1-1+deb13u1", Architecture="amd64")
        index_debs(pool), index_debs(later)
    else:
        package = fat_rpm(pool, members, "/opt/work")
        make_rpms(pool, {"work-dev": "Requires: work = 1-1"})
        make_rpms(later, {"work": "Release: 1.1"})
        run("createrepo_c", "--quiet", pool), run("createrepo_c", "--quiet", later)
    (tmp_path / "machine").mkdir()
    machine = kind(tmp_path / "machine", {"1": (pool, {})})
    machine.run("install", "work-dev")

    said = prune(package, out=tmp_path / "out").stdout
    (result,) = (tmp_path / "out").iterdir()
    program, *words = shlex.split(re.search(r"unsigned.*\n(.*)", said)[1])
    run(program, "-y", *words, env=machine.env)
    assert machine.installed.keys() == {"work", "work-dev"}
    assert_is_pruned(machine.root / "opt/work")
    assert os.readlink(machine.root / "opt/work/link") == "libwork.so"
    if kind is AptMachine:
        assert debian.Deb(result).field("Depends") == machine.dpkg("--verify").stdout == ""
    else:
        assert "kpack" not in str(rpm.Rpm(result).query("--requires"))
        run("rpm", "--verify", "--nouser", "--nogroup", "work", env=machine.env)

    machine.run("remove", "work-dev", *["--noautoremove"] * (kind is DnfMachine))
    machine.offer(later)
    machine.run("upgrade")
    assert not (machine.root / "opt/work/libwork.so").exists() and "work" in machine.installed


def test_a_package_is_no_larger_than_one_that_was_compressed_harder(files, tmp_path):
    numbers = " ".join(map(str, range(100_000))).encode()  # far smaller with xz than with zstd
    package = fat_deb(tmp_path, {**below("opt/work", files), "opt/work/numbers": numbers})
    run("dpkg-deb", "-Zxz", "--root-owner-group", "--build", tmp_path / "work.tree", package)
    prune(package, out=tmp_path / "out")
    (result,) = (tmp_path / "out").iterdir()
    assert result.stat().st_size < package.stat().st_size
    assert "data.tar.xz" in run("ar", "t", result).stdout
    assert_is_pruned(debian.Deb(result).unpack() / "opt/work")


def test_a_faulty_package_is_not_handed_out(files, tmp_path, monkeypatch):
    write = original.write_deb
    monkeypatch.setattr(
        original,
        "write_deb",
        lambda path, control, data, *more: write(path, control, data[:-1], *more),
    )
    said = prune(fat_deb(tmp_path, below("opt", files)), out=tmp_path / "out", status=1).stderr
    assert "its new package would be faulty" in said and not list(tmp_path.glob("out/*"))


def test_a_tree_is_copied_with_its_links_and_modes(stage, files):
    for path, content in files.items():
        stage.put(path, content)
    os.link(stage.tree / "libwork.so", stage.tree / "twin.so")
    spare = stage.put("hipblaslt/library/table_gfx90a.dat", b"behind an absolute link")
    spare.with_name("table_gfx1100.dat").symlink_to(spare)
    (stage.tree / KERNELS).chmod(0o555)
    before = snapshot(stage.tree)
    dry = json.loads(prune(stage.tree, "--dry-run", "--json", out=stage.out).stdout)
    assert not stage.out.exists()
    report = json.loads(prune(stage.tree, "--json", out=stage.out).stdout)
    assert snapshot(stage.tree) == before and os.listdir(stage.out) == ["tree"]
    assert {**dry, "dry_run": False, "outputs": report["outputs"]} == report
    assert [file["path"] for file in report["binaries"]] == [str(stage.tree / "libwork.so")]

    copy = stage.out / "tree"
    assert_is_pruned(copy)
    assert (copy / "twin.so").samefile(copy / "libwork.so")
    assert (copy / "hipblaslt/library/table_gfx90a.dat").exists()
    assert contents(copy)[KERNELS] == contents(stage.tree)[KERNELS]
    assert "exists; remove it" in prune(stage.tree, out=stage.out, status=1).stderr


def test_an_exclude_matches_the_path_as_it_was_typed(files, tmp_path):
    wheel = fat_wheel(tmp_path, below("work", files))
    prune(wheel, "-X", f"{WHEEL}/work/rocblas", out=tmp_path / "out")
    with zipfile.ZipFile(tmp_path / "out" / WHEEL) as new:
        assert f"work/{KERNELS}/gfx90a/table.dat" in new.namelist()


def test_mistakes_write_nothing(stage, files):
    library = stage.put("a/libwork.so", files["libwork.so"])
    other = stage.put("b/libwork.so", files["libwork.so"])
    wheel = fat_wheel(stage.tree, files)
    run("tar", "cf", stage.tree / "layer.tar", "-C", stage.tree, "a")
    before = contents(stage.folder)
    for inputs, out, status, words in (
        ([library], library.parent, 2, "the copy would replace"),
        ([library, other], stage.out, 2, "would have the same name"),
        ([stage.tree], stage.tree / "out", 2, "the output folder lies within"),
        ([stage.tree, library], stage.out, 2, "name only one"),
        ([stage.tree / "layer.tar"], stage.out, 1, "it is a tar archive, and was not opened"),
        ([wheel, "--gpu=gfx1200"], stage.out, 1, "nothing here has code for gfx1200"),
    ):
        assert words in prune(*inputs, out=out, status=status).stderr
    assert "name an output folder with -d" in kpack("prune", wheel, "--gpu=gfx90a", status=2).stderr
    assert contents(stage.folder) == before
