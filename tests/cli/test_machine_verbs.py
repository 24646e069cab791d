"""The arguments of select. tests/commands/select has it with apt and dnf."""

import os

import pytest

from tests.support.tools import kpack, run


@pytest.mark.parametrize(
    "words",
    [
        "all none",
        "all gfx90a",
        "gfx90a --manager dnf",
        "rx7900",
        "gfx110x",
        "gfx90a;x=$(y)",
        "--undo",
    ],
)
def test_select_refuses_what_is_no_choice(words, tmp_path):
    kpack("select", *words.split(), "-o", tmp_path / "choice.deb", status=2)
    assert not list(tmp_path.iterdir())


def test_a_selection_package_is_reproducible(tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    kpack("select", "gfx1100", "gfx90a", "-o", tmp_path / "one.deb")
    umask = os.umask(0o077)
    try:
        kpack("select", "gfx90a,gfx1100", "-o", tmp_path / "two.deb")
    finally:
        os.umask(umask)
    assert (tmp_path / "one.deb").read_bytes() == (tmp_path / "two.deb").read_bytes()
    assert "2023-11-14" in run("dpkg-deb", "-c", tmp_path / "one.deb", env={"TZ": "UTC"}).stdout
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "today")
    assert "number of seconds" in kpack("select", "all", "-o", tmp_path / "x", status=1).stderr
