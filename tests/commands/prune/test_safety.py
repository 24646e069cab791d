"""`prune` destroys only what it knows to be another GPU's code, and only where it was pointed."""

import csv
import json
import os
import re
import shlex
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import forge, oracle, rpm
from tests.support.debian import inside
from tests.support.finished import record_row, write_files
from tests.support.tools import KPACK, ROOT, contents, kpack, run

KERNELS = "lib/rocblas/library"


@pytest.fixture(scope="module")
def fat(build):
    return build.link([build.raw_unit(forge.sample("safety", size=20_000))], "lib").read_bytes()


def prune(*words, gpu="gfx1100", status=0):
    return kpack("prune", *words, f"--gpu={gpu}", status=status)


def real_targets(library):
    return {target for target, code in oracle.fat_code(library)[0].items() if len(code) > 1024}


# Each kind of file in a generated tree, with whether its library loads it for the GPU in its name.
KINDS = {
    "rocblas/library/TensileLibrary_lazy_{}.dat": True,
    "rocblas/library/Kernels.so-000-{}.hsaco": True,
    "hipblaslt/library/{}/Mapping.dat": True,
    "miopen/db/{}_36.db.txt": True,
    "rocblas/library/src/gemv_{}.cpp": False,
    "rocblas/library/src/Logic/{}/asm.yaml": False,
    "rocblas/library/kernels_{}.spv": False,
    "rocblas/library/README_{}.md": False,
    "notes/{}/table.dat": False,
}
GPUS = ["gfx908", "gfx90a", "gfx1100"]
FILES = st.tuples(st.sampled_from(list(KINDS)), st.sampled_from(GPUS))
LINKS = st.tuples(st.sampled_from(["default", *GPUS]), st.integers(0, 20))


@settings(max_examples=60)
@given(st.lists(FILES, unique=True, max_size=14), st.lists(LINKS, max_size=3), st.data())
def test_in_any_tree_nothing_changes_but_other_gpus_code(tmp_path_factory, fat, files, links, data):
    tree = tmp_path_factory.mktemp("any")
    owners = {kind.format(gpu): gpu if KINDS[kind] else None for kind, gpu in files}
    write_files(tree, {"libwork.so": fat, **{path: path.encode() for path in owners}})
    for number, (name, choice) in enumerate(links if owners else []):
        target = tree / list(owners)[choice % len(owners)]
        link = tree / f"rocblas/library/link{number}_{name}.dat"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(
            target if data.draw(st.booleans()) else os.path.relpath(target, link.parent)
        )
        owners[str(link.relative_to(tree))] = None if name == "default" else name
    excluded = data.draw(st.lists(st.sampled_from([*owners, "libwork.so"]), max_size=1))
    write_files(tree, {"libother.so": fat})

    before = contents(tree)
    prune(tree, *(f"-X{path}" for path in excluded))
    after = contents(tree)

    assert after.keys() <= before.keys()
    for path in before:
        if path not in after and before[path][0] is not False:
            assert owners[path] not in (None, "gfx1100") and path not in excluded
            folder = path.partition("/")[0]
            assert any(p.startswith(folder) and owners[p] == "gfx1100" for p in owners), path
        elif path in after and after[path] != before[path]:
            assert path.endswith(".so") and path not in excluded
            kept = oracle.fat_code(tree / path)[0]["gfx1100"]
            assert kept == forge.payload(("safety", "gfx1100"), 20_000)
        assert path not in after or (tree / path).exists(), f"{path} leads nowhere"
    assert real_targets(tree / "libother.so") == {"gfx1100"}


def test_what_every_gpu_may_open_stays(tmp_path):
    staying = {
        "miopen/db/gfx1100.db.txt": b"",
        "miopen/db/gfx908.tn.model": b"",
        "miopen/db/gfx908_metadata.tn.model": b"",
        "rocblas/library/table_gfx1100.dat": b"",
        "rocblas/library/portable_gfx90a.co": b"\x03\x02\x23\x07",
        "hipblaslt/library/table_gfx90a.dat": b"this folder has nothing for gfx1100",
    }
    write_files(tmp_path, {**staying, "miopen/db/gfx90878.db": b"goes"})
    said = prune(tmp_path, "--list").stdout
    assert re.findall(r"remove .*/(.*)", said) == ["gfx90878.db"]
    assert all((tmp_path / path).exists() for path in staying)
    assert "kernel folders with nothing for a kept GPU" in said


@pytest.mark.parametrize("exclude", ["tree/keep", "./tree/keep/", "{}/real/keep", "keep/lib"])
def test_an_exclude_matches_the_path_as_it_was_typed(tmp_path, fat, exclude):
    write_files(tmp_path, {"real/keep/libwork.so": fat, "real/libwork.so": fat, "tree": "real"})
    with inside(tmp_path):
        prune("tree", "-X", exclude.format(tmp_path))
    assert (tmp_path / "real/keep/libwork.so").read_bytes() == fat
    assert real_targets(tmp_path / "real/libwork.so") == {"gfx1100"}


def test_an_exclude_that_matches_nothing_changes_nothing(tmp_path, fat):
    write_files(tmp_path, {"keep/libwork.so": fat})
    assert "'kepe' matches nothing" in prune(tmp_path, "-Xkepe", status=1).stderr
    assert (tmp_path / "keep/libwork.so").read_bytes() == fat


@pytest.fixture
def image(tmp_path, fat):
    """An image whose /opt/rocm is an absolute link, and the machine's files at the same path."""
    outside = tmp_path / "machine/rocm-6.4"
    write_files(outside, {"lib/libwork.so": fat})
    links = {"opt/rocm": "/etc/alternatives/rocm", "etc/alternatives/rocm": str(outside)}
    write_files(tmp_path / "image", {**links, f"{str(outside)[1:]}/lib/libwork.so": fat})
    return tmp_path / "image", outside


def test_a_link_in_an_image_is_refused_until_its_root_is_named(image, fat):
    root, outside = image
    said = prune(root / "etc/alternatives/rocm", status=1).stderr
    assert "may belong to an image" in said and "give --root" in said
    prune("--root", root, "/opt/rocm")
    assert (outside / "lib/libwork.so").read_bytes() == fat
    assert real_targets(root / str(outside)[1:] / "lib/libwork.so") == {"gfx1100"}


@pytest.mark.slow
def test_the_manuals_recipe_for_an_existing_image(tmp_path, fat):
    def umoci(*words):
        run("umoci", *words, cwd=tmp_path)

    umoci("init", "--layout", "image")
    umoci("new", "--image", "image:full")
    umoci("unpack", "--rootless", "--image", "image:full", "first")
    write_files(
        tmp_path / "first/rootfs", {"opt/rocm-6/libwork.so": fat, "opt/rocm": "/opt/rocm-6"}
    )
    umoci("repack", "--image", "image:full", "first")
    umoci("config", "--image", "image:full", "--config.env", "ROCM_PATH=/opt/rocm")

    manual = (ROOT / "docs/prune.md").read_text()
    recipe = re.search(r"```sh\n(umoci .*?)```", manual, re.S)[1]
    run("sh", "-ec", recipe.replace("kpack-pkg", shlex.join(KPACK)), cwd=tmp_path)

    umoci("unpack", "--rootless", "--image", "image:small", "result")
    assert real_targets(tmp_path / "result/rootfs/opt/rocm-6/libwork.so") == {"gfx1100"}
    assert "ROCM_PATH=/opt/rocm" in (tmp_path / "result/config.json").read_text()
    history = json.loads(run("umoci", "stat", "--json", "--image=image:small", cwd=tmp_path).stdout)
    assert sum(bool(step["layer"]) for step in history["history"]) == 1


@pytest.mark.slow
def test_another_file_system_is_entered_only_by_name(tmp_path, fat):
    write_files(tmp_path, {"tree/libwork.so": fat, "tree/mount/empty": b"", "disk/libwork.so": fat})
    script = 'mount --bind disk tree/mount && "$@"'
    command = [*rpm.AS_ROOT, "unshare", "--mount", "sh", "-c", script, "sh", *KPACK, "prune"]
    assert "another file system" in run(*command, "--gpu=gfx1100", "tree", cwd=tmp_path).stderr
    assert (tmp_path / "disk/libwork.so").read_bytes() == fat
    run(*command, "--gpu=gfx1100", "tree", "tree/mount", cwd=tmp_path)
    assert real_targets(tmp_path / "disk/libwork.so") == {"gfx1100"}


def test_an_environment_is_pruned_with_its_record_and_its_cache_is_not(tmp_path, fat):
    site, cached = (
        tmp_path / "venv/lib/python3/site-packages",
        tmp_path / "uv/archive-v0/libwork.so",
    )
    files = {f"work/{KERNELS}/table_{gpu}.dat": gpu.encode() for gpu in ("gfx90a", "gfx1100")}
    tags = {"uv/CACHEDIR.TAG": b"", "venv/CACHEDIR.TAG": b"", "venv/pyvenv.cfg": b""}
    write_files(tmp_path, {**tags, cached: fat})
    rows = [record_row(*pair) for pair in {**files, "work/libwork.so": fat}.items()]
    record = site / "work-1.dist-info/RECORD"
    write_files(site, {**files, record: "".join(",".join(row) + "\r\n" for row in rows).encode()})
    os.link(cached, site / "work/libwork.so")

    assert "part of the package cache" in prune(cached, status=1).stderr
    done = prune(tmp_path, "--json")
    assert cached.read_bytes() == fat and "not entered, as it is a cache" in done.stderr
    report = json.loads(done.stdout)
    assert report["held_by_links"] == len(fat) and report["freed"] < 0
    present = (f"work/{KERNELS}/table_gfx1100.dat", "work/libwork.so")
    expected = [record_row(path, (site / path).read_bytes()) for path in present]
    assert list(csv.reader(record.read_text().splitlines())) == expected


def test_the_code_of_an_override_stays_in_every_library(stage):
    """One library runs on a gfx1031 only as a gfx1030, and the override holds for the other too."""
    stage.add(stage.forged(forge.sample(1, "gfx1030", "gfx90a")), "lib/libold.so")
    both = stage.add(stage.forged(forge.sample(2, "gfx1030", "gfx1031", "gfx90a")), "lib/libnew.so")
    said = prune(stage.tree, gpu="gfx1031").output
    assert real_targets(both) == {"gfx1030", "gfx1031"} and "HSA_OVERRIDE_GFX_VERSION" in said


def test_a_failed_run_says_what_it_changed_and_a_second_one_finishes(tmp_path, fat, monkeypatch):
    write_files(tmp_path, {"a.so": fat, "c.so": fat})
    os.link(tmp_path / "a.so", tmp_path / "b.so")
    rename = os.rename

    def fail_at_b(source, target):
        if target.endswith("b.so"):
            raise PermissionError(1, "Operation not permitted")
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", fail_at_b)
        said = prune(tmp_path, status=1).stderr
    assert f"already changed: {tmp_path}/a.so;" in said and "run the command again" in said
    prune(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["a.so", "b.so", "c.so"]
    assert (tmp_path / "a.so").samefile(tmp_path / "b.so")
    assert real_targets(tmp_path / "c.so") == {"gfx1100"}


def test_it_says_what_remains_and_the_option_that_it_names_removes_that(stage, fat, build, library):
    (code,) = oracle.fat_code(library)
    stage.put("libwork.so", fat)
    for gpu in ("gfx90a", "gfx1100"):
        stage.put(f"aiter/hsa/{gpu}/gemm.co", code[gpu])
    stage.put("alone.hipfb", forge.sample("alone", size=50_000))
    stage.put("libunserved.so", stage.forged(forge.sample("unserved", "gfx908"), kind="lib"))
    run("ar", "rc", stage.tree / "libstatic.a", build.unit("one"))
    shutil.copy(build.unit("two"), stage.tree / "two.o")

    said = prune(stage.tree).stdout
    assert max(map(len, said.splitlines())) <= 80
    remains = json.loads(prune(stage.tree, "--json").stdout)["remains"]
    assert [r["size"] for r in remains] == sorted((r["size"] for r in remains), reverse=True)
    assert {r["kind"]: sorted(map(os.path.basename, r["paths"])) for r in remains} == {
        "bare code objects": ["gemm.co"],
        "stand-alone bundles": ["alone.hipfb"],
        "static libraries and object files": ["libstatic.a", "two.o"],
        "libraries with no code for a kept GPU": ["libunserved.so"],
    }
    prune(stage.tree, *shlex.split(re.search("to remove: (--loose.*)", said)[1]))
    assert os.listdir(stage.tree / "aiter/hsa") == ["gfx1100"]
