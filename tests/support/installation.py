"""Install the project as a user would, so that nothing comes from the checkout."""

import os
import shutil
import sys

from tests.support.tools import ROOT, run

_LEFTOVERS = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")


def copy_project(target):
    return shutil.copytree(ROOT, target, ignore=_LEFTOVERS)


def install(folder):
    prefix = folder / "prefix"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    options = ["--no-index", "--ignore-installed", "--prefix", prefix]
    run(*pip, *options, copy_project(folder / "source"), env={"PYTHONPATH": ""})
    (package,) = prefix.glob("lib/python*/site-packages/kpack_pkg")
    return {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "PERL5LIB": f"{prefix}/share/perl5",
        "PYTHONPATH": str(package.parent),
        "KPACK_MACROS": f"{prefix}/lib/rpm/macros.d/macros.kpack",
    }
