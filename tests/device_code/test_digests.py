"""A binary knows its code."""

import hashlib
import json
import shutil

import pytest
from hypothesis import given, settings

from kpack_pkg import ElfSurgery, add_kpack_ref_section, rewrite_hipfatbin_magic
from kpack_pkg.device_code.digests import code_digest
from kpack_pkg.device_code.routing import route
from kpack_pkg.formats.archive import Blob, Row, row_checksum
from kpack_pkg.gpu.choice import best_match
from kpack_pkg.gpu.targets import Target
from tests.device_code.test_routing import MIXES
from tests.support import forge, oracle
from tests.support.stage import Stage
from tests.support.tools import ROOT, kpack

VECTORS = ROOT / "test_assets/vectors"


def split(stage, *seeds, scheme="zstd"):
    stage.add(stage.forged(*map(forge.sample, seeds)), "program")
    stage.offload("--compression", scheme)
    return stage


def assert_all_see(stage, words):
    assert words in kpack("verify", stage.tree, status=1).stdout
    assert words in kpack("scan", stage.tree, status=1).stdout
    stage.add(path="later")
    stage.refuses("install the tree afresh")


def test_the_marker_and_the_archive_record_the_documented_digest(stage):
    marker = oracle.read_marker(oracle.wrappers(split(stage, 1, 2).tree / "program")[0])
    assert list(marker["code_digests"]) == ["gfx90a", "gfx1100"]
    for name, digest in marker["code_digests"].items():
        hashes = [hashlib.sha256(forge.payload((seed, name))).hexdigest() for seed in (1, 2)]
        assert (
            digest == hashlib.sha256(f"0  {hashes[0]}\n1  {hashes[1]}\n".encode()).hexdigest()[:32]
        )
        assert oracle.Archive(stage.archive(name)).table["code_digests"] == {"program": digest}


@pytest.mark.parametrize("seeds", [(1, 3), (2, 1), (1,), (1, 2, 3)], ids=str)
def test_another_builds_archive(stage, build, seeds):
    other = split(Stage(build, stage.folder / "other"), *seeds)
    shutil.copy(other.archive("gfx90a"), split(stage, 1, 2).archive("gfx90a"))
    assert_all_see(stage, "pkg_gfx90a.kpack: it is from another build")


def test_another_builds_archive_for_a_further_processor(stage, build):
    other = Stage(build, stage.folder / "other")
    other.add(other.forged(forge.sample(9, "gfx900")), "program")
    other.offload()
    shutil.copy(other.archive("gfx900"), split(stage, 1).archive("gfx900"))
    assert_all_see(stage, "pkg_gfx900.kpack: it is from another build")


def swap(toc):
    toc["program#0"], toc["program#1"] = toc["program#1"], toc["program#0"]


@pytest.mark.parametrize("scheme", ["zstd", "none"])
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (swap, "do not match their checksum"),
        (lambda toc: toc["program#0"]["gfx90a"].update(ordinal=1), "damaged"),
        (lambda toc: toc["program#0"]["gfx90a"].update(ordinal=7), "damaged"),
        (lambda toc: toc.pop("program#1"), "damaged"),
        (lambda toc: toc.update({"program#2": toc["program#0"]}), "has no wrapper"),
        (lambda toc: toc.update({"stranger#0": toc["program#0"]}), "rows for stranger"),
    ],
    ids=["swapped", "ordinal", "far ordinal", "missing", "surplus", "stranger"],
)
def test_a_changed_table(stage, scheme, edit, words):
    forge.edit_toc(split(stage, 1, 2, scheme=scheme).archive("gfx90a"), lambda t: edit(t["toc"]))
    assert_all_see(stage, words)


def test_other_code_under_true_checksums(stage, build):
    """Only hashing the code can tell."""
    ours, theirs = split(stage, 1), split(Stage(build, stage.folder / "other"), 2)
    digests = oracle.Archive(ours.archive("gfx90a")).table["code_digests"]
    shutil.copy(theirs.archive("gfx90a"), ours.archive("gfx90a"))
    forge.edit_toc(ours.archive("gfx90a"), lambda table: table.update(code_digests=digests))
    assert "does not match its digest" in kpack("verify", stage.tree, status=1).stdout
    stage.add(path="later")
    stage.refuses("program: the code that its archives hold is not")


def test_an_absent_processor_is_legal_unless_complete(stage):
    stage.add(stage.forged(forge.sample(1), forge.sample(2, "gfx90a")))
    stage.succeeds()
    kpack("verify", "--complete", stage.tree)
    stage.archive("gfx90a").unlink()
    assert "absent, which is legal: the code for gfx90a" in kpack("verify", stage.tree).stdout
    assert "built for gfx90a" in kpack("verify", "--complete", stage.tree, status=1).stdout
    assert "also built for gfx90a" in kpack("scan", stage.tree).stdout
    assert "archives for gfx90a are not here" in stage.leaves_alone().stderr
    stage.add(path="later")
    stage.refuses("archives for gfx90a are not here")


def test_an_excluded_binary_keeps_its_code(stage):
    path = stage.add()
    stage.offload()
    path.rename(path.with_name("older"))
    stage.add(stage.forged(forge.sample(1)))
    stage.refuses("usr/bin/older", "would get the code", args=["-Xolder"])


def test_every_command_gives_one_answer_on_a_marked_fat_binary(stage, build):
    surgery = ElfSurgery.load(build.link())
    add_kpack_ref_section(surgery, ["x_@GFXARCH@.kpack"], "x")
    surgery.save(stage.add())
    assert "not offloaded" in kpack("scan", stage.tree).stdout
    assert "still a fat binary" in kpack("verify", stage.tree).stderr
    stage.succeeds()
    rewrite_hipfatbin_magic(surgery)
    surgery.save(stage.add())
    for verb in ("scan", "verify"):
        assert "rule 5" in kpack(verb, stage.tree, status=1).stdout
    stage.refuses("rule 5")


@settings(max_examples=300)
@given(own=MIXES, joined=MIXES)
def test_a_digest_does_not_change_when_other_binaries_join(own, joined):
    def digests(binaries):
        code = {
            f"{name}#{n}": {Target.parse(t): f"{name} {n} {t}" for t in mix}
            for name, mixes in binaries.items()
            for n, mix in enumerate(mixes)
        }
        found = {}
        for processor, table in route(code).items():
            rows = [
                (key, t, o) for key, row in table.items() for t, o in row.items() if "own" in key
            ]
            kernels = [Row(key, str(t), n, 0) for n, (key, t, _) in enumerate(rows)]
            if rows:
                found[processor] = code_digest(
                    kernels, dict(enumerate(o.encode() for *_, o in rows))
                )
        return found

    alone = digests({"own": own})
    for processor, digest in digests({"own": own, "other": joined}).items():
        assert digest == alone[processor if processor in alone else oracle.GENERIC[processor]]


def test_the_vectors_that_the_bridge_shares():
    for case in json.loads((VECTORS / "choices.json").read_text()):
        code = set(map(Target.parse, case["code"]))
        for gpu, wanted in case["gets"].items():
            assert best_match(Target.parse(gpu), code) == (wanted and Target.parse(wanted)), gpu
    for case in json.loads((VECTORS / "row_checksums.json").read_text()):
        rows = [row for row in case["rows"] if row["key"].rpartition("#")[0] == case["kernel_name"]]
        kernels = [Row(r["key"], r["target"], n, r["original_size"]) for n, r in enumerate(rows)]
        blobs = [Blob(row["offset"], row["stored"]) for row in rows]
        assert row_checksum(kernels, blobs) == case["checksum"], case["about"]


def test_an_archive_of_a_build_without_this_binary(stage, build):
    other = Stage(build, stage.folder / "other")
    other.add(other.forged(forge.sample(9)), "stranger")
    other.offload()
    shutil.copy(other.archive("gfx90a"), split(stage, 1).archive("gfx90a"))
    assert_all_see(stage, "pkg_gfx90a.kpack: it is from another build")
