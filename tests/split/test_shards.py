"""`--shard`: several builders' trees become what one build for all GPUs would have given."""

import gzip
import os
import re
import shutil

import pytest

from kpack_pkg import offload_tree
from test_assets.builder import HIP, SOURCES
from tests.support import forge, oracle
from tests.support.stage import Stage, assert_runs_offloaded
from tests.support.tools import contents, kpack, snapshot

pytestmark = pytest.mark.slow

LIBRARY, KERNELS = "lib/libwork.so.1", "lib/rocblas/library"
KERNEL = '#include "mini_hip.h"\n'


def unit(build, text, targets, *flags):
    arches = [f"--offload-arch={target}" for target in targets]
    options = [*HIP, f"-I{SOURCES}", "-mcode-object-version=6", *arches, *flags]
    return build.compile(KERNEL + text + "\n", *options)


def named(build, targets, order="abc", *flags):
    """A fixed -cuid makes each code object the same as in a build for all targets."""
    text = 'extern "C" __global__ void {0}(float *p) {{ *p += {1}; }} __device__ int data_{0}[9];'
    texts = {name: text.format(f"kernel_{name}", ord(name)) for name in order}
    return [unit(build, texts[name], targets, f"-cuid={name}", *flags) for name in order]


@pytest.fixture
def shard(stage, build):
    def make(name, objects, *flags):
        made = stage if name == "tree" else Stage(build, stage.folder / name)
        made.put(LIBRARY, build.link(objects, "lib", "lld", *flags))
        return made

    return make


def options(*shards):
    return [word for shard in shards for word in ("--shard", shard.tree)]


@pytest.mark.parametrize("form", ["fat", "compressed", "zstd", "none"])
def test_the_result_is_that_of_one_build(stage, build, shard, form):
    flags = ["--offload-compress"] * (form == "compressed")
    shard("tree", named(build, ["gfx90a:xnack-"]))
    second = shard("second", named(build, ["gfx90a:xnack+", "gfx11-generic"], "cab", *flags))
    third = shard("third", named(build, ["gfx1100"], "bca", *flags))
    targets = ["gfx90a:xnack-", "gfx90a:xnack+", "gfx11-generic", "gfx1100"]
    whole = shard("whole", named(build, targets))
    for tree, name in ((stage, "gfx90a"), (third, "gfx1100")):
        for target in (tree, whole):
            target.put(f"{KERNELS}/table_{name}.dat", name.encode())
            target.put(f"{KERNELS}/fallback.dat", b"for all")
    for tree in (third, whole):
        (tree.tree / KERNELS / "table_gfx1102.dat").symlink_to("table_gfx1100.dat")
    if form in ("zstd", "none"):
        second.offload("--compression", form)
        third.offload("--compression", form, "--archive-dir", "elsewhere")
    fat = shutil.copy(whole.tree / LIBRARY, stage.folder / "fat")
    twin = Stage(build, stage.folder / "twin")
    shutil.copytree(stage.tree, twin.tree, dirs_exist_ok=True)
    untouched = snapshot(second.tree), snapshot(third.tree)

    assert "shard" not in stage.offload("-d", stage.out, *options(second, third)).stderr
    offload_tree(twin.tree, "pkg", output_dir=twin.out, shards=[third.tree, second.tree], jobs=1)
    whole.offload("-d", whole.out)
    assert (snapshot(second.tree), snapshot(third.tree)) == untouched
    assert contents(stage.out) == contents(twin.out) == contents(whole.out)
    assert contents(stage.tree) == contents(twin.tree)
    oracle.assert_same_code(fat, LIBRARY, stage.tree, *stage.out.iterdir())
    assert_runs_offloaded(build, stage.tree / LIBRARY)
    kpack("verify", "--complete", stage.tree, stage.out)
    stage.offload("-d", stage.out, *options(second, third))
    assert contents(stage.out) == contents(whole.out)


def test_without_device_trees_loose_files_join_the_tree(stage, build, shard):
    shard("tree", named(build, ["gfx90a"]))
    other = shard("other", named(build, ["gfx1100"]))
    other.put(f"{KERNELS}/table_gfx1100.dat", b"own")
    other.put(f"{KERNELS}/fallback.dat", b"for all")
    stage.offload(*options(other))
    assert contents(stage.tree / KERNELS).keys() == contents(other.tree / KERNELS).keys()
    assert (stage.tree / KERNELS / "table_gfx1100.dat").stat().st_nlink == 1


@pytest.mark.parametrize(
    ("order", "words"),
    [("ab", "lacks data_kernel_c, kernel_c"), ("abcd", "has data_kernel_d, kernel_d")],
)
def test_other_symbols(stage, build, shard, order, words):
    shard("tree", named(build, ["gfx90a"]))
    other = shard("other", named(build, ["gfx1100"], order))
    stage.refuses(LIBRARY, str(other.tree), words, args=options(other))


def test_a_variable_of_another_size(stage, build, shard):
    shard("tree", [unit(build, "__device__ int table[4];", ["gfx90a"])])
    other = shard("other", [unit(build, "__device__ int table[8];", ["gfx1100"])])
    stage.refuses("another size to table", args=options(other))


def test_symbols_that_only_one_gpus_code_has(stage, build, shard):
    text = "#ifdef __gfx1100__\n__device__ int lookup[4];\n#endif\n__global__ void run() {}"
    shard("tree", [unit(build, text, ["gfx90a"])])
    stage.offload(*options(shard("other", [unit(build, text, ["gfx1100"])])))
    assert stage.archive("gfx1100").exists()


STATIC = """static __global__ void run(int *p) {{ *p = {0}; }}
void *address_{1}() {{ return (void *)run; }}"""


@pytest.mark.parametrize("case", ["different", "same code", "fixed cuid"])
def test_static_kernels_of_one_name(stage, build, shard, case):
    def units(target, order):
        return [
            unit(
                build,
                STATIC.format(0 if case == "same code" else n, n),
                [target],
                *[f"-cuid={n}"] * (case == "fixed cuid"),
            )
            for n in order
        ]

    shard("tree", units("gfx90a", (1, 2)))
    other = shard("other", units("gfx1100", (2, 1)))
    if case == "different":
        stage.refuses("cannot tell which is which", "-cuid=", args=options(other))
        return
    code = [objects["gfx1100"] for objects in oracle.fat_code(other.tree / LIBRARY)]
    stage.offload(*options(other))
    archive = oracle.Archive(stage.archive("gfx1100"))
    found = [archive.get(f"{LIBRARY}#{n}", "gfx1100") for n in (0, 1)]
    assert found == code[::-1] if case == "fixed cuid" else sorted(found) == sorted(code)


@pytest.mark.parametrize("fixed", [False, True])
def test_the_rdc_trap_and_its_cure(stage, build, shard, fixed):
    def linked(name, target):
        flags = [["-fgpu-rdc", *[f"-cuid={n}"] * fixed] for n in (1, 2)]
        units = [unit(build, STATIC.format(n, n), [target], *flags[n - 1]) for n in (1, 2)]
        return shard(
            name, units, "--hip-link", "-fgpu-rdc", "-no-hip-rt", f"--offload-arch={target}"
        )

    linked("tree", "gfx90a")
    other = linked("other", "gfx1100")
    if not fixed:
        stage.refuses(".intern.", "-fgpu-rdc", "-cuid=", args=options(other))
        return
    code = oracle.fat_code(other.tree / LIBRARY)[0]["gfx1100"]
    stage.offload(*options(other))
    archive = oracle.Archive(stage.archive("gfx1100"))
    assert [archive.get(f"{LIBRARY}#{n}", "gfx1100") for n in (0, 1)] == [code, code]


def test_one_target_twice(stage, build, shard):
    shard("tree", named(build, ["gfx90a"]))
    first = shard("first", named(build, ["gfx1100"]))
    second = shard("second", named(build, ["gfx1100"], "abc", "-O0"))
    stage.refuses("gfx1100", str(first.tree), str(second.tree), args=options(first, second))
    stage.offload(*options(first, shard("same", named(build, ["gfx1100", "gfx90a"], "cba"))))


def test_files_that_do_not_match(stage, build, shard):
    shard("tree", named(build, ["gfx90a"]))
    other = shard("other", named(build, ["gfx1100"]))
    for path, content, words in (
        ("bin/extra", build.link(), "only the shard has this binary"),
        (f"{KERNELS}/fallback.dat", b"theirs", "it differs from the one in"),
        (f"{KERNELS}/table_gfx90a.dat", b"theirs", "it differs from the one in"),
    ):
        if path.startswith(KERNELS):
            stage.put(path, b"ours")
        added = other.put(path, content)
        stage.refuses(path, str(other.tree), words, args=options(other))
        added.unlink()
    own = stage.put("bin/own", build.link())
    stage.refuses("bin/own", "it is missing", args=options(other))
    own.unlink()
    stage.put("include/version.h", b"ours")
    other.put("include/version.h", b"theirs")
    other.put("share/log", b"theirs")
    said = stage.offload(*options(other)).stderr
    assert "version.h in the shard" in said and "share/log in the shard" in said
    assert (stage.tree / "include/version.h").read_bytes() == b"ours"


def test_shards_that_cannot_be_used(stage, build, shard):
    shard("tree", named(build, ["gfx90a"]))
    other = shard("other", named(build, ["gfx1100", "gfx1030"]))
    other.offload()
    stage.refuses("lie apart", args=["--shard", stage.tree], status=2)
    stage.refuses("No such file", args=["--shard", stage.folder / "nowhere"])
    os.mkdir(stage.folder / "empty")
    stage.refuses("holds no device code", args=["--shard", stage.folder / "empty"])
    forge.flip(other.archive("gfx1100"), 300)
    stage.refuses("pkg_gfx1100.kpack", "damaged", args=options(other))
    other.archive("gfx1100").unlink()
    stage.refuses("archives for gfx1100 are not in the shard", args=options(other))
    stage.offload()
    stage.refuses("split without this code", args=options(shard("late", named(build, ["gfx900"]))))


def test_a_second_run_takes_the_same_shards_and_no_other_code(stage, build, shard):
    shard("tree", named(build, ["gfx1030"]))
    minus, plus = (shard(name, named(build, [f"gfx90a:xnack{name}"])) for name in "-+")
    rebuilt = shard("rebuilt", named(build, ["gfx90a:xnack-"], "abc", "-O0"))
    stage.offload(*options(minus))
    stage.leaves_alone(*options(minus))
    for shards in ((minus, plus), (rebuilt,)):
        stage.refuses(LIBRARY, "was split without this code", "afresh", args=options(*shards))


def test_what_only_a_shards_host_exports_is_named(stage, build, shard):
    def host(gpu):
        text = f'const char tuned_for[16] = "{gpu}"; int tuning_{gpu}(void) {{ return 1; }}\n'
        return [*named(build, [gpu]), build.compile(text)]

    shard("tree", host("gfx90a"))
    said = stage.offload(*options(shard("other", host("gfx1100")))).stderr
    assert "it exports tuning_gfx1100, which" in said and "gives tuned_for another value" in said


def test_code_that_an_exclude_drops_from_a_shard_is_named(stage, build, shard):
    shard("tree", named(build, ["gfx90a"]))
    other = shard("other", named(build, ["gfx1100"]))
    for tree, gpu in ((stage, "gfx90a"), (other, "gfx1100")):
        objects = named(build, [gpu], "a")
        library = build.link(objects, "lib", "lld")
        code_object = oracle.fat_code(library)[0][gpu]
        tree.put("lib/old_library.so", library)
        tree.put("lib/old_object.o", objects[0])
        tree.put("share/old_kernel.hsaco", code_object)
        tree.put("share/old_kernel.gz", gzip.compress(code_object))
        tree.put(f"{KERNELS}/old_table.dat", gpu.encode())
        tree.put(f"{KERNELS}/old_same.dat", b"for all")
        tree.put("share/old_log.txt", gpu.encode())
    other.put(f"{KERNELS}/old_gfx1100.dat", b"x")
    other.put("bin/old_program", library)
    said = stage.offload("-Xold_", *options(other)).stderr
    assert set(re.findall(r"old_(\S+) in the shard .*: it is excluded", said)) == {
        *("library.so", "object.o", "kernel.hsaco", "kernel.gz"),
        *("table.dat", "gfx1100.dat", "program"),
    }


SOME = """
    extern "C" __global__ void always(float *p) { *p = 1; }
    #if !defined(__gfx1100__)
    extern "C" __global__ void mostly(float *p) { *p = 2; }
    #endif
"""


@pytest.mark.parametrize("main", ["gfx90a", "gfx1100"])
def test_a_shard_may_lack_kernels_on_purpose(stage, build, shard, main):
    """One source file lacks a kernel on gfx1100, and the builder of gfx906 left a file out."""
    parts = {
        gpu: [unit(build, SOME, [gpu], "-cuid=some"), *named(build, [gpu], order)]
        for gpu, order in (("gfx90a", "ab"), ("gfx1100", "ba"), ("gfx906", "b"))
    }
    shard("tree", parts.pop(main))
    others = [shard(gpu, objects) for gpu, objects in parts.items()]
    stub = shard("stub", [])  # with no device code at all
    cure = f"--shard-may-lack {LIBRARY}"
    for lacking in (others[-1], stub):
        stub.put(f"{KERNELS}/table_gfx803.dat", b"so that it is a shard")
        stage.refuses(cure, args=options(lacking))
    stage.offload(*cure.split(), *options(*others, stub))
    gpus = ["gfx90a", "gfx1100"]
    whole = [unit(build, SOME, [*gpus, "gfx906"], "-cuid=some")]
    for name in "ab" if main == "gfx90a" else "ba":
        whole += named(build, [*gpus, "gfx906"] if name == "b" else gpus, name)
    oracle.assert_same_code(build.link(whole, "lib", "lld"), LIBRARY, stage.tree)


def test_the_main_tree_may_not_lack_a_source_file(stage, build, shard):
    shard("tree", named(build, ["gfx90a"], "a"))
    fuller = shard("fuller", named(build, ["gfx1100"], "ab"))
    stage.refuses("kernel_b", "most kernels", args=["--shard-may-lack=libwork", *options(fuller)])
    fuller.offload("--shard-may-lack=libwork", *options(stage))
    assert fuller.archive("gfx90a").exists()
