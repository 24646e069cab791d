"""Install the project as a user would, so that nothing comes from the checkout."""

import os
import shutil
import sys

from tests.support.tools import ROOT, run

_LEFTOVERS = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")


def copy_project(target):
    return shutil.copytree(ROOT, target, ignore=_LEFTOVERS)


def manual_pages():
    """The pages that our packages ship."""
    return [*ROOT.glob("*.md"), *ROOT.glob("docs/*")]


def pip(command, *args):
    """Run pip on what this Python has already, with no network."""
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", command, *options, *args, env={"PYTHONPATH": ""})


def build_wheel(folder):
    """Build it from the source archive, so that a file which either lacks is missed."""
    make_sdist = f"from setuptools import build_meta; build_meta.build_sdist({str(folder)!r})"
    run(sys.executable, "-c", make_sdist, cwd=copy_project(folder / "source"))
    pip("wheel", "--wheel-dir", folder, *folder.glob("*.tar.gz"))
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(folder, requirement=None):
    """Install `requirement`, by default our wheel, and return the environment that finds it."""
    prefix = folder / "prefix"
    pip("install", "--ignore-installed", "--prefix", prefix, requirement or build_wheel(folder))
    (package,) = prefix.glob("lib/python*/site-packages/kpack_pkg")
    return {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "PERL5LIB": f"{prefix}/share/perl5",
        "PYTHONPATH": str(package.parent),
        "KPACK_MACROS": f"{prefix}/lib/rpm/macros.d/macros.kpack",
    }
