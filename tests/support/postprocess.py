"""What distribution builds do to a binary after us, command for command."""

import shutil

from tests.support.tools import patchelf, run


def dwz_and_dh_strip(path):
    debug = f"{path}.debug"
    library = ["--strip-unneeded"] if ".so" in path.name else []
    yield "dwz", "--", path
    yield "objcopy", "--only-keep-debug", "--compress-debug-sections", path, debug
    yield "strip", "--remove-section=.comment", "--remove-section=.note", *library, path
    yield "objcopy", "--add-gnu-debuglink", debug, path


def debugedit_and_eu_strip(path):
    yield "debugedit", "-b", "/", "-d", "/usr/src/debug", "-i", path
    yield "eu-strip", "--remove-comment", "-f", f"{path}.debug", path


def llvm_strip(path):
    yield "llvm-strip", path


def old_patchelf(path):
    yield patchelf("old"), "--set-rpath", "/opt/a/long/path" * 8, path


def new_patchelf(path):
    yield patchelf("new"), "--set-rpath", "/opt/a/long/path" * 8, path


CHAINS = (dwz_and_dh_strip, debugedit_and_eu_strip, llvm_strip, old_patchelf, new_patchelf)


def process(chain, source, folder):
    """Put a copy of `source` through `chain`. Yield it, and any complaint, after each command."""
    folder.mkdir(parents=True)
    path = folder / source.name
    shutil.copy2(source, path)
    for command in chain(path):
        done = run(*command, status=None)
        yield path, (done.returncode, done.stderr.replace(str(folder), ""))
