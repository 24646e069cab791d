"""Which loose kernel files go to which processor."""

import os
import re

import pytest

from kpack_pkg.device_code.loose_files import LooseRules, find_loose
from tests.support.tools import contents

ROCBLAS = "usr/lib/rocblas/4.4/library/"


@pytest.mark.parametrize(
    ("path", "processor"),
    [
        (ROCBLAS + "Kernels.so-000-gfx90a-xnack+.hsaco", "gfx90a"),
        (ROCBLAS + "TensileLibrary_lazy_gfx1030.dat", "gfx1030"),
        (ROCBLAS + "TensileLibrary_Type_HH_fallback_gfx90a-xnack-.hsaco", "gfx90a"),
        (ROCBLAS + "TensileLibrary_lazy_gfx11-generic.dat", "gfx11-generic"),
        (ROCBLAS + "TensileLibrary_gfx10-3-generic.co", "gfx10-3-generic"),
        (ROCBLAS + "TensileLibrary_Type_HH_fallback.dat", None),
        (ROCBLAS + "for_gfx90a_and_gfx942.dat", None),
        (ROCBLAS + "gfx90a/TensileLibrary_fallback.dat", "gfx90a"),
        ("lib/hipblaslt/library/Lite_gfx1250_Mapping.dat.zlib", "gfx1250"),
        ("lib/hipsparselt/library/Kernels.so-000-gfx1250-strict.hsaco", "gfx1250-strict"),
        (ROCBLAS + "gfx90a/TensileManifest.txt", "gfx90a"),
        (ROCBLAS + "TensileLibrary_gfx90a.yaml", "gfx90a"),
        (ROCBLAS + "notes_gfx90a.txt", None),
        (ROCBLAS + "gfx90a/kernel.s", None),
        (ROCBLAS + "gfx90a/Kernels-amdgcnspirv.hsaco", None),
        (ROCBLAS + "tuning/gfx90a.dat", None),
        ("work/rocblas/library/src/blas2/gemv_gfx942.cpp", None),
        ("work/hipblaslt/library/src/Logic/gfx942/Equality/aquavanjaram_Cijk.yaml", None),
        ("share/miopen/db/gfx908.tn.model", None),
        ("share/miopen/db/gfx908_metadata.tn.model", None),
        ("share/miopen/db/gfx908_ConvAsm1x1U_encoder.ktn.model", "gfx908"),
        ("share/miopen/db/gfx942_metadata.tn.model", "gfx942"),
        ("share/miopen/db/gfx942.kdb.bz2", None),
        ("share/miopen/db/gfx942_tuning.log", None),
        ("lib/aotriton.images/amd-gfx942/notes.txt", None),
        ("lib/plugins/engines/arch_content/asm/gfx950/codegen.py", None),
        ("share/miopen/db/gfx1030_36.db.txt", "gfx1030"),
        ("share/miopen/db/gfx90878.HIP.fdb.txt", "gfx908"),
        ("share/miopen/db/gfx90a6e.kdb", "gfx90a"),
        ("share/miopen/db/gfx942130.db.txt", "gfx942"),
        ("lib/aotriton.images/amd-gfx942/flash/attn.aks2", "gfx942"),
        ("lib/aotriton.images/amd-gfx11xx/flash/attn_gfx1100.aks2", None),
        ("lib/aotriton.images/amd-gfx120x/flash/attn.aks2", None),
        ("lib/hipblaslt/library/gfx1250v0/Mapping.dat", "gfx1250"),
        ("lib/hipblaslt/library/TensileLibrary_lazy_gfx1250v0.dat", "gfx1250"),
        ("lib/libMIOpenCKGroupedConv_gfx942.so", "gfx942"),
        ("lib/libMIOpenCKGroupedConv_gfx942.so.1.0", "gfx942"),
        ("lib/libMIOpenCKGroupedConv.so", None),
        ("lib/plugins/engines/arch_content/asm/gfx950/fmha/k.co", "gfx950"),
        ("lib/plugins/engines/arch_content/asm/list_gfx950.csv", None),
        ("usr/share/doc/rocblas/gfx90a.md", None),
        ("usr/lib/notrocblas/library/gfx90a.dat", None),
    ],
)
def test_known_libraries(path, processor):
    assert LooseRules().processor(path) == processor
    assert LooseRules(defaults=False).processor(path) is None


@pytest.mark.parametrize("pattern", ["/opt/x", "opt/x/", "./opt/*/k_*.bin", "*.bin", "x"])
def test_a_pattern_as_it_may_be_typed(pattern):
    rules = LooseRules([pattern])
    assert rules.processor("opt/x/k_gfx1200.bin") == "gfx1200"
    assert rules.processor("opt/x/k_shared.bin") is rules.processor("opt/y/k_gfx1200.txt") is None


@pytest.mark.parametrize("other_device", [False, True])
def test_files_move_whole_and_links_follow(stage, monkeypatch, other_device):
    own = stage.put(ROCBLAS + "gfx90a/deep/a.co", b"a")
    own.chmod(0o440)
    os.link(own, own.with_name("twin.co"))
    stage.put(ROCBLAS + "b_gfx1030.dat", b"b")
    stage.put(ROCBLAS + "fallback.dat", b"c")
    links = {
        ROCBLAS + "b_gfx1031.dat": "b_gfx1030.dat",
        ROCBLAS + "chain_gfx1030": "/" + ROCBLAS + "b_gfx1031.dat",
        ROCBLAS + "gfx90a:xnack-": "gfx90a",
        ROCBLAS + "c_gfx1100.dat": "fallback.dat",
        ROCBLAS + "dangling_gfx1100": "nowhere",
        "usr/lib/rocblas/library": "4.4/library",
    }
    for path, target in links.items():
        os.symlink(target, stage.tree / path)
    stage.leaves_alone()
    stage.leaves_alone("-d", stage.out, "--no-loose-files")
    before = contents(stage.tree)
    if other_device:
        link = os.link

        def local_link(source, target, **options):
            if ("/out/" in source) != ("/out/" in target):
                raise OSError(18, "Invalid cross-device link")
            link(source, target, **options)

        monkeypatch.setattr(os, "link", local_link)
    stage.offload("-d", stage.out)
    after = {root.name: contents(root) for root in (stage.tree, *stage.out.iterdir())}
    owners = {}
    for name, files in after.items():
        for path, entry in files.items():
            if entry[0] is not False:
                assert entry == before[path] and path not in owners
                owners[path] = name
    assert {os.path.basename(path): name for path, name in owners.items()} == {
        **dict.fromkeys(["a.co", "twin.co", "gfx90a:xnack-"], "gfx90a"),
        **dict.fromkeys(["b_gfx1030.dat", "b_gfx1031.dat", "chain_gfx1030"], "gfx1030"),
        **dict.fromkeys(["fallback.dat", "c_gfx1100.dat", "dangling_gfx1100", "library"], "tree"),
    }
    assert (stage.out / "gfx90a" / ROCBLAS / "gfx90a/deep/a.co").stat().st_nlink == 2
    assert not (stage.tree / ROCBLAS / "gfx90a").exists()


def test_both_names_of_one_chip_share_their_files(stage):
    paths = [f"{ROCBLAS}{name}/a.dat" for name in ("gfx1250", "gfx1250-strict", "gfx1250-b0-a0")]
    for path in paths:
        stage.put(path, b"a")
    stage.offload("-d", stage.out)
    assert all((stage.out / "gfx1250" / path).exists() for path in paths)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("-Xmistyped", "exclude 'mistyped' matches no file"),
        ("-Xusr/", "exclude 'usr/' matches every file with device code"),
        ("--loose-pattern=opt", "pattern 'opt' matches no file"),
        ("--loose-pattern=*.txt", "pattern '*.txt' moves nothing"),
        ("--loose-pattern=*", "pattern '*' matches every file"),
        ("-Xnotes", None),
        ("--loose-pattern=*.bin", None),
    ],
)
def test_patterns_that_match_nothing_or_everything(stage, option, words):
    stage.put(ROCBLAS + "a_gfx900.dat", b"a")
    stage.put("usr/share/notes.txt", b"a")
    stage.put("usr/share/b_gfx900.bin", b"a")
    said = stage.offload("-d", stage.out, option).stderr
    assert words in said if words else not said


def found(files, links, excluded=()):
    return find_loose(LooseRules(), files, list(links), links.get, lambda p: p not in excluded)


def test_an_excluded_file_stays_with_its_links():
    kept, moved = ROCBLAS + "a_gfx900.dat", ROCBLAS + "b_gfx900.dat"
    assert found([kept, moved], {ROCBLAS + "link": "a_gfx900.dat"}, [kept]).owners == {
        moved: "gfx900"
    }


def test_a_link_to_a_shared_folder_stays_though_one_processor_fills_it():
    file = ROCBLAS + "a_gfx900.dat"
    assert found([file], {"usr/lib/rocblas/library": "4.4/library"}).owners == {file: "gfx900"}


def test_a_link_that_any_gpu_may_open_keeps_a_whole_set_in_the_host():
    files = [ROCBLAS + name for name in ("a_gfx900.dat", "b_gfx900.co", "a_gfx906.dat")]
    assert found(files, {ROCBLAS + "default.dat": "a_gfx900.dat"}).owners == {files[2]: "gfx906"}


def test_a_link_under_another_processors_name_is_a_loan():
    file, link = ROCBLAS + "a_gfx1030.dat", ROCBLAS + "a_gfx1031.dat"
    links = dict.fromkeys([link, ROCBLAS + "b_gfx1030.dat"], "a_gfx1030.dat")
    assert found([file], links).cross_links == {(link, "gfx1031", file)}


@pytest.mark.parametrize(
    ("binary", "files", "lacking"),
    [
        ("librocblas.so.4", ["rocblas/library/a_gfx1100.dat"], "gfx90a"),
        ("libwork.so", ["hipblaslt/library/gfx942/a.co"], "gfx90a, gfx1100"),
        (
            "libwork.so",
            ["rocblas/library/a_gfx90a.dat", "rocblas/library/a_gfx11-generic.dat"],
            None,
        ),
        (
            "libaotriton_v2.so",
            ["aotriton.images/amd-gfx90a/a.aks2", "aotriton.images/amd-gfx11xx/a.aks2"],
            None,
        ),
        ("libMIOpen.so", ["miopen/db/gfx908.kdb"], None),
    ],
)
def test_a_gpu_with_code_and_no_loose_files_is_named(stage, build, binary, files, lacking):
    stage.add(build.link(None, "lib"), f"lib/{binary}")
    for path in files:
        stage.put(f"lib/{path}", b"kernels")
    said = stage.offload("-d", stage.out).stderr
    assert re.findall(r"has code for (.*), but .* only for other GPUs", said) == (
        [lacking] if lacking else []
    )
