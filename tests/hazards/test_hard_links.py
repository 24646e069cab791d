"""One inode under several names."""

import os

from tests.support import oracle


def test_linked_stored_once_and_found_from_each_folder(stage):
    first = stage.add(path="bin/a")
    others = [stage.tree / "usr/libexec/deep/b", stage.tree / "bin/c"]
    others[0].parent.mkdir(parents=True)
    for other in others:
        os.link(first, other)
    stage.succeeds()
    assert first.stat().st_nlink == 3 and all(first.samefile(other) for other in others)
    assert list(oracle.Archive(stage.archive("gfx90a")).table["toc"]) == ["bin/a#0"]
    oracle.assert_same_code(stage.originals["bin/a"][0], "usr/libexec/deep/b", stage.tree)


def test_a_link_outside_the_tree_keeps_the_fat_file(stage, build):
    os.link(stage.add(), stage.folder / "in-the-build-folder")
    stage.succeeds()
    assert (stage.folder / "in-the-build-folder").read_bytes() == build.link().read_bytes()


def test_an_excluded_link_keeps_them_all_fat(stage):
    os.link(stage.add(), stage.tree / "spare")
    assert "hard link to an excluded file" in stage.leaves_alone("-X", "spare").stderr
