"""Running outside programs, and our own."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kpack_pkg.cli.main import main
from test_assets.builder import MissingTool, llvm_bin

ROOT = Path(__file__).resolve().parents[2]
EXTRA_TOOLS = Path(os.environ.get("KPACK_EXTRA_TOOLS", ROOT / ".cache/tools"))
CUDA_FILES = ROOT / "test_assets/cuda"
needs_cuda_files = pytest.mark.skipif(
    not CUDA_FILES.exists(), reason="the release tarball lacks what only nvcc can build"
)
KPACK = [sys.executable, "-m", "kpack_pkg"]


def which(name, path=None):
    path = f"{path or os.environ['PATH']}:/usr/sbin:/sbin"
    found = shutil.which(
        name, path=f"{llvm_bin()}:{path}" if re.match("llvm|clang", name) else path
    )
    if not found:
        raise MissingTool(name)
    return found


def run(program, *args, status=0, env=None, **options):
    """Run a program and check its exit status; None accepts any, and "fail" any but 0."""
    done = subprocess.run(
        [which(str(program), (env or {}).get("PATH")), *map(os.fspath, args)],
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
        env={**os.environ, "LC_ALL": "C.UTF-8", "PYTHONPATH": str(ROOT), **(env or {})},
        **({} if "input" in options else {"stdin": subprocess.DEVNULL}),
        **options,
    )
    done.output = done.stdout + done.stderr
    right = status is None or (done.returncode if status == "fail" else done.returncode == status)
    assert right, f"{program} exited with {done.returncode}:\n{done.output[-6000:]}"
    assert "Traceback" not in done.output or "kpack_pkg" not in done.output, done.output[-6000:]
    return done


def kpack(*args, status=0):
    """Run kpack-pkg in this process, which is quicker."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main(list(map(os.fspath, args)))
        except SystemExit as stop:
            code = stop.code
    done = subprocess.CompletedProcess(args, code, out.getvalue(), err.getvalue())
    done.output = done.stdout + done.stderr
    assert status in (None, code), done.output
    return done


def version_of(program):
    return tuple(map(int, re.search(r"(\d+)\.(\d+)", run(program, "--version").stdout).groups()))


def find_version(name, accept):
    """`name` in a version that `accept` likes: from PATH, or one that `make check` fetched."""
    for candidate in (shutil.which(name), *sorted(EXTRA_TOOLS.glob(f"*/bin/{name}"))):
        if candidate and accept(version_of(candidate)):
            return str(candidate)
    raise MissingTool(f"another version of {name}")


def patchelf(age):
    return find_version("patchelf", lambda v: v <= (0, 14) if age == "old" else v >= (0, 18))


def snapshot(root):
    """Everything about a tree that a run must keep, or restore."""
    state = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder), *(Path(folder, name) for name in folders + files)):
            info = path.lstat()
            content = (
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            )
            links = 0 if path.is_dir() else info.st_nlink
            state[os.path.relpath(path, root)] = (
                content,
                info.st_mode,
                info.st_uid,
                info.st_gid,
                info.st_mtime_ns,
                links,
            )
    return state


def contents(root):
    return {path: entry[:2] for path, entry in snapshot(root).items()}


def bytes_in(folder, pattern):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}
