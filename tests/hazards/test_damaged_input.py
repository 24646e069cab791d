"""After an error, the tree is as it was, the good binaries included."""

import pytest

from tests.support import forge


@pytest.fixture(autouse=True)
def a_good_binary(stage):
    stage.add(path="a-good-one")


@pytest.mark.parametrize("keep", [20, 100, 20_000, -1])
def test_truncated_elf(stage, build, keep):
    stage.put("bad", build.link().read_bytes()[:keep])
    stage.refuses("bad: truncated", args=["-d", stage.out])


@pytest.mark.parametrize(
    ("bundle", "words"),
    [
        (forge.sample(1)[:-100], "truncated"),
        (forge.sample(1)[:60], "truncated"),
        (forge.ccob(forge.sample(1))[:-10], "truncated"),
        (forge.ccob(forge.sample(1), 1, "zlib")[:-10], "truncated"),
        (forge.ccob(forge.sample(1), 1, "zstd")[:-10], "truncated"),
        (forge.ccob(forge.sample(1), digest=b"12345678"), "does not match its hash"),
        (forge.ccob(forge.sample(1), raw_size=9000), "should expand to 9000"),
        (b"CCOB\x09\0\1\0" + bytes(40), "version 9"),
    ],
    ids=range(8),
)
def test_damaged_bundle(stage, bundle, words):
    stage.add(stage.forged(bundle), "bad")
    stage.refuses("bad: ", words, args=["-d", stage.out])


def test_our_own_faults_are_caught_before_anything_is_replaced(stage, monkeypatch):
    from kpack_pkg.formats import compression

    compress = compression.compress_zstd
    monkeypatch.setattr(
        compression,
        "compress_zstd",
        lambda chunks, *rest: compress((c[::-1] for c in chunks), *rest),
    )
    stage.refuses("fails verification", "reads back differently")
