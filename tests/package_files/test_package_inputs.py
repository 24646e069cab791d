"""Odd package files and surroundings, for every verb that unpacks packages."""

import io
import os
import resource
import signal
import subprocess
import tarfile
import time

import pytest

from kpack_pkg.base import limits
from tests.support.debian import LIBRARY, MAINTAINER
from tests.support.tools import KPACK, ROOT, kpack, run

pytestmark = pytest.mark.slow

CONTROL = (
    f"Package: odd\nVersion: 1\nArchitecture: amd64\nMaintainer: {MAINTAINER}\nDescription: x\n"
)


@pytest.fixture(params=["scan", "verify", "doctor --gpu=gfx90a", "repack -d OUT"])
def verb(request, tmp_path):
    return [str(tmp_path / "out") if word == "OUT" else word for word in request.param.split()]


def deb_of(folder, files):
    """`files` has each path's content. dpkg-deb could not pack them all."""
    (folder / "debian-binary").write_text("2.0\n")
    for name, members in (("control", {"control": CONTROL.encode()}), ("data", files)):
        with tarfile.open(folder / f"{name}.tar", "w", format=tarfile.GNU_FORMAT) as tar:
            for path, content in members.items():
                member = tarfile.TarInfo(f"./{path}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    run("ar", "rc", "odd.deb", "debian-binary", "control.tar", "data.tar", cwd=folder)
    return folder / "odd.deb"


@pytest.mark.parametrize("name", ["a.deb", "a.rpm", "a.whl", "A.DEB", "a.changes"])
@pytest.mark.parametrize("content", [b"", b"<html>404</html>\n"])
def test_a_failed_download_is_an_error(verb, name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert f"{name}: " in kpack(*verb, tmp_path / name, status=1).stderr


def test_symlinks_that_are_hard_links_of_each_other(verb, library, tmp_path):
    tree = tmp_path / "tree"
    for path, content in {
        "DEBIAN/control": CONTROL.encode(),
        LIBRARY: library.read_bytes(),
    }.items():
        (tree / path).parent.mkdir(parents=True, mode=0o755)
        (tree / path).write_bytes(content)
    (tree / "usr/a.so").symlink_to(f"/{LIBRARY}")
    os.link(tree / "usr/a.so", tree / "usr/b.so", follow_symlinks=False)
    run("dpkg-deb", "-Znone", "--build", tree, tmp_path / "odd.deb")
    kpack(*verb, tmp_path / "odd.deb")
    if verb[0] == "repack":
        (package,) = tmp_path.glob("out/odd_*.deb")
        assert run("dpkg-deb", "--contents", package).stdout.count(f".so -> /{LIBRARY}") == 2


def test_a_very_deep_path(verb, tmp_path):
    package = deb_of(tmp_path, {"a/" * 5000 + "file": b""})
    assert f"past the limit of {limits.PATH_DEPTH}" in kpack(*verb, package, status=1).stderr


def test_a_full_folder_is_named(verb, library, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    package, scratch = deb_of(tmp_path, {LIBRARY: library.read_bytes()}), tmp_path / "scratch"
    scratch.mkdir()
    env = {"TMPDIR": str(scratch), "PYTHONDONTWRITEBYTECODE": "1"}
    said = run(*KPACK, *verb, package, env=env, preexec_fn=limit_files, status=1).stderr
    assert f"{verb[-1] if 'repack' in verb else scratch} has no room" in said
    assert not list(scratch.iterdir()) and not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_hang_up_leaves_nothing(verb, number, tmp_path):
    """A dpkg-deb that stalls keeps the run in the middle of unpacking."""
    package, scratch, stalled = deb_of(tmp_path, {}), tmp_path / "scratch", tmp_path / "stalled"
    scratch.mkdir()
    (tmp_path / "dpkg-deb").write_text(
        f'#!/bin/sh\n[ "$1" = --fsys-tarfile ] || exec /usr/bin/dpkg-deb "$@"\n'
        f"touch {stalled}; exec sleep 60\n"
    )
    (tmp_path / "dpkg-deb").chmod(0o755)
    env = {"TMPDIR": str(scratch), "PATH": f"{tmp_path}:/usr/bin:/bin", "PYTHONPATH": str(ROOT)}
    with subprocess.Popen([*KPACK, *verb, package], env=env, start_new_session=True) as process:
        while not stalled.exists() and process.poll() is None:
            time.sleep(0.01)
        assert [*scratch.iterdir(), *tmp_path.glob("out/*")]
        os.killpg(process.pid, number)
    assert process.returncode and not [*scratch.iterdir(), *tmp_path.glob("out/*")]
