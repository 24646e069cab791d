"""--device-debug: the debug information in code objects is kept, split off or dropped."""

import io
import json
import re
import shutil
import struct

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from kpack_pkg import offload_tree, read_kpack_ref_marker
from kpack_pkg.device_code import stripping
from kpack_pkg.elf import strip
from kpack_pkg.fs.region import Region
from test_assets.builder import DEVICE_DEBUG, HIP
from tests.support import forge, oracle
from tests.support.device_code import assert_stripped, assert_stripped_code
from tests.support.stage import Stage, assert_runs_offloaded
from tests.support.tools import contents, kpack, patchelf, run

PROGRAM, DEBUG = "usr/bin/program", "usr/lib/debug/.kpack"
SPLIT, DROP = "--device-debug=split", "--device-debug=drop"


@pytest.fixture
def fat(build):
    return build.link([build.unit("one", ("gfx90a", "gfx1100"), DEVICE_DEBUG)])


@pytest.fixture
def code(fat):
    return oracle.fat_code(fat)[0]["gfx90a"]


def stripped(data):
    return stripping.strip_object(Region.of(data))


@pytest.mark.parametrize(
    "flags",
    [
        "-mcode-object-version=4",
        "-mcode-object-version=5 -gz -O0",
        "-mcode-object-version=6 -gdwarf-5 --offload-compress",
    ],
)
def test_it_keeps_what_llvm_objcopy_keeps(build, tmp_path, flags):
    fat = build.link([build.unit("one", ("gfx90a",), DEVICE_DEBUG, *flags.split())])
    original = oracle.fat_code(fat)[0]["gfx90a"]
    ours = stripped(original).region.read()
    assert_stripped(original, ours)
    assert stripped(ours).region.read() == ours
    for name, data in (("original", original), ("ours", ours)):
        (tmp_path / name).write_bytes(data)
    run("llvm-objcopy", "--strip-debug", "--discard-all", "original", "theirs", cwd=tmp_path)
    theirs = (tmp_path / "theirs").read_bytes()
    assert_stripped(original, theirs)
    assert not run("llvm-readelf", "--all", tmp_path / "ours").stderr
    assert len(ours) <= len(theirs) + 512


def test_local_constants_go_and_local_functions_stay(build):
    source = """
        extern "C" __attribute__((device, noinline)) void helper(int *p) { *p += 3; }
        extern "C" __attribute__((global)) void kernel(int *p) {
            __asm__(".set counter, 7");
            helper(p);
        }
    """
    alone = ["--offload-arch=gfx90a", "--offload-device-only", "--no-gpu-bundle-output"]
    code = build.compile(source, *HIP, *alone).read_bytes()

    def local_names(data):
        table = ELFFile(io.BytesIO(data)).get_section_by_name(".symtab")
        return [symbol.name for symbol in table.iter_symbols()][: table["sh_info"]]

    assert "counter" in local_names(code)
    assert local_names(stripped(code).region.read()) == ["", "helper"]
    assert_stripped(code, stripped(code).region.read())


@pytest.mark.parametrize(("compression", "flags"), [("zstd", []), ("none", ["--offload-compress"])])
def test_split_gives_stripped_code_or_the_very_bytes(stage, build, compression, flags):
    units = [
        build.unit("one", ("gfx90a:xnack-", "gfx1100", "gfx1030"), DEVICE_DEBUG, *flags),
        build.unit("two", ("gfx90a", "gfx11-generic"), DEVICE_DEBUG, *flags),
        build.unit("three", ("gfx900", "gfx1030")),
    ]
    fat = build.link(units)
    stage.add(fat)
    report = json.loads(
        stage.offload(SPLIT, "--compression", compression, "-d", stage.out, "--json").stdout
    )
    with_debug = ["gfx90a", "gfx1030", "gfx11-generic", "gfx1100"]
    assert [item["processor"] for item in report["debug_archives"]] == with_debug
    debug = [stage.out / f"{name}-debug" for name in with_debug]
    plain = [stage.out / name for name in (*with_debug, "gfx900")]
    assert set(stage.out.iterdir()) == {*debug, *plain}
    oracle.assert_same_code(fat, PROGRAM, stage.tree, *plain, *debug)
    assert_stripped_code(fat, PROGRAM, stage.tree, *plain)
    assert_runs_offloaded(build, stage.tree / PROGRAM)
    for trees, count in (([stage.out], 9), (plain, 5), (plain[1:] + debug, 8)):
        assert f"in {count} archives" in kpack("verify", stage.tree, *trees).stdout
    kpack("verify", "--complete", stage.tree, *plain)


def test_drop_and_keep(stage, fat):
    stage.add(fat)
    twin = Stage(stage.build, stage.folder / "twin")
    twin.add(fat)
    twin.succeeds()
    assert offload_tree(stage.tree, "pkg", device_debug="drop").debug_archives == ()
    assert_stripped_code(fat, PROGRAM, stage.tree)
    assert contents(stage.tree).keys() == contents(twin.tree).keys()
    assert len(read_kpack_ref_marker(stage.tree / PROGRAM)["kpack_search_paths"]) == 1


def test_progress_counts_code_once_although_it_goes_to_two_archives(stage, fat):
    twin = Stage(stage.build, stage.folder / "twin")
    said = []
    for own, options in ((stage, [SPLIT]), (twin, [])):
        own.add(fat)
        said.append(re.findall(r".* of device code$", own.offload(*options).stderr, re.MULTILINE))
    assert said[0] == said[1] != []


def test_without_dwarf_there_is_nothing_extra(stage):
    twin = Stage(stage.build, stage.folder / "twin")
    for own, options in ((stage, [SPLIT]), (twin, [])):
        own.add()
        assert "kept whole" not in own.succeeds(*options).stderr
    assert contents(stage.tree) == contents(twin.tree)


def test_generic_code_that_is_copied_brings_its_debug_information(stage, build):
    both = build.unit("one", ("gfx1100",)), build.unit("two", ("gfx11-generic",), DEVICE_DEBUG)
    stage.add(build.link(both))
    stage.offload(SPLIT)
    for path in stage.tree.rglob("*generic*"):
        path.unlink()
    oracle.assert_same_code(build.link(both), PROGRAM, stage.tree, gpus=["gfx1100"])


def header_of(code, name):
    elf = ELFFile(io.BytesIO(code))
    return elf["e_shoff"] + 64 * [section.name for section in elf.iter_sections()].index(name)


def patched(code, offset, layout, value):
    data = bytearray(code)
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda code: code + b"signature", "belong to no section"),
        (lambda code: patched(code, 16, "<H", 1), "not a linked file"),
        (lambda code: patched(code, header_of(code, ".comment") + 4, "<I", 4), "by their numbers"),
        (lambda code: patched(code, header_of(code, ".comment") + 8, "<Q", 2), "do not all come"),
        (lambda code: patched(code, header_of(code, ".symtab") + 4, "<I", 1), "one symbol table"),
        (lambda code: patched(code, header_of(code, ".debug_info") + 24, "<Q", 99), "overlap"),
        (lambda code: b"BC\xc0\xde" + code, "not an ELF file"),
    ],
)
def test_what_we_do_not_understand_is_kept_whole(stage, code, damage, words):
    stage.add(stage.forged(forge.bundle({"hipv4-amdgcn-amd-amdhsa--gfx90a": damage(code)})))
    assert re.search(f"program: 1 of .* kept whole.*{words}", stage.succeeds(SPLIT).stderr)
    assert not (stage.tree / DEBUG).exists()


@settings(max_examples=300)
@given(data=st.data())
def test_a_damaged_object_is_stripped_rightly_or_not_at_all(build, data):
    unit = build.unit(
        "one", ("gfx90a",), DEVICE_DEBUG, "--offload-device-only", "--no-gpu-bundle-output"
    )
    code = bytearray(unit.read_bytes())
    places = st.integers(0, 63) | st.integers(len(code) - 2200, len(code) - 1)
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3)):
        code[place] = value
    result = stripped(bytes(code)).region.read()
    assert result == code or (len(result) < len(code) and result[64:20000] == code[64:20000])


@pytest.mark.parametrize(
    "fault", ["loaded bytes", "global symbols", "its headers", "loaded sections"]
)
def test_a_wrong_strip_is_caught(stage, fat, monkeypatch, fault):
    def faulty(image):
        data = b"".join(piece.read() for piece in strip.without_debug(image))
        elf = ELFFile(io.BytesIO(data))
        text, symbols = (elf.get_section_by_name(name) for name in (".text", ".symtab"))
        offset = {
            "loaded bytes": text["sh_offset"],
            "global symbols": symbols["sh_offset"] + symbols["sh_size"] - 16,
            "its headers": 48,
            "loaded sections": header_of(data, ".text") + 16,
        }[fault]
        return [Region.of(patched(data, offset, "B", data[offset] ^ 1))]

    monkeypatch.setattr(stripping, "without_debug", faulty)
    stage.add(fat)
    stage.refuses(PROGRAM, "fails verification", fault, args=[DROP])


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("other build", "from another build"),
        ("other code", "does not match its digest"),
        ("fewer targets", "does not have the rows"),
        ("cut", "truncated"),
    ],
)
def test_verify_ties_a_debug_archive_to_its_stripped_one(stage, build, fat, fault, words):
    other = Stage(build, stage.folder / "other")
    other.add(build.link([build.unit("two", ("gfx90a", "gfx1100"), DEVICE_DEBUG)]))
    stage.add(fat)
    for own in (stage, other):
        own.offload(SPLIT)
    path = f"{DEBUG}/pkg_gfx90a.kpack.debug"
    archive, digests = stage.tree / path, oracle.Archive(stage.tree / path).table["code_digests"]
    if fault.startswith("other"):
        shutil.copy(other.tree / path, archive)
    if fault == "other code":
        forge.edit_toc(archive, lambda table: table.update(code_digests=digests))
    elif fault == "fewer targets":
        forge.edit_toc(archive, lambda table: table.update(gfx_arches=[]))
    elif fault == "cut":
        archive.write_bytes(archive.read_bytes()[:99])
    assert re.search(f"kpack.debug.*{words}", kpack("verify", stage.tree, status=1).stdout)


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize(
    "modes", ["split split", "split drop", "split keep", "keep split", "drop split"]
)
def test_a_second_run_keeps_what_the_first_did(stage, build, fat, modes, separate):
    later = build.link([build.unit("two", ("gfx90a:xnack+", "gfx1030"), DEVICE_DEBUG)])
    place = ["-d", stage.out] if separate else []
    added = list(zip((fat, later), ("bin/first", "bin/second"), modes.split()))
    for binary, path, mode in added:
        stage.add(binary, path)
        stage.offload("--device-debug", mode, *place)
    stage.leaves_alone(SPLIT, *place)
    roots = [stage.tree, *stage.out.glob("*")]
    kpack("verify", "--complete", *roots)
    for binary, path, mode in added:
        (assert_stripped_code if mode == "drop" else oracle.assert_same_code)(binary, path, *roots)
    for path in stage.folder.rglob("*.debug"):
        path.unlink()
    for binary, path, mode in added:
        (oracle.assert_same_code if mode == "keep" else assert_stripped_code)(binary, path, *roots)


def test_a_rebuilt_binary_leaves_no_stale_debug_archive(stage, fat):
    stage.add(fat)
    stage.offload(SPLIT)
    stage.add()
    stage.succeeds(SPLIT)
    assert not list(stage.tree.rglob("*.debug"))


def test_repair_keeps_the_path_to_the_debug_archives(stage, fat):
    program = stage.add(fat)
    stage.offload(SPLIT)
    run(patchelf("old"), "--set-rpath", "/x" * 3000, program)
    assert "repaired" in kpack("repair", program).stdout
    oracle.assert_same_code(fat, PROGRAM, stage.tree)


@pytest.mark.parametrize("form", ["fat", "split", "split, without debug archives", "drop"])
def test_shards(stage, build, form):
    def program(*targets):
        return build.link([build.unit("one", targets, DEVICE_DEBUG, "-cuid=one")])

    shard, whole = Stage(build, stage.folder / "shard"), program("gfx90a", "gfx1100")
    stage.add(program("gfx90a"))
    shard.add(whole)  # so both have gfx90a, and one may have it stripped
    if form != "fat":
        shard.offload("--device-debug", form.partition(",")[0])
    if "without" in form:
        shutil.rmtree(shard.tree / DEBUG)
    assert "shard" not in stage.offload(SPLIT, "--shard", shard.tree).stderr
    stage.leaves_alone(SPLIT, "--shard", shard.tree)
    kpack("verify", "--complete", stage.tree)
    has_both = form in ("fat", "split")
    oracle.assert_same_code(whole, PROGRAM, stage.tree, gpus=["gfx90a", "gfx1100"][: 1 + has_both])
    assert len(list((stage.tree / DEBUG).iterdir())) == 1 + has_both
    shutil.rmtree(stage.tree / DEBUG)
    assert_stripped_code(whole, PROGRAM, stage.tree)


def test_a_shards_debug_archive_must_hold_its_code(stage, build):
    def tree(name, level, target):
        own = Stage(build, stage.folder / name)
        own.add(build.link([build.unit("one", (target,), DEVICE_DEBUG, f"-O{level}")]))
        return own

    main, shard, other = tree("a", 1, "gfx90a"), tree("b", 1, "gfx1100"), tree("c", 0, "gfx1100")
    path = f"{DEBUG}/pkg_gfx1100.kpack.debug"
    for own in (shard, other):
        own.offload(SPLIT)
    digests = oracle.Archive(shard.tree / path).table["code_digests"]
    shutil.copy(other.tree / path, shard.tree / path)
    forge.edit_toc(shard.tree / path, lambda table: table.update(code_digests=digests))
    main.refuses("does not match its digest", args=[SPLIT, "--shard", shard.tree])


def test_scan_measures_it_and_foresees_the_saving(stage, fat, code):
    stage.add(fat)
    for gpu in ("gfx90a", "gfx1100"):
        stage.put(f"lib/hipblaslt/library/TensileLibrary_lazy_{gpu}.dat", bytes(30_000))
    (report,) = json.loads(kpack("scan", "--json", stage.tree).stdout)["files"]
    sections = ELFFile(io.BytesIO(code)).iter_sections()
    debug = sum(section["sh_size"] for section in sections if section.name.startswith(".debug"))
    assert [item["debug_size"] for item in report["objects"] if item["target"] == "gfx90a"] == [
        debug
    ]
    table = kpack("scan", stage.tree).stdout
    assert re.search(rf"gfx90a .* {debug / len(code):.0%} +#", table)

    def size(*roots):
        return sum(p.stat().st_size for root in roots for p in root.rglob("*") if p.is_file())

    before = size(stage.tree)
    stage.offload(SPLIT, "-d", stage.out)
    said = float(re.search(r"shed about:\n +gfx90a +(\S+) kB", table)[1]) * 1000
    assert said == pytest.approx(before - size(stage.tree, stage.out / "gfx90a"), rel=0.1)
