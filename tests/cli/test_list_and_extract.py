"""kpack-pkg list and extract, on archives that another tool wrote."""

import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import forge
from tests.support.tools import KPACK, kpack, run

TOC = {
    "lib/liba.so#0": {"gfx1100": b"a0", "gfx1101": b"a0 other"},
    "lib/liba.so#1": {"gfx1100": b"a1"},
    "bin/one#0": {"gfx1100": b"one"},
    "bin/bare": {"gfx1100": b"bare"},
}


@pytest.fixture(params=["none", "zstd-per-kernel"])
def archive(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.kpack").write_bytes(forge.archive(TOC, request.param))
    return "a.kpack"


def test_list_reads_no_payload(archive):
    forge.overwrite(archive, 64, b"\xff" * 19)
    text = kpack("list", archive).stdout
    assert text.startswith("Group: other\nFamily: gfx110X\n") and "Binaries: 3\n" in text
    assert re.search(r"^lib/liba.so#0 +gfx1101 +8$", text, re.M)
    summary = kpack("list", "-s", archive).stdout
    assert "Total kernels: 5\nTotal size: 19 bytes" in summary and "liba" not in summary
    report = json.loads(kpack("list", "--json", archive).stdout)
    assert report["kernels"][0] == {"key": "bin/bare", "target": "gfx1100", "ordinal": 4, "size": 4}


@pytest.mark.parametrize(
    ("name", "data"), [("./lib/liba.so#1", b"a1"), ("./bin/one", b"one"), ("bin/bare", b"bare")]
)
def test_extract(archive, name, data):
    kpack("extract", archive, name, "gfx1100", "-o", "new/folder/code")
    assert Path("new/folder/code").read_bytes() == data
    assert run(*KPACK, "extract", archive, name, "gfx1100", "-o-").stdout == data.decode()


@pytest.mark.parametrize(
    ("name", "target", "listed"),
    [
        ("lib/liba.so", "gfx1100", ["lib/liba.so#0", "lib/liba.so#1"]),
        ("lib/liba.so#0", "gfx90a", ["gfx1100", "gfx1101"]),
        ("nothing", "gfx1100", sorted(TOC)),
    ],
)
def test_a_miss_lists_what_is_there(archive, name, target, listed):
    said = kpack("extract", archive, name, target, "-o", "code", status=1).stderr
    assert [line.strip() for line in said.splitlines()[1:]] == listed
    assert os.listdir() == [archive]


def test_all_with_settings_from_the_environment(archive, monkeypatch):
    monkeypatch.setenv("KPACK_OUTPUT_PATH", "{env:WHERE}/{arch}")
    monkeypatch.setenv("KPACK_OUTPUT_NAME", "{name}-{index}-{pid}{{}}")
    monkeypatch.setenv("WHERE", "out")
    kpack("extract", archive, "--all", "--target", "gfx1101")
    assert [str(path) for path in Path("out").glob("*/*")] == [
        f"out/gfx1101/liba.so-0-{os.getpid()}{{}}"
    ]
    kpack("extract", archive, "--all", "-d", "flags", "-o", "{name}.{index}.{arch}")
    written = sorted(path.read_bytes() for path in Path("flags").iterdir())
    assert written == sorted(data for row in TOC.values() for data in row.values())


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (["-o", "{what}"], 2),
        (["-d", "{env:NOT_SET_ANYWHERE}"], 2),
        (["-o{"], 2),
        (["gfx90a"], 2),
        (["-o", "same"], 1),
    ],
)
def test_wrong_output_settings_write_nothing(archive, args, status):
    kpack("extract", archive, "--all", *args, status=status)
    assert os.listdir() == [archive]


def test_neither_the_archive_nor_a_symlink_is_overwritten(archive):
    os.symlink("elsewhere", "link")
    kpack("extract", archive, "bin/one", "gfx1100", "-o", "link", status=1)
    assert os.path.islink("link") and not os.path.exists("elsewhere")
    kpack("extract", archive, "bin/one", "gfx1100", "-o", archive, status=1)
    kpack("list", archive)


NAMES = st.text("./\\a\0\n{}", max_size=8)


@given(toc=st.dictionaries(NAMES, st.dictionaries(NAMES, st.just(b"x"), min_size=1), min_size=1))
def test_keys_cannot_leave_the_folder(tmp_path_factory, toc):
    top = tmp_path_factory.mktemp("keys")
    (top / "a").write_bytes(forge.archive(toc))
    inner = top / "one/two/three"
    kpack("extract", top / "a", "--all", "-d", inner, "-o", "{name}/{arch}", status=None)
    assert all(inner in path.parents for path in top.glob("*/**/*") if path.is_file())
    assert set(os.listdir(top)) <= {"a", "one"}


def test_not_an_archive(tmp_path):
    (tmp_path / "text").write_text("words")
    assert "not a kpack archive" in kpack("list", tmp_path / "text", status=1).stderr
