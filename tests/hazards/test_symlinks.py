"""Symlinks are never followed or changed."""

import os
import shutil

from tests.support import forge
from tests.support.tools import kpack, snapshot


def test_links_of_every_kind(stage, build):
    stage.add()
    outside = stage.folder / "outside"
    outside.mkdir()
    shutil.copy(build.link(), outside / "fat")
    links = {"near": "usr/bin/program", "dangling": "nowhere", "loop": "loop", "up": "."}
    links.update(file=str(outside / "fat"), folder=str(outside))
    for name, target in links.items():
        os.symlink(target, stage.tree / name)
    os.mkfifo(stage.tree / "fifo")
    before = snapshot(outside)
    stage.succeeds()
    assert {name: os.readlink(stage.tree / name) for name in links} == links
    assert snapshot(outside) == before


def test_archives_are_not_written_through_one(stage):
    stage.add()
    (stage.folder / "outside").mkdir()
    os.symlink("../outside", stage.tree / ".kpack")
    stage.refuses("symlink")
    assert not os.listdir(stage.folder / "outside")


def test_repair_does_not_follow_one(stage, build):
    path = stage.put("tool", build.link(()))
    forge.Tamperer(path).save()
    os.symlink("tool", stage.tree / "link")
    before = snapshot(stage.tree)
    assert "not followed" in kpack("repair", stage.tree / "link").stderr
    assert snapshot(stage.tree) == before
    assert "repaired" in kpack("repair", stage.tree / "link", path).stdout
