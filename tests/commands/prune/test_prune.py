"""`prune`: other GPUs' code goes, and what remains are ordinary binaries."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg import KpackError, prune_paths
from kpack_pkg.commands.prune import bundles
from kpack_pkg.device_code.kept_for_gpus import KeptGpus
from kpack_pkg.elf import emit
from kpack_pkg.gpu.targets import Target
from test_assets.builder import DEVICE_DEBUG
from tests.support import forge, oracle
from tests.support.device_code import assert_stripped
from tests.support.interruption import fill_disk, kill, kpack_until
from tests.support.postprocess import CHAINS, process
from tests.support.stage import Stage, execute
from tests.support.tools import contents, kpack, run, snapshot

TARGETS = ("gfx90a:xnack-", "gfx90a:xnack+", "gfx1030", "gfx1100")
KERNELS = "lib/rocblas/library"


def prune(stage, gpus, *more, status=0):
    return kpack("prune", stage.tree, "--gpu", gpus, *more, status=status)


def assert_pruned(fat, path, *kept):
    """Each wrapper has the ids that it had, in their order. Only `kept` have their code."""
    before, after = oracle.fat_code(fat), oracle.fat_code(path)
    assert [list(objects) for objects in after] == [list(objects) for objects in before]
    for was, now in zip(before, after):
        for target in was:
            if target.partition(":")[0] in kept:
                assert now[target] == was[target]
            else:
                assert len(now[target]) < 1024 and b"pruned by kpack-pkg" in now[target]


def assert_runs(build, path, host=None, under=None):
    handed = execute(build, path, host, under)
    starts = [wrapper.sees[:48].hex() for wrapper in oracle.wrappers(path)]
    assert {seen for _, _, seen in handed} == set(starts)
    assert {magic for magic, _, _ in handed} == {"FPIH"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("linker", "kind"), [("bfd", "lib"), ("gold", "exec"), ("lld", "pie"), ("mold", "lib")]
)
def test_the_result_runs_after_each_tool(stage, build, linker, kind):
    fat = build.link([build.unit("one"), build.unit("two")], kind, linker)
    small = stage.add(fat)
    prune(stage, "gfx1100")
    assert_pruned(fat, small, "gfx1100")
    assert small.stat().st_size < fat.stat().st_size - 40_000
    oracle.assert_sound(small)
    assert_runs(build, small, under=build.old_kernel())
    assert run("readelf", "-aW", small).stderr == run("readelf", "-aW", fat).stderr
    for chain in CHAINS:
        folder = stage.folder / chain.__name__
        steps = zip(process(chain, fat, folder / "fat"), process(chain, small, folder / "small"))
        for (_, fat_said), (now, said) in steps:
            assert said in (fat_said, (0, "")), chain.__name__
            assert_runs(build, now)
        assert_pruned(fat, now, "gfx1100")


@pytest.mark.slow
def test_another_machines_binary(stage, build):
    fat = build.link(None, "lib", "lld", host="aarch64")
    small = stage.add(fat)
    prune(stage, "gfx90a")
    assert_pruned(fat, small, "gfx90a")
    assert_runs(build, small, "aarch64")


@pytest.mark.slow
def test_bundles_with_names_keep_their_symbols(stage, build):
    targets = ("gfx90a", "gfx1100")
    shared = [build.unit(name, targets, "-fgpu-rdc") for name in ("one", "two")]
    flags = ["--hip-link", "-fgpu-rdc", "-no-hip-rt", "-nogpulib"]
    flags += [f"--offload-arch={target}" for target in targets]
    fat = build.link([build.unit("three"), *shared], "lib", "bfd", *flags)
    small = stage.add(fat)
    prune(stage, "gfx1100")
    assert_pruned(fat, small, "gfx1100")
    assert_runs(build, small)
    elf = oracle.Elf(small)
    named = [s for s in elf.named[".dynsym"].iter_symbols() if s.name.startswith("__hip_fatbin_")]
    assert named
    for symbol in named:
        assert oracle.unbundle(elf.at(symbol["st_value"])) == oracle.fat_code(small)[1]


def test_llvms_tools_read_it(stage, build, tmp_path):
    fat = build.link([build.unit("one", ("gfx90a", "gfx1100"), "--offload-compress")])
    small = stage.add(fat)
    prune(stage, "gfx1100")
    (tmp_path / "bundle").write_bytes(oracle.Elf(small).named[".hip_fatbin"].data())
    assert (tmp_path / "bundle").read_bytes()[:8] == oracle.wrappers(fat)[0].sees[:8]
    options = ["--type=o", "--unbundle", "--targets=hipv4-amdgcn-amd-amdhsa--gfx1100"]
    run("clang-offload-bundler", *options, "--input=bundle", "--output=code", cwd=tmp_path)
    assert (tmp_path / "code").read_bytes() == oracle.fat_code(fat)[0]["gfx1100"]


@pytest.mark.parametrize(
    ("version", "method"), [(1, "zlib"), (1, "zstd"), (2, "zlib"), (3, "zstd")]
)
def test_compressed_bundles_stay_so(stage, version, method):
    packed = forge.ccob(forge.sample(1, *TARGETS), version, method)
    fat = stage.forged(packed, forge.sample(2, *TARGETS), pointers=[1, 0, 1])
    small = stage.add(fat)
    prune(stage, "gfx90a")
    assert_pruned(fat, small, "gfx90a")
    assert oracle.wrappers(small)[1].sees[:8] == packed[:8]
    kpack("scan", "--json", small)


@pytest.mark.parametrize("flags", [[], ["--offload-compress"]])
def test_dropping_debug_information(stage, build, flags):
    fat = build.link([build.unit("one", ("gfx90a", "gfx1100"), DEVICE_DEBUG, *flags)])
    small = stage.add(fat)
    prune(stage, "gfx1100")
    prune(stage, "gfx1100", "--device-debug=drop")
    assert_stripped(*(oracle.fat_code(path)[0]["gfx1100"] for path in (fat, small)))
    assert "keep or drop" in prune(stage, "gfx1100", "--device-debug=split", status=2).stderr


@pytest.mark.parametrize(
    ("targets", "gpus", "kept"),
    [
        ("gfx1100 gfx11-generic gfx1030", "gfx1100", "gfx1100 gfx11-generic"),
        ("gfx1100 gfx11-generic gfx1030", "gfx1101", "gfx11-generic"),
        ("gfx1030 gfx10-3-generic gfx1100", "gfx1031", "gfx1030 gfx10-3-generic"),
        ("gfx1030 gfx1031 gfx1100", "gfx1031,GFX1100", "gfx1031 gfx1100"),
        ("gfx900:xnack- gfx906:xnack- gfx908", "gfx906", "gfx906"),
        ("gfx900 gfx906:xnack- gfx908", "gfx906", "gfx900 gfx906"),
        ("gfx1250 gfx1250-strict gfx1200", "gfx1250", "gfx1250 gfx1250-strict"),
        ("gfx13-generic gfx1200", "gfx1399", "gfx13-generic"),
    ],
)
def test_generics_and_siblings_stay_where_a_runtime_could_take_them(stage, targets, gpus, kept):
    fat = stage.forged(forge.sample(1, *targets.split()), forge.sample(2, "gfx803"))
    small = stage.add(fat)
    prune(stage, gpus)
    assert_pruned(fat, small, *kept.split())


NAMES = ["gfx906", "gfx9-generic", "gfx942", "gfx9-4-generic", "gfx1100", "gfx11-generic"]


@given(
    bundle=st.sets(
        st.tuples(
            st.sampled_from(NAMES),
            st.sampled_from(["", ":sramecc+", ":sramecc-"]),
            st.sampled_from(["", ":xnack+", ":xnack-"]),
        ).map("".join)
    ),
    processor=st.sampled_from(["gfx906", "gfx942", "gfx950", "gfx1100", "gfx1101"]),
)
def test_each_setting_of_a_kept_gpu_keeps_its_best_match(bundle, processor):
    kept = set(map(str, KeptGpus([processor], {}).all_targets(map(Target.parse, bundle))))
    for gpu in (f"{processor}:sramecc{a}:xnack{b}" for a in "+-" for b in "+-"):
        assert oracle.best({n: n for n in bundle}, gpu) in (*kept, None)
    assert {name.partition(":")[0] for name in kept} <= {processor, oracle.GENERIC[processor]}


@pytest.fixture
def image(stage):
    """A library with a hard link and loose files, and one that has nothing for gfx1030."""
    library = stage.add(stage.forged(forge.sample(1, *TARGETS, size=9000)), "lib/libone.so")
    os.link(library, stage.tree / "lib/twin.so")
    library.chmod(0o751)
    os.utime(library, (5, 7))
    stage.add(stage.forged(forge.sample(2, "gfx90a", "gfx908", size=9000)), "lib/libtwo.so")
    for name in ("a_gfx1030.dat", "a_gfx1100.dat", "a_gfx900.dat", "gfx90a/a.co", "fallback.dat"):
        stage.put(f"{KERNELS}/{name}", name.encode())
    (stage.tree / KERNELS / "b_gfx1030.dat").symlink_to("a_gfx900.dat")
    (stage.tree / KERNELS / "a_gfx1101.dat").symlink_to("a_gfx1100.dat")
    stage.put("lib/aotriton.images/amd-gfx11xx/a.aks2", b"for a family")
    stage.put("lib/aotriton.images/amd-gfx1030/a.aks2", b"for one GPU")
    return stage


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_tree(image):
    before, two = snapshot(image.tree), image.tree / "lib/libtwo.so"
    dry = prune(image, "gfx1030", "--dry-run", "--json")
    assert snapshot(image.tree) == before
    done = prune(image, "gfx1030", "--json")
    report = json.loads(done.stdout)
    assert {**json.loads(dry.stdout), "dry_run": False} == report
    assert_pruned(image.originals["lib/libone.so"][0], image.tree / "lib/libone.so", "gfx1030")
    after = snapshot(image.tree)
    assert after["lib/libone.so"][1:] == before["lib/libone.so"][1:]
    assert (image.tree / "lib/twin.so").samefile(image.tree / "lib/libone.so")
    assert after["lib/libtwo.so"] == before["lib/libtwo.so"]
    assert f"warning: {two}: left whole: it has no code for any GPU" in done.stderr
    kept = ["a_gfx1030.dat", "a_gfx900.dat", "b_gfx1030.dat", "fallback.dat"]
    assert names_in(image.tree / KERNELS) == kept
    assert names_in(image.tree / "lib/aotriton.images") == ["amd-gfx1030"]
    files = {p.stat().st_ino: p.stat().st_size for p in image.tree.rglob("*") if p.is_file()}
    assert report["new_size"] == sum(files.values()) < report["original_size"]
    assert "nothing to prune" in prune(image, "gfx1030").stdout
    assert "nothing here has code for gfx1100" in prune(image, "gfx1100", status=1).stderr


@pytest.mark.parametrize(
    ("gpu", "kept"),
    [
        ("gfx1031", "a_gfx1030.dat a_gfx900.dat b_gfx1030.dat"),
        ("gfx1101", "a_gfx1100.dat a_gfx1101.dat"),
    ],
)
def test_loose_files_of_a_sibling_or_behind_a_link(image, gpu, kept):
    """The path that is named may be the library's own folder, or a link to it."""
    (image.folder / "link").symlink_to(image.tree / KERNELS)
    prune_paths([image.folder / "link"], gpus=[gpu])
    assert names_in(image.tree / KERNELS) == [*kept.split(), "fallback.dat"]


def test_one_file_and_exclusions(image):
    said = kpack("prune", image.tree / "lib/twin.so", "--gpu=gfx1100").stdout
    assert "the disk holds" in said and "hard links from elsewhere" in said
    assert (image.tree / "lib/libone.so").read_bytes() == image.originals["lib/libone.so"][
        0
    ].read_bytes()
    prune(image, "gfx90a", "-X", "libtwo", "-X", "gfx1101")
    assert names_in(image.tree / KERNELS) == [
        "a_gfx1100.dat",
        "a_gfx1101.dat",
        "fallback.dat",
        "gfx90a",
    ]
    assert_pruned(
        image.originals["lib/libtwo.so"][0], image.tree / "lib/libtwo.so", "gfx90a", "gfx908"
    )


def test_other_gpus_archives_go(stage, build):
    fat = build.link([build.unit("one", ("gfx90a", "gfx1030", "gfx11-generic"), DEVICE_DEBUG)])
    stage.add(fat)
    stage.offload("--device-debug=split")
    prune(stage, "gfx1031,gfx1100")
    assert names_in(stage.tree / ".kpack") == ["pkg_gfx1030.kpack", "pkg_gfx11-generic.kpack"]
    oracle.assert_same_code(fat, "usr/bin/program", stage.tree, gpus=["gfx1030", "gfx1100"])
    assert len(list(stage.tree.rglob("*.debug"))) == 2
    prune(stage, "gfx1100", "--device-debug=drop")
    assert [path.name for path in stage.tree.rglob("pkg_*")] == ["pkg_gfx11-generic.kpack"]
    kpack("verify", stage.tree)


def test_mistakes_change_nothing(image):
    before = snapshot(image.tree)
    assert "there is code for gfx900," in prune(image, "gfx1030,gfx1201", status=1).stderr
    assert "not a processor" in prune(image, "gfx11", status=2).stderr
    assert "--gpu native" in kpack("prune", image.tree, status=2).stderr
    assert (
        "missing: No such" in kpack("prune", image.tree, "missing", "--gpu=gfx90a", status=1).stderr
    )
    assert snapshot(image.tree) == before
    damaged = image.put("zz", image.forged(forge.ccob(forge.sample(3), digest=bytes(8))))
    before = contents(image.tree)
    with pytest.raises(KpackError, match=r"zz: damaged.*exclude it with -X"):
        prune_paths([image.tree], gpus=["gfx90a"])
    assert contents(image.tree) == before
    prune(image, "gfx90a", "-X", damaged.name)


def test_a_binary_that_reads_its_bundle_stays_whole(stage):
    fat = stage.forged(forge.sample(1), extra="const char *kept = code + 5000;")
    program = stage.add(fat)
    assert "left whole: a reference at" in prune(stage, "gfx90a").stderr
    assert program.read_bytes() == fat.read_bytes()


def test_the_machines_own_gpus(image, monkeypatch):
    node = image.folder / "nodes/1"
    node.mkdir(parents=True)
    (node / "properties").write_text("simd_count 96\ngfx_target_version 110000\n")
    monkeypatch.setenv("KPACK_KFD_TOPOLOGY", str(node.parent))
    assert prune_paths([image.tree], gpus=["native"], dry_run=True).gpus == ("gfx1100",)


def test_files_of_a_package_are_named(stage):
    stage.add(path="usr/lib/[odd]*name")
    database = stage.tree / "var/lib/dpkg"
    stage.put("var/lib/dpkg/info/libwork1.list", b"/lib/[odd]*name\n")
    fields = (
        "Status: install ok installed\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x"
    )
    (database / "status").write_text(f"Package: libwork1\n{fields}\n")
    said = prune(stage, "gfx90a", "--dry-run").stderr
    assert "belong to libwork1," in said and "repack is the cleaner way" in said


def test_the_folders_above_a_tree_are_not_searched(stage, monkeypatch):
    stage.add()
    monkeypatch.setattr(os, "walk", lambda folder: pytest.fail(f"it searched {folder}"))
    assert prune_paths([stage.tree], gpus=["gfx90a"], dry_run=True).binaries


def test_a_tree_in_shared_memory(stage):
    fat = stage.add()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        shutil.copytree(stage.tree, folder, dirs_exist_ok=True)
        prune_paths([folder], gpus=["gfx90a"])
        assert_pruned(fat, Path(folder, fat.relative_to(stage.tree)), "gfx90a")


@pytest.mark.parametrize("fault", ["bytes", "offsets", "pointers"])
def test_a_wrong_result_is_caught(image, monkeypatch, fault):
    pieces, plan, write = bundles.bundle_pieces, bundles.plan_smaller_bundles, emit.write_at

    def swapped(entries, *args, **named):
        return pieces(
            [(name, entries[-1 - n][1]) for n, (name, _) in enumerate(entries)], *args, **named
        )

    def all_at_first(image, content, places):
        return plan(image, content, dict.fromkeys(places, places[0]))

    def flipping(fd, offset, chunks):
        return write(fd, offset, (c[:-1] + b"?" if len(c) == 9000 else c for c in chunks))

    image.add(image.forged(*(forge.sample(n, size=9000) for n in (3, 4))), "bin/both")
    if fault == "bytes":
        monkeypatch.setattr(emit, "write_at", flipping)
    elif fault == "offsets":
        monkeypatch.setattr(bundles, "bundle_pieces", swapped)
    else:
        monkeypatch.setattr(bundles, "plan_smaller_bundles", all_at_first)
    before = contents(image.tree)
    assert "fails verification" in prune(image, "gfx90a", status=1).stderr
    assert contents(image.tree) == before


def prune_until(tree, step, stop):
    calls = ("link", "rename", "unlink", "fsync", "ftruncate", "chmod")
    return kpack_until(step, stop, calls, "prune", tree, "--gpu=gfx90a", "-j1")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [kill, fill_disk])
def test_a_kill_or_a_full_disk_leaves_each_file_old_or_new(image, stop):
    def copy(name):
        twin = Stage(image.build, image.folder / name)
        run("cp", "-a", image.tree, twin.folder)
        return twin

    finished, old = copy("finished"), contents(image.tree)
    prune(finished, "gfx90a")
    new = contents(finished.tree)
    for step in range(200):
        twin = copy(str(step))
        status = prune_until(twin.tree, step, stop)
        for path, state in contents(twin.tree).items():
            assert ".kpack-pruned-" in path or state in (old.get(path), new.get(path)), (step, path)
        assert contents(twin.tree).keys() >= new.keys()
        prune(twin, "gfx90a")
        left = {path: state for path, state in contents(twin.tree).items() if state[0] is not False}
        assert left.items() <= new.items(), step
        shutil.rmtree(twin.folder)
        if status == 0:
            break
    assert 12 < step < 199


def test_a_new_file_is_on_the_disk_before_it_gets_its_name(image, monkeypatch):
    """What a power cut needs."""
    synced, sync, rename = set(), os.fsync, os.rename

    def checked(source, target):
        assert os.stat(source).st_ino in synced
        rename(source, target)

    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), sync(fd)))
    monkeypatch.setattr(os, "rename", checked)
    assert len(prune_paths([image.tree], gpus=["gfx90a"]).binaries) == 2
