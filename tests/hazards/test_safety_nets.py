"""Each check that stands between a fault of ours and exit status 0 sees that fault."""

import os

import pytest

from kpack_pkg.device_code import packer
from kpack_pkg.elf import emit, libraries, rewrite
from kpack_pkg.elf.headers import Codec
from kpack_pkg.formats import archive_writer, compression
from kpack_pkg.hip import bridge
from kpack_pkg.hip import rewrite as hip_rewrite
from kpack_pkg.split import job
from tests.support import forge
from tests.support.hip import real_runtime
from tests.support.tools import snapshot


def before(monkeypatch, owner, name, action):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: (action(*a), original(*a, **k))[1])


def test_a_wrong_byte_in_the_rewritten_binary(stage, monkeypatch):
    def faulty(image, edits, layout, fd):
        emit.emit(image, edits, layout, fd)
        os.pwrite(fd, b"\xcc\xcc", image.find(".text").header.sh_offset)

    monkeypatch.setattr(rewrite, "emit", faulty)
    stage.add()
    stage.refuses("fails verification", "'.text' has other contents")


def test_a_fault_that_our_reader_and_our_writer_share(stage, monkeypatch):
    """Both flip a bit of p_flags, so only the reading by pyelftools sees the real one."""
    read, write = Codec.segments, Codec.pack_segment

    def flipped(segment):
        return segment._replace(p_flags=segment.p_flags ^ 4)

    monkeypatch.setattr(Codec, "pack_segment", lambda self, s: write(self, flipped(s)))
    monkeypatch.setattr(
        Codec,
        "segments",
        lambda self, data: (s if s.p_flags & 4 else flipped(s) for s in read(self, data)),
    )
    stage.add()
    stage.refuses("fails verification", "is not mapped as it was")


@pytest.mark.parametrize("field", ["address", "data"])
def test_the_wrong_edits(stage, monkeypatch, field):
    edits = hip_rewrite._offloading

    def without_magic(*args):
        for edit in edits(*args):
            if getattr(edit, "data", None) != b"HIPK":
                yield edit
            elif field == "data":
                yield edit._replace(data=b"FPIH")

    monkeypatch.setattr(hip_rewrite, "_offloading", without_magic)
    stage.add()
    stage.refuses("fails verification", "rule 5")


@pytest.mark.parametrize(("kind", "words"), [("Patch", "no bridge"), ("Retag", "no longer links")])
def test_a_bridge_that_is_half_attached(stage, monkeypatch, kind, words):
    edits = bridge.attach_bridge
    monkeypatch.setattr(
        bridge, "attach_bridge", lambda image: (e for e in edits(image) if type(e).__name__ != kind)
    )
    stage.add()
    stage.refuses("fails verification", words, args=["--bridge"])


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table["gfx_arches"].pop(),
        lambda table: table["toc"].popitem(),
        lambda table: table["code_digests"].update({"usr/bin/program": "0" * 32}),
        lambda table: table["row_checksums"].update({"usr/bin/program": 1}),
    ],
    ids=["targets", "rows", "digest", "checksum"],
)
def test_a_wrong_table_in_an_archive(stage, monkeypatch, edit):
    before(monkeypatch, archive_writer, "pack", edit)
    stage.add()
    stage.refuses("pkg_gfx90a.kpack", "its table is not the planned one")


def test_a_wrong_checksum_in_the_table(stage, monkeypatch):
    before(monkeypatch, archive_writer, "pack", lambda table: table["blobs"][0].update(crc32=1))
    stage.add()
    stage.refuses("its table is not the planned one", args=["--compression=none"])


def test_wrong_code_from_a_compressed_bundle(stage, monkeypatch):
    compress = compression.compress_zstd
    monkeypatch.setattr(
        compression,
        "compress_zstd",
        lambda chunks, *rest: compress((c[::-1] for c in chunks), *rest),
    )
    stage.add(stage.forged(forge.ccob(forge.sample(1))))
    stage.refuses("reads back differently")


def test_a_binary_that_changes_during_the_run(stage, monkeypatch):
    path = stage.add()
    before(monkeypatch, job, "write_archives", lambda *_: os.utime(path, (1, 1)))
    assert "another program changed it during the run" in stage.offload(status=1).stderr
    assert sorted(snapshot(stage.tree)) == [".", "usr", "usr/bin", "usr/bin/program"]


def test_an_archive_that_appears_during_the_run(stage, monkeypatch):
    theirs = forge.archive({"theirs#0": {"gfx900": b"code"}})
    before(
        monkeypatch,
        packer._Packer,
        "verify",
        lambda *_: stage.put(".kpack/pkg_gfx900.kpack", theirs),
    )
    stage.add()
    assert "another program changed the archives" in stage.offload(status=1).stderr
    assert os.listdir(stage.tree / ".kpack") == ["pkg_gfx900.kpack"]


@pytest.mark.parametrize("place", ["configured", "included", "default"])
def test_the_guard_searches_the_systems_folders(stage, build, monkeypatch, place):
    folder, config = build.runtime().parent, stage.folder / "ld.so.conf"
    config.write_text(f"{folder} # here\n" if place == "configured" else "include more/*.conf\n")
    if place == "included":
        (stage.folder / "more").mkdir()
        (stage.folder / "more/a.conf").write_text(f"include {config}\n{folder}\n")
    monkeypatch.setattr(libraries, "LOADER_CONFIG", str(config))
    monkeypatch.setattr(libraries, "DEFAULT_FOLDERS", (str(folder),) * (place == "default"))
    stage.add()
    assert f"{build.runtime()}, which cannot load" in stage.offload().stderr


def test_the_guard_finds_debians_own_runtime(stage, build):
    lenient = "-Wl,--allow-shlib-undefined"
    stage.put("lib.so", build.link([build.unit(), real_runtime().library], "lib", "bfd", lenient))
    assert f"x86_64-linux-gnu/{real_runtime().library.name}, which cannot" in stage.offload().stderr
