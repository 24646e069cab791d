"""Any file name works, or gets an error that says why not."""

import os

from tests.support import forge, oracle
from tests.support.tools import KPACK, kpack, run

NAMES = ["with space", "a#1", "a", "100%{x}", "new\nline", "écran", "-rf", "e\x1b[2J", "[*?]"]


def test_names_are_only_text(stage, build):
    for number, name in enumerate(NAMES):
        stage.add(stage.forged(forge.sample(number, "gfx90a")), f"{name}.d/{name}")
    stage.put(os.fsdecode(b"not fat \xff"), build.link(()))
    said = stage.succeeds().output + kpack("list", stage.archive("gfx90a")).stdout
    assert "\x1b" not in said and "new\\nline" in said
    kpack("extract", stage.archive("gfx90a"), "a#1.d/a#1", "gfx90a", "-o", stage.folder / "code")
    assert (stage.folder / "code").read_bytes() == forge.payload((1, "gfx90a"))


def test_bytes_that_are_not_utf8(stage):
    stage.add(path=os.fsdecode(b"caf\xe9"))
    stage.refuses("caf\\xe9", "not valid UTF-8")


def test_an_ascii_locale_gives_the_same_key(stage):
    stage.add(path="écran")
    run(*KPACK, "offload", stage.tree, "--name", "pkg", env={"LC_ALL": "C"})
    stage.check()
    assert list(oracle.Archive(stage.archive("gfx90a")).table["toc"]) == ["écran#0"]
