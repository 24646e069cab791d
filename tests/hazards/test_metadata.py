"""Modes, owners, attributes, times and empty folders survive, whoever runs us."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from test_assets.builder import MissingTool
from tests.support import oracle
from tests.support.stage import Stage
from tests.support.tools import run

SCRIPT = """
import os, sys
from kpack_pkg.cli import main, offload, verify
from kpack_pkg.elf import check
import concurrent.futures.thread, elftools.elf.structs, glob, pickle
tree, user = sys.argv[1:]
os.chdir(tree)
if user == "plain" and os.getuid() == 0:  # after the imports, which it may not be able to read
    main.build_parser(["offload"]).format_help()
    for folder, _, files in os.walk("."):
        for path in (folder, *(os.path.join(folder, name) for name in files)):
            os.chown(path, 65534, 65534)
    os.setgid(65534), os.setuid(65534)
binary = "usr/bin/program"
os.setxattr(binary, "user.note", b"kept")
if user != "plain":
    os.chown(binary, 123, 456)
    os.setxattr(binary, "security.capability", b"\\0\\0\\0\\2" + b"\\0\\4" + bytes(14))
os.chmod(binary, 0o4555)
paths = [binary, "usr/bin", "usr/empty", "."]
for path in paths[1:]:
    os.chmod(path, 0o555)
for path in paths:
    os.utime(path, ns=(10**18, 10**18 + 123))
def state():
    attributes = [{name: os.getxattr(p, name) for name in os.listxattr(p)} for p in paths]
    return attributes, [(s.st_mode, s.st_uid, s.st_gid, s.st_mtime_ns) for s in map(os.stat, paths)]
before = state()
os.umask(0o077)
assert main.main(["offload", ".", "--name", "pkg", "-j2"]) == 0
assert state() == before, (before, state())
modes = [os.stat(p).st_mode & 0o777 for p in (".kpack", ".kpack/pkg_gfx90a.kpack")]
assert modes == [0o755, 0o644]
print("kept")
"""


@pytest.mark.parametrize("user", ["root", "fakeroot", "plain"])
def test_everything_is_kept(build, user):
    if user == "root" and os.getuid():
        raise MissingTool("root")
    with tempfile.TemporaryDirectory() as folder:  # one that any user can enter
        os.chmod(folder, 0o755)
        stage = Stage(build, Path(folder))
        stage.add()
        for number in range(8):  # enough to be shared among processes
            stage.add(path=f"more/{number}")
        (stage.tree / "usr/empty").mkdir()
        command = ["fakeroot"] * (user == "fakeroot") + [sys.executable, "-c", SCRIPT]
        assert run(*command, stage.tree, user).stdout.endswith("kept\n")
        oracle.assert_same_code(build.link(), "usr/bin/program", stage.tree)
