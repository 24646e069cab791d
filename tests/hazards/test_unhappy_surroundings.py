"""Whatever fails around a run, exit status 1 means that nothing changed."""

import struct
import threading
import tracemalloc

import pytest

from kpack_pkg.base import limits
from kpack_pkg.cli import list as list_verb
from kpack_pkg.device_code import loader
from tests.support import forge
from tests.support.tools import KPACK, kpack, run


@pytest.mark.parametrize(
    "redirection", [">&-", "2>&-", ">/dev/full", "2>/dev/full", "<&- >&- 2>&-"]
)
def test_streams_that_cannot_be_written(stage, redirection):
    stage.add()
    done = run("sh", "-c", f'"$@" {redirection}', "-", *KPACK, "offload", stage.tree, "--name=pkg")
    assert ("report was lost" in done.stderr) == (redirection == ">/dev/full")
    stage.check()


def test_a_report_that_is_all_there_is(stage):
    done = run("sh", "-c", '"$@" >/dev/full', "-", *KPACK, "scan", stage.add(), status=1)
    assert done.stderr == "kpack-pkg: error: No space left on device\n"


def test_no_threads(stage, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    stage.add()
    stage.refuses("cannot start a thread", args=["-j2"])
    stage.offload("-j1")


def test_a_name_that_is_too_long(stage):
    stage.add()
    stage.refuses("too long", args=["--name", "n" * 250])
    stage.succeeds()


def test_a_fault_of_ours_is_one_line(monkeypatch):
    monkeypatch.delenv("KPACK_TRACEBACK")
    monkeypatch.setattr(list_verb, "open_region", lambda _: 1 / 0)
    (line,) = kpack("list", "x", status=1).stderr.splitlines()
    assert "a fault of ours: ZeroDivisionError" in line


def test_what_another_trees_killed_run_left(stage):
    litter = stage.out / "gfx900/.kpack/.kpack-tmp-1234-5"
    litter.parent.mkdir(parents=True)
    litter.write_text("half an archive")
    stage.add()
    stage.succeeds("-d", stage.out)
    assert not litter.exists()


def array(count, item):
    return b"\xdd" + struct.pack(">I", count) + item * count


@pytest.mark.parametrize(
    "value",
    [
        b"\xa3toc" + array(1 << 22, b"\x80"),
        b"\xa3toc\x81\xa1a" + array(1 << 22, b"\x80"),
        b"\xa3toc\x81\xc4\x01a\x80",
        b"\xaagfx_arches" + array(1 << 22, b"\x80"),
        b"\xa7unknown" + array(1 << 22, b"\x80"),
        b"\xa3toc\xdf\x7f\xff\xff\xff",
    ],
    ids=["toc", "row", "binary key", "targets", "unknown key", "count"],
)
def test_a_table_that_would_swell(stage, value):
    path = stage.put("a.kpack", b"KPAK" + struct.pack("<IQ", 1, 64) + bytes(48) + b"\x81" + value)
    tracemalloc.start()
    try:
        (line,) = kpack("list", path, status=1).stderr.splitlines()
        assert "a.kpack" in line and tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


def test_too_many_rows(stage, monkeypatch):
    path = stage.put("a.kpack", forge.archive({f"a#{n}": {"gfx90a": b"x"} for n in range(20)}))
    monkeypatch.setattr(limits, "PACKED_ITEMS", 30)
    assert "limit of 30 keys and rows" in kpack("list", path, status=1).stderr


def test_containers_that_share_their_bytes(stage):
    name, data = b"hipv4-amdgcn-amd-amdhsa--gfx1030", b"x"
    for _ in range(7):
        entry = struct.pack("<QQQ", 32 + 8 * (24 + len(name)), len(data), len(name)) + name
        data = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 8) + entry * 8 + data
    said = kpack("scan", "--json", "--max-objects=100", stage.put("nest", data)).stdout
    assert "shares bytes with an earlier one" in said


def test_scan_reads_each_archive_once_for_all_markers(stage, monkeypatch):
    for number in range(6):
        stage.add(path=f"bin/{number}")
    stage.offload()
    opened, archive = [], loader.Archive
    monkeypatch.setattr(loader, "Archive", lambda region: opened.append(1) or archive(region))
    kpack("scan", stage.tree)
    assert len(opened) == 2
