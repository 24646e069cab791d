"""kpack-pkg control"""

import re
from pathlib import Path

import pytest
from debian.deb822 import Deb822
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.distro.debian.control import Control
from tests.support.debian import SOURCE, stanza
from tests.support.tools import kpack

HOST = stanza(
    "libwork1", "amd64\n# not yet: i386\n arm64", "Multi-Arch: same\nBuild-Profiles: <!a> <b>\n"
)
ORIGINAL = f"# Top.\n{SOURCE}{HOST}\n\n# The documents.{stanza('work-doc', 'all', '')}"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("debian").mkdir()
    Path("debian/control").write_text(ORIGINAL)
    return Path("debian/control")


def declare(arches, *more, status=0):
    return kpack("control", "--package", "libwork1", "--arches", arches, *more, status=status)


def packages(file):
    paragraphs = Deb822.iter_paragraphs(file.read_text("utf-8-sig").splitlines(), use_apt_pkg=False)
    return {paragraph["Package"]: paragraph for paragraph in paragraphs if "Package" in paragraph}


def test_declare_change_and_check(file):
    declare("gfx1100", "--check", status=1)
    assert file.read_text() == ORIGINAL
    declare('"GFX90A:xnack+;gfx90a:xnack-, gfx1100"')
    first, found = file.read_text(), packages(file)
    suffixes = ["", "-gfx-all", "-gfx90a", "-gfx1100"]
    assert list(found) == [*(f"libwork1{suffix}" for suffix in suffixes), "work-doc"]
    inherited = [
        found["libwork1-gfx90a"][k] for k in ("Architecture", "Multi-Arch", "Build-Profiles")
    ]
    assert inherited == ["amd64 arm64", "same", "<!a> <b>"]
    assert re.sub(r"\nPackage: libwork1-gfx.*\n(?:.+\n)+", "", first) == ORIGINAL
    declare("gfx1100 gfx90a", "--check")
    declare("gfx90a,gfx1200")
    assert {"libwork1-gfx1100", "libwork1-gfx1200"} & set(packages(file)) == {"libwork1-gfx1200"}
    declare("gfx1100 gfx90a")
    assert file.read_text() == first


def test_the_maintainers_edits_stay(file):
    declare("gfx90a gfx908")
    text = file.read_text().replace("GPU code of libwork1 for gfx90a", "my words")
    text = text.replace("Package: libwork1-gfx908", "# Mine.\nPackage: libwork1-gfx908")
    file.write_text(text.replace("Multi-Arch: same\n", "", 1) + stanza("libwork1-gfx803"))
    assert "libwork1-gfx803 was written by hand" in declare("gfx90a").stderr
    device = packages(file)["libwork1-gfx90a"]
    assert device["Description"].startswith("my words") and "Multi-Arch" not in device
    assert "# Mine.\n" in file.read_text() and "libwork1-gfx908" not in packages(file)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(?m)^[\w-]+:", lambda match: match[0].upper(), text),
        lambda text: "\n\n" + text.replace("\n\n", "\n \t\n").rstrip("\n"),
    ],
    ids=["Windows", "case", "blanks"],
)
def test_as_people_save_it(file, saved):
    text = saved(ORIGINAL)
    file.write_bytes(text.encode())
    declare("gfx90a")
    assert packages(file)["libwork1-gfx90a"]["Multi-Arch"] == "same"
    result = file.read_bytes().decode()
    assert re.sub(r"\r?\nPackage: libwork1-gfx.*\n(?: ?[\w(].*\n)+", "", result) == text
    assert result.count("\r\n") in (0, result.count("\n"))
    declare("gfx90a", "--check")


LINES = ["A: b", "a:", " more", "\tmore", "# note", "", " ", "Package: x", "B:c: d,"]


@given(st.lists(st.sampled_from(LINES)), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_reading_loses_nothing(lines, newline, ended):
    text = newline.join(
        line for item in lines for line in (["C: c", item] if "more" in item else [item])
    )
    assert str(Control(text + newline * ended)) == text + newline * ended


def test_the_list_comes_from_rocm_target_arch(file, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "give --arches" in kpack("control", "--package", "libwork1", status=2).stderr
    Path("rocm-target-arch").write_text("#!/bin/sh\necho 'gfx803;gfx1201'\n")
    Path("rocm-target-arch").chmod(0o755)
    kpack("control", "--package", "libwork1")
    assert {"libwork1-gfx803", "libwork1-gfx1201"} < set(packages(file))


def test_mistakes(file):
    declare("gfx90a;sm_80", status=2)
    declare(";", status=2)
    for name, words in (("libwork2", "it has: libwork1, work-doc"), ("work-doc", "architecture")):
        assert words in kpack("control", "-p", name, "--arches", "gfx90a", status=1).stderr
    assert file.read_text() == ORIGINAL
    file.write_text(ORIGINAL + "stray words\n")
    assert "debian/control: line" in declare("gfx90a", status=1).stderr
