"""Magic strings inside a code object start nothing."""

from tests.support import forge


def test_bundles_are_walked_by_size(stage):
    decoys = forge.sample("decoy", "gfx908") + forge.ccob(forge.sample("decoy")) + b"FPIH\1\0\0\0"
    tricky = forge.bundle({"gfx90a": decoys, "gfx1100": bytes(4096) + decoys + bytes(100)}, 4096)
    stage.add(stage.forged(tricky, forge.ccob(tricky, 1, "zlib"), forge.sample(2)))
    stage.succeeds()
    assert not stage.archive("gfx908").exists()
