"""Wheels and other archives, given to the commands that only read."""

import gzip
import json
import lzma
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.package_files.wheel_record import read_rows, write_rows
from tests.support.finished import RECORD, WHEEL, fat_wheel
from tests.support.tools import kpack

READERS = [["scan"], ["doctor", "--gpu=gfx90a"]]


def test_scan_and_doctor_look_inside(library, tmp_path):
    wheel = fat_wheel(tmp_path, {"work/liba.so": library.read_bytes()})
    (report,) = json.loads(kpack("scan", "--json", wheel).stdout)["files"]
    assert report["path"] == f"{wheel}/work/liba.so"
    assert {"gfx90a", "gfx1100"} < {entry["target"] for entry in report["objects"]}
    kpack("doctor", wheel, "--gpu=gfx90a")
    (result,) = json.loads(kpack("doctor", wheel, "--gpu=gfx906", "--json", status=1).stdout)[
        "results"
    ]
    assert (result["path"], result["status"]) == (f"{wheel}/work/liba.so", "not-built")


@pytest.mark.parametrize("verb", READERS)
@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a.py"], "0 files named *.dist-info/RECORD"),
        ([RECORD, "../outside"], "leads out of the package"),
        ([RECORD, "a", "a/b/c"], "two things at or above a/b/c"),
        ([RECORD, "a", "./a"], "two things at or above a"),
    ],
)
def test_a_wheel_that_pip_could_not_install(verb, names, words, tmp_path):
    with zipfile.ZipFile(tmp_path / WHEEL, "w") as wheel:
        for name in names:
            wheel.writestr(name, "")
    assert words in kpack(*verb, tmp_path / WHEEL, status=1).stderr


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_wheel(damage, library, tmp_path):
    wheel = fat_wheel(tmp_path, {"work/liba.so": library.read_bytes()})
    data = wheel.read_bytes()
    damaged = {"cut": data[:-40], "flipped": data[:500] + bytes(9) + data[509:], "empty": b""}
    wheel.write_bytes(damaged[damage])
    assert "fetch or build it again" in kpack("scan", wheel, status=1).stderr


@pytest.mark.parametrize("verb", [*READERS, ["verify"]])
@pytest.mark.parametrize("form", ["tar", "gzip", "xz", "zip"])
def test_an_archive_that_cannot_be_opened_is_not_called_empty(verb, form, library, tmp_path):
    path = tmp_path / "layer"  # the layers of an image are named only by their digests
    with tarfile.open(path, "w") as tar:
        tar.add(library, "liba.so")
    if form == "zip":
        fat_wheel(tmp_path, {}).rename(path)
    elif form != "tar":
        path.write_bytes({"gzip": gzip, "xz": lzma}[form].compress(path.read_bytes()))
    said = kpack(*verb, path, status=1).stderr
    assert form in said.rpartition("layer: ")[2] and "was not opened; unpack it" in said


@given(st.lists(st.lists(st.text('a,"é \n/'), min_size=3, max_size=3)))
def test_the_rows_of_a_record_are_read_as_they_were_written(rows):
    assert read_rows(write_rows(rows)) == rows
